"""Word lists that narrow what is ciphered: parts of speech, or a user's file."""

import unicodedata
from functools import cache
from pathlib import Path

from icl_lab.errors import UserError
from icl_lab.prompts.frequencies import read_lines
from icl_lab.prompts.words import lower

BUILT_IN_LISTS = ("all", "nouns")  # the values of `cipher.words` that name no file

# Penn Treebank tags
NOUNS = frozenset({"NN", "NNS"})
CONTENT_WORDS = NOUNS | {"JJ", "JJR", "JJS", "VB", "VBD", "VBG", "VBN", "VBP", "VBZ"}

# Fingerprints of those words in TextBlob 0.19 and 0.20. Any other lexicon shows in a run's settings.
FIRST_NOUNS, FIRST_CONTENT_WORDS = "07c542a7", "5d5ecb80"


@cache
def tagged(tags: frozenset[str]) -> frozenset[str]:
    """Lower-case English words whose likeliest tag, in the lexicon that TextBlob ships, is one of these."""
    from textblob.en import lexicon

    return frozenset(word for word in lexicon if word.islower() and lexicon[word] in tags)


def allowed_words(choice: str) -> frozenset[str] | None:
    """The words that `cipher.words` admits, in lower case; None admits everything."""
    if choice == "all":
        return None
    if choice == "nouns":
        return tagged(NOUNS)
    path = Path(choice).expanduser()
    if not path.is_file():
        raise UserError(f"cipher.words={choice} is not a file. Give all, nouns or a file of one word a line.")
    words = [lower(unicodedata.normalize("NFC", line)) for line in read_lines(path)]
    for word in words:
        if not word.isprintable() or any(mark in word for mark in ' ,;"'):
            raise UserError(f"{path} has the line {word[:40]!r}. Write one word a line, in UTF-8, unquoted.")
    return frozenset(words)
