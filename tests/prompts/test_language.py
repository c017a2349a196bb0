"""Data in another language is never ciphered as if it were English. The sentences are model-written."""

# ruff: noqa: RUF001 (other scripts)

import re

import numpy as np
import pytest

from icl_lab.errors import UserError
from icl_lab.prompts.encoding import ciphered_share
from icl_lab.prompts.language import find_foreign
from icl_lab.tasks.generated import GENERATED
from tests.conftest import demo_rows
from tests.support import SHORT_TRIALS
from tests.tasks.own_files import delimited
from tests.tasks.test_advice import through_shell

TEXTS = {
    "it": ["La camera era pulita e silenziosa.", "Non tornerò mai più in questo albergo."],
    "ru": ["Номер был чистый и тихий.", "Больше никогда сюда не приеду."],
    "zh": ["房间很干净，也很安静。", "我再也不会来这家酒店了。"],
    "ja": ["部屋はきれいで静かでした。", "もう二度と来ません。"],
    "hi": ["कमरा साफ़ और शांत था।", "मैं यहाँ फिर कभी नहीं आऊँगा।"],
}
WITHOUT_A_LIST = {
    "Thai": ["ห้องพักสะอาดและเงียบ", "จะไม่กลับมาอีกแล้ว"],
    "traditional Chinese": ["我覺得這間飯店非常好。", "這部電影讓人失望。"],
    "Swahili": [
        "Kitabu hiki ni kizuri sana na nimekipenda",
        "Huduma ilikuwa mbaya na chakula kilichelewa kufika",
        "Watoto wanacheza mpira uwanjani kila siku jioni",
        "Serikali imetangaza mpango mpya wa elimu nchini",
        "Mvua kubwa ilinyesha jana usiku katika mji wetu",
        "Sipendi kabisa filamu hii kwa sababu inachosha",
        "Mwalimu alifundisha somo la hesabu vizuri mno",
        "Bei ya mafuta imepanda tena mwezi huu",
    ],
}
ENGLISH = [row["text"] for row in demo_rows("test")]
NOT_FOREIGN = {
    "reviews with a stray Italian one": [*ENGLISH, *TEXTS["it"]],
    "chat": ["lol u r gr8 m8", "omg sooo cuteee 😀", "idk wtf dis iz", "yaaas bruh", "k thx bai"],
    "terms": ["myocardial infarction", "diabetes mellitus", "otitis media", "angina pectoris"],
    "tiny": ["café 猫", "NA"],
    "numbers": ["1 + 2", "3 + 4"],
    "made-up strings": [row["text"] for row in GENERATED["strings"]()["test"]],
}


@pytest.mark.parametrize("language", ["it", "ru", "ja"])
def test_the_language_is_named(language):
    assert find_foreign(TEXTS[language]).language == language


def test_a_third_in_another_language_is_found():
    assert find_foreign([*ENGLISH[:4], *TEXTS["it"]]).language == "it"


@pytest.mark.parametrize("name", WITHOUT_A_LIST)
def test_a_language_that_wordfreq_lacks_is_foreign_too(name):
    assert find_foreign(WITHOUT_A_LIST[name]).language is None


@pytest.mark.parametrize("name", NOT_FOREIGN)
def test_what_is_no_other_language_passes(name):
    assert find_foreign(NOT_FOREIGN[name]) is None


def own_file(lab, texts, key="train"):
    rows = [[f"{texts[n % 2]} {n}", n % 2] for n in range(20)]
    (path := lab.out.parent / f"{key}.csv").write_text(delimited(rows), encoding="utf-8")
    return "dataset=file", f"dataset.{key}={path}", "frequencies=wordfreq", "shots=2"


@pytest.mark.parametrize("language", ["hi", "zh"])
def test_the_advised_settings_cipher_the_data(lab, language):
    overrides = (*own_file(lab, TEXTS[language]), "shuffle=1")
    with pytest.raises(UserError, match="is not English") as refusal:
        lab.run(*overrides)
    advice = through_shell(re.search(r"Set (.*?) \(or", str(refusal.value))[1])
    assert advice == [f"frequencies.language={language}", "cipher.unit=word"] and not lab.folders()
    prompts = lab.prompts(*overrides, *advice)
    assert ciphered_share(np.concatenate([prompt.roles for prompt in prompts])) > 0.6


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (SHORT_TRIALS, "Set frequencies.language=it "),
        (["study=lens"], "probes English words"),
        (["frequencies=wikipedia"], "Set frequencies=wordfreq frequencies.language=it"),
        (["frequencies.language=it", "cipher.words=nouns"], "only English nouns"),
    ],
)
def test_whatever_assumes_english_is_refused(lab, overrides, message):
    with pytest.raises(UserError, match=message):
        lab.run(*own_file(lab, TEXTS["it"]), *overrides)


def test_a_foreign_test_file_is_refused_beside_an_english_pool(lab):
    with pytest.raises(UserError, match=r"frequencies\.language=ru"):
        lab.prompts(*own_file(lab, ENGLISH), *own_file(lab, TEXTS["ru"], "test"))


def test_without_a_cipher_any_language_runs(lab):
    assert lab.prompts(*own_file(lab, TEXTS["ru"]), "cipher=none")
