"""Whole words in any script, and the words that a user lists."""

# ruff: noqa: RUF001 (Arabic letters)

import re

import pytest

from icl_lab.errors import UserError
from icl_lab.prompts.encoding import CIPHERED, Text
from icl_lab.prompts.frequencies import TextFile, Wordfreq
from icl_lab.prompts.units import SpellingUnit
from icl_lab.prompts.words import Segmenter


def words_found(lab, source, string, listed=()):
    encoder, text = lab.encoder(), Text(string, ((0, len(string)),))
    unit = SpellingUnit(encoder, source, "word", frozenset(listed))
    return [unit.alphabet.names[symbol] for symbol in unit.read(text, encoder.encode(text)).symbols]


@pytest.fixture
def counted(tmp_path):
    def counted(text):
        (tmp_path / "corpus.txt").write_text(text, encoding="utf-8")
        return TextFile(tmp_path / "corpus.txt")

    return counted


@pytest.mark.parametrize("sentence", ["मुझे यह कहानी अच्छी लगी", "இந்த படம் நன்றாக", "من می\u200cخواهم", "كِتَاب جَيِّد"])
def test_a_word_keeps_its_vowel_signs_and_joiners(lab, counted, sentence):
    assert words_found(lab, counted(sentence), sentence) == sentence.split()


def test_chinese_is_cut_into_words(lab):
    found = words_found(lab, Wordfreq("zh"), "我们今天去北京。天气很好")
    assert found == ["我们", "今天", "去", "北京", "天气", "很", "好"]


def test_the_likeliest_cut_wins_over_the_longest_first_word():
    counts = {"研究": 50, "研究生": 5, "生命": 40, "命": 2}
    assert list(Segmenter(counts).spans("研究生命", 0, 4)) == [(0, 2), (2, 4)]
    assert list(Segmenter(counts, frozenset({"研究生"})).spans("研究生命", 0, 4)) == [(0, 3), (3, 4)]


def test_frequencies_of_unspaced_text_give_no_words(lab, counted):
    with pytest.raises(UserError, match="would swap whole sentences"):
        words_found(lab, counted("我们今天去北京。\n那里的天气很好。"), "天气很好")
    assert words_found(lab, counted("那里 的 天气 很 好"), "天气很好") == ["天气", "很", "好"]
    mostly_english = counted("the weather is fine there\n" * 5 + "那里的天气很好")
    assert words_found(lab, mostly_english, "fine 那里的天气很好") == ["fine"]


def test_a_listed_word_is_found_however_short_or_rare(lab, counted):
    source = counted("a room with a view")
    assert words_found(lab, source, "A zorble room") == ["room"]
    assert words_found(lab, source, "A zorble room", ["a", "zorble"]) == ["a", "zorble", "room"]


@pytest.fixture
def listing(tmp_path):
    def listing(*words):
        (tmp_path / "words.txt").write_text("\n".join(words), encoding="utf-8")
        return f"cipher.words={tmp_path}/words.txt", "shuffle=1"

    return listing


@pytest.mark.parametrize("unit", ["token", "word"])
def test_a_listed_single_letter_is_ciphered_everywhere(lab, listing, unit):
    overrides = (*listing("a", "the", "and", "was"), "cipher.bands=1", f"cipher.unit={unit}")
    encoder, seen = lab.encoder(), 0
    for plain, ciphered in zip(lab.prompts(*overrides, "cipher=none"), lab.prompts(*overrides), strict=True):
        before, after = (encoder.decode(p.request.prompt.tolist()).split() for p in (plain, ciphered))
        substitutes = [new for old, new in zip(before, after, strict=True) if old == "a"]
        assert "a" not in substitutes and (ciphered.roles == CIPHERED).sum() >= len(substitutes)
        seen += len(substitutes)
    assert seen > 5


def test_a_listed_word_of_several_tokens_is_refused_with_a_unit_that_takes_it(lab, listing):
    overrides = (*listing("the", "and", "was", "zorble"), "cipher.bands=1")
    with pytest.raises(UserError, match=r"1 would stay plain.*: zorble\.") as refusal:
        lab.prompts(*overrides)
    assert lab.prompts(*overrides, re.search(r"cipher\.unit=\w+", str(refusal.value))[0])


def test_a_listed_word_with_punctuation_is_refused(lab, listing):
    with pytest.raises(UserError, match=r"would stay plain.*: don't"):
        lab.prompts(*listing("the", "and", "don't"), "cipher.unit=word")


def test_listed_words_in_a_band_too_small_to_cipher_are_refused(lab, listing):
    overrides = (*listing("a", "the", "and", "was", "with", "is", "of"), "cipher.unit=word")
    with pytest.raises(UserError, match=r"would stay plain.*Set cipher\.bands=2,"):
        lab.prompts(*overrides, "cipher.bands=3")
    assert lab.prompts(*overrides, "cipher.bands=2")
