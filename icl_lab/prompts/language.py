"""Telling, from wordfreq's lists, whether texts are in another language than English, and in which."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from statistics import fmean

import regex

from icl_lab.prompts.words import RUN, characters, is_spaceless
from icl_lab.tasks.sources import subsample

MAX_TEXTS, MAX_CHARACTERS = 500, 300  # how much is looked at

# A word's score in a language is its Zipf frequency: 7 for "the", 3 for one word in a million, and 0 for any
# that is rarer. A text's score is the mean of its words'.
PLAINLY_ENGLISH = 4.5
MARGIN = 1.0  # by which another language must beat English
MIN_SCORE = 2.0  # of a language that fits at all
MIN_SHARE = 1 / 4  # of the texts, that must be foreign
MIN_WORDS = 3  # distinct ones that speak for another language
WORD_MARGIN = 2.0  # by which they must: the name of a city is a little commoner in its own language
# Prose in the Latin script, in a language that wordfreq lacks, as opposed to names, codes or made-up strings.
PROSE_SCORE, PROSE_LENGTH, PROSE_VOCABULARY = 2.5, 4, 50

_NOT_LATIN = regex.compile(r"[\p{L}--\p{Latin}]", regex.V1)
_KANA = regex.compile(r"[\p{Hiragana}\p{Katakana}]")

Words = list[str]
Scores = dict[str, float]


@dataclass(frozen=True)
class Foreign:
    """Texts that are not English."""

    language: str | None  # wordfreq's code, if one of its lists fits
    texts: list[str]
    known_share: float = 0  # of their words, in that list


def find_foreign(texts: Sequence[str]) -> Foreign | None:
    """None for English, and for what is no language at all, such as numbers or a few made-up strings."""
    sample = [texts[at][:MAX_CHARACTERS] for at in subsample(len(texts), MAX_TEXTS)]
    words = {text: found for text in sample if (found := _words(text))}
    english = _english()
    doubtful = [text for text in words if _score(words[text], english) < PLAINLY_ENGLISH]
    needed = max(min(2, len(words)), MIN_SHARE * len(words))
    if not doubtful or len(doubtful) < needed:
        return None

    def words_of(chosen: Iterable[str]) -> Words:
        return list(chain.from_iterable(words[text] for text in chosen))

    language, scores = _likeliest(words_of(doubtful))
    fitting = [text for text in doubtful if _beats_english(words[text], scores)]
    telling = {word for word in words_of(fitting) if _beats_english([word], scores, WORD_MARGIN)}
    if len(fitting) >= needed and len(telling) >= MIN_WORDS and _beats_english(words_of(doubtful), scores):
        if language == "ja" and not any(map(_KANA.search, fitting)):
            return Foreign(None, fitting)  # traditional Chinese, for which wordfreq has no list
        return Foreign(language, fitting, fmean(word in scores for word in words_of(fitting)))

    other_script = [text for text in doubtful if fmean(map(_is_not_latin, words[text])) > 0.5]
    if len(other_script) >= needed and len(set(words_of(other_script))) >= MIN_WORDS:
        return Foreign(None, other_script)

    prose = [
        text
        for text in doubtful
        if len(words[text]) >= PROSE_LENGTH and _score(words[text], english) < PROSE_SCORE
    ]
    if len(prose) >= needed and len(set(words_of(prose))) >= PROSE_VOCABULARY:
        return Foreign(None, prose)
    return None


def _words(text: str) -> Words:
    """In a spaceless script every character counts as a word, which is enough to tell its language."""
    words: Words = []
    for run in RUN.findall(text.casefold()):
        words += characters(run) if is_spaceless(run) else [run]
    return words


def _is_not_latin(word: str) -> bool:
    return bool(_NOT_LATIN.match(word))


def _score(words: Words, scores: Scores) -> float:
    return fmean(scores.get(word, 0) for word in words)


def _beats_english(words: Words, scores: Scores, margin: float = MARGIN) -> bool:
    return _score(words, scores) >= max(MIN_SCORE, _score(words, _english()) + margin)


def _likeliest(words: Words) -> tuple[str, Scores]:
    """The language in which these words score best, with their scores in it."""
    from wordfreq import available_languages

    wanted = set(words)
    scores = {language: _scores_in(language, wanted) for language in sorted(available_languages("small"))}
    return max(scores.items(), key=lambda pair: _score(words, pair[1]))


@cache
def _english() -> Scores:
    return _scores_in("en", None)


def _scores_in(language: str, wanted: set[str] | None) -> Scores:
    """Read from the file, since wordfreq's own look-ups would keep every language's list in memory."""
    from wordfreq import available_languages, cB_to_zipf, read_cBpack

    scores: Scores = {}
    for rarity, words in enumerate(read_cBpack(available_languages("small")[language])):
        scores |= dict.fromkeys(words if wanted is None else wanted.intersection(words), cB_to_zipf(-rarity))
    return scores
