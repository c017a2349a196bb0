import pytest

from icl_lab.methods.answers import UNPARSABLE, parse_choice


@pytest.mark.parametrize(
    ("text", "choices", "expected"),
    [
        (" positive\n\nInput: negative", ("negative", "positive"), 1),
        (" Negative.", ("negative", "positive"), 0),
        (" positively dull", ("negative", "positive"), UNPARSABLE),
        (" good enough", ("good", "good enough"), 1),
        (" (2)\n", ("(1)", "(2)"), 1),
        (" a B", ("A", "B"), 1),
        (" 10", ("0", "1"), UNPARSABLE),
        (" *", ("$", "*"), 1),
        ("", ("negative", "positive"), UNPARSABLE),
    ],
)
def test_parsing(text, choices, expected):
    assert parse_choice(text, choices) == expected
