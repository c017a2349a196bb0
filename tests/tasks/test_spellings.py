"""One value in several spellings, and rows that must not change how others are read."""

# ruff: noqa: RUF001 (the look-alike characters are what is tested)

import pytest

from icl_lab.errors import UserError
from icl_lab.tasks.marking import Marking
from tests.tasks.own_files import CHOICES, delimited, everything

ANSWERS = "dataset.answer_column=label"


def accepts(match, text, answer):
    return Marking.of(["\\n"], match, "\n\n").accepts(text, [answer])


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        *[("北京。", "北京"), ("「東京」", "東京"), ("你好，世界！", "你好世界"), ("« Paris »", "Paris")],
        *[("¿Lima?", "Lima"), ("दिल्ली।", "दिल्ली"), ("القاهرة؟", "القاهرة"), ("„Bonn“…", "Bonn")],
        *[("[Oslo]", "Oslo"), ("**Oslo**.", "Oslo"), ("- Oslo", "Oslo"), ("l’eau", "l'eau")],
        *[("Hepatitis a.", "hepatitis A"), ("o−", "O-"), ("(-5)", "-5"), ("a dog", "The dog")],
        *[("İYİ", "iyi"), ("KIZGIN", "kızgın"), ("INDIA", "India"), ("1 500 km.", "1500 km")],
    ],
)
def test_loose_matching_accepts(text, answer):
    assert accepts("loose", text, answer) and accepts("loose", answer, text)
    assert not accepts("exact", text, answer)


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        *[("hepatitis", "hepatitis A"), ("vitamin deficiency", "vitamin A deficiency"), ("Hoi", "Hoi An")],
        *[("O", "O-"), ("O", "O–"), ("O", "O -"), ("O+", "O-"), ("C", "C#"), ("A", "A*"), ("50", "50%")],
        *[
            ("5", "(-5)"),
            ("5", "(.5)"),
            ("5", "−5"),
            ("12", "1/2"),
            ("?", "!"),
            ("kır", "kir"),
            ("कम", "कमी"),
        ],
    ],
)
def test_loose_matching_keeps_what_changes_the_meaning(text, answer):
    assert not accepts("loose", text, answer) and not accepts("loose", answer, text)


@pytest.mark.parametrize("space", [" ", "\xa0", "\u202f", "\u2009"])
def test_spaces_between_thousands_do_not_change_a_number(load, space):
    assert accepts("exact", "1500", f"1{space}500") and accepts("exact", f"-1{space}500.5", "-1500.5")
    labels = [f"1{space}500", "20", "1500", "20"]
    task = load(delimited([[f"t{n}", label] for n, label in enumerate(labels)]))
    assert task.template.choices == ("20", "1500") and [e.label for e in everything(task)] == [1, 0, 1, 0]


@pytest.mark.parametrize("numbers", ["1 5", "15 00", "1 2 300", "2020 100"])
def test_a_list_of_numbers_is_not_one_number(numbers):
    assert not accepts("loose", numbers.replace(" ", ""), numbers)


def test_turkish_labels_are_one_class_in_either_case(load):
    labels = ["iyi", "kızgın", "İYİ", "KIZGIN", "İyi", "Kızgın"]
    task = load(delimited([[f"t{n}", label] for n, label in enumerate(labels)]))
    assert task.template.choices == ("iyi", "kızgın") and [e.label for e in everything(task)] == [0, 1] * 3
    with pytest.raises(UserError, match="line 3: the label 'sinir' differs from 'sınır' only in the dot"):
        load(delimited([["t", label] for label in ["sınır", "sinir", "iyi"] * 2]))


QUOTED = [['It was "quite" clean', "good"], ["two\nlines", "bad"], ["a\ttab", "good"], ['"Hm"', "bad"]]


@pytest.mark.parametrize("stray", ['"Never again', '"Great" film', 'A 9" nail'])
@pytest.mark.parametrize("place", range(5))
def test_a_stray_quote_in_a_tsv_changes_no_other_row(load, stray, place):
    rows = [*QUOTED[:place], ["STRAY", "bad"], *QUOTED[place:]]
    task = load(delimited(rows, delimiter="\t").replace("STRAY", stray), name="a.tsv")
    assert [e.text for e in everything(task)] == [
        f"Input: {text}".replace("STRAY", stray) for text, _ in rows
    ]


def test_quotes_in_two_cells_of_a_tsv_row_do_not_join_them(load):
    content = 'text\tnote\tlabel\n"open\tshut"\tbad\n' + "plain\t\tgood\nother\t\tbad\n" * 2
    assert everything(load(content, name="a.tsv"))[0].text == 'Input: "open'


def test_lines_are_counted_past_a_stray_quote(load):
    with pytest.raises(UserError, match="line 5: 'label' is empty"):
        load('text\tlabel\n"open\tbad\n"two\nlines"\tgood\nlast\t\n', name="a.tsv")


CAPITALS = [["Chile", "Santiago"], ["Nepal", "Kathmandu"], ["Mali", "Bamako"], ["Fiji", "Suva"]]
SUMS = [[f"{n} and {n}", 2 * n] for n in range(4)]


@pytest.mark.parametrize(
    "rows",
    [
        [*CAPITALS, ["Total", 4]],
        [*CAPITALS, ["Rows", 4]],
        [*SUMS, ["Grand total:", 12]],
        [*SUMS, ["合计", 12]],
    ],
)
def test_a_total_under_free_answers_is_refused(load, rows):
    with pytest.raises(UserError, match=r"line 6: .* looks like a total"):
        load(delimited(rows), ANSWERS)
    assert len(everything(load(delimited(rows[::-1]), ANSWERS))) == 5


@pytest.mark.parametrize(
    "rows",
    [
        [*CAPITALS, ["total", "partial"]],
        [*CAPITALS, ["What is the total of two and three?", 5]],
        [*SUMS, ["1 and 3", 4]],
        [[f"sum {n} 1", n + 1] for n in range(5)],
    ],
)
def test_an_ordinary_last_row_is_an_item(load, rows):
    assert len(everything(load(delimited(rows), ANSWERS))) == 5


def test_a_label_may_quote_an_option_that_stands_twice(load):
    rows = [["Q1", "oak", "elm", "elm", "elm"], ["Q2", "ash", "ash", "fir", "ash"]] * 2
    task = load(delimited(rows, ["text", *"xyz", "label"]), CHOICES)
    assert [example.label for example in everything(task)] == [1, 0, 1, 0]
