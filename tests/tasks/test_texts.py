import textwrap

import pytest

from icl_lab.errors import UserError
from icl_lab.tasks.texts import load_texts
from tests.support import composed

TEXTS = (
    "The café was shut, so we went home.",
    'She said "no", twice; then she left.',
    "Text, and more text.",
)


def read(path, content, *overrides):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_texts(composed("~site", "dataset=file", f"dataset.train='{path}'", *overrides).dataset, None)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("lines.txt", "\n".join(TEXTS)),
        ("windows.TXT", "\ufeff" + "\r\n".join(TEXTS) + "\r\n\r\n"),
        ("mac.txt", "\r".join(TEXTS).replace("é", "e\u0301")),
        ("wrapped.md", "\n" + "\n \n\n".join(textwrap.fill(text, 12) for text in TEXTS)),
        ("no suffix", "\n".join([*TEXTS, TEXTS[0].upper()])),
        ("unlabelled.csv", "text\n" + "\n".join('"' + text.replace('"', '""') + '"' for text in TEXTS)),
        ("table.txt", "label\ttext\n" + "\n".join(f"good\t{text}" for text in TEXTS)),
        ("unlabelled.txt", "id\ttext\n" + "\n".join(f"7\t{text}" for text in TEXTS)),
    ],
)
def test_every_way_to_save_them_gives_the_same_texts(tmp_path, name, content):
    assert read(tmp_path / name, content).texts == TEXTS


def test_a_stray_blank_line_does_not_make_paragraphs_of_a_list(tmp_path):
    lines = [f"Text number {number}." for number in range(60)]
    assert read(tmp_path / "a.txt", "\n".join([*lines[:9], "", *lines[9:]])).texts == tuple(lines)


def test_a_long_text_is_cut_at_spaces_and_nothing_is_lost(tmp_path):
    words = [f"word{number}" for number in range(3000)]
    texts = read(tmp_path / "a.txt", " ".join(words)).texts
    assert " ".join(texts).split() == words and max(map(len, texts)) <= 2000 and len(texts) < 15
    unbroken = "".join(map(chr, range(0x4E00, 0x4E00 + 4500)))
    assert "".join(read(tmp_path / "b.txt", unbroken).texts) == unbroken


def test_another_encoding_is_refused_until_it_is_named(tmp_path):
    content = "\n".join(TEXTS).encode("cp1252")
    with pytest.raises(UserError, match=r"line 1: this is not utf-8.*dataset\.encoding"):
        read(tmp_path / "a.txt", content)
    assert read(tmp_path / "a.txt", content, "dataset.encoding=cp1252").texts == TEXTS


def test_prose_that_starts_with_the_columns_name_is_no_table(tmp_path):
    assert read(tmp_path / "a.txt", "\n".join(TEXTS[::-1]) + "\nThe end.").texts[0] == TEXTS[-1]


@pytest.mark.parametrize("key", ["dataset.skip_labels=[good]", "dataset.input='{title}'"])
def test_keys_that_would_choose_other_text_are_refused(tmp_path, key):
    with pytest.raises(UserError, match=key.partition("=")[0]):
        read(tmp_path / "a.csv", "title,text,label\nA,B,good", key)
