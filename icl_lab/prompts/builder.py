"""One test item in, one prompt out: sample demonstrations, map labels, cipher, fit the context."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import pairwise

import numpy as np
from numpy.random import Generator

from icl_lab.config import ONE_SHARED_SET, Cell
from icl_lab.engine.requests import Request
from icl_lab.errors import UserError
from icl_lab.files import digest_of
from icl_lab.prompts import overflow, sampling
from icl_lab.prompts.ciphers import CHANCY, STEADY, Cipher
from icl_lab.prompts.encoding import Tokens, ciphered_share
from icl_lab.prompts.frame import chat_frame, plain_frame
from icl_lab.prompts.keys import Groups, Key
from icl_lab.prompts.labels import LabelMap
from icl_lab.prompts.lessons import Alteration, Lesson, Lessons, altered
from icl_lab.prompts.pool import Pool
from icl_lab.prompts.seams import seams_of
from icl_lab.prompts.units import Passage, Unit
from icl_lab.seeds import stream
from icl_lab.tasks.examples import Example
from icl_lab.tasks.marking import Marking

MAX_NEW_TOKENS = 10  # for scoring=generate, as in the paper, unless an answer is longer

FEWER_SHOTS = "Lower shots, or set overflow=drop to leave out whole demonstrations."
LONGER_CONTEXT = "Use a model with a longer context."


@dataclass(frozen=True)
class Prompt:
    item_id: int
    label: int
    choices: tuple[str, ...]
    request: Request
    roles: np.ndarray  # per token of the prompt
    demo_ids: tuple[int, ...]
    demo_labels: tuple[int, ...]  # as shown
    demo_ends: np.ndarray  # where in the prompt each demonstration ends
    n_dropped: int
    inputs: str = ""  # a digest of all that its arms must have in common
    coverage: float | None = None  # of the query's symbols that the key covers, the share in a demonstration
    max_new_tokens: int = MAX_NEW_TOKENS
    marking: Marking | None = None  # if the choices are the accepted forms of a free answer
    demo_answers: tuple[str, ...] = ()  # as shown

    @property
    def query_start(self) -> int:
        return int(self.demo_ends[-1]) if len(self.demo_ends) else 0


@dataclass(frozen=True)
class _Draft:
    """All of a prompt that its arms have in common."""

    query: Example
    key: Key
    demos: list[int]
    shown: list[int]
    words: tuple[str, ...] | None


class PromptBuilder:
    def __init__(self, cell: Cell, pool: Pool, unit: Unit, groups: Groups, max_length: int | None) -> None:
        self.cell, self.pool, self.unit, self.groups, self.max_length = cell, pool, unit, groups, max_length
        self.cipher: Cipher = cell.arm.build()
        self.labels: LabelMap = cell.labels.build()
        self.template = pool.task.template
        cue, encoder = self.template.last_cue, pool.encoder
        self.frame = chat_frame(encoder, cue, cell.chat_args) if cell.chat else plain_frame(encoder, cue)
        self._seams = seams_of(cell, pool.task, encoder)
        self._keeps_lengths = cell.cipher.unit == "token" and not cell.retokenize
        self._shares_demos = cell.sampling in ONE_SHARED_SET
        self._answers_are_text, self._free = pool.task.answers_are_text, bool(pool.task.marking)
        self._own_draws = "" if cell.paired else self.cipher.name
        self._seed_key = cache(lambda rate: groups.key(rate, stream(cell.seed, "key")))
        self._key = self._seed_key(cell.shuffle)
        if cell.shuffle > 0 and len(self._key.members) == 0:
            raise UserError(
                f"shuffle={cell.shuffle} ciphers nothing: there are {groups.n_eligible} eligible "
                f"{cell.cipher.unit}s in {cell.cipher.n_bands} bands. Raise shuffle or set cipher.bands=1."
            )

    def build(self, query: Example) -> Prompt:
        draft = self._draft(query)
        return self._finished(draft, self._n_dropped(draft))

    def build_alone(self, query: Example) -> Prompt:
        """The query by itself, ciphered as in `build`, for a model that gets the demonstrations otherwise."""
        draft = self._draft(query)
        prompt = self._finished(draft, len(draft.demos), alone=True)
        demo_ids = tuple(self.pool.task.pool[position].id for position in draft.demos)
        return replace(prompt, demo_ids=demo_ids, demo_labels=tuple(draft.shown), n_dropped=0)

    def build_instead(self, query: Example, others: Sequence[Example], alone: bool) -> list[Prompt]:
        """The query's prompt, as in `build` or `build_alone`, with each of the others in its place."""
        draft = self._draft(query)
        dropped = len(draft.demos) if alone else self._n_dropped(draft)
        prompts = [self._write(replace(draft, query=other), self.cipher, dropped) for other in others]
        for prompt in prompts:
            self._check_length(f"Item {query.id}, left blank,", self._length(prompt.request), "Lower shots.")
        return prompts

    def lessons(self, n_held_out: int, with_context: bool, alteration: Alteration | None = None) -> Lessons:
        """The shared demonstrations one by one, ciphered and labelled as a prompt would show them."""
        pool, seed = self.pool, self.cell.seed
        others = stream(seed, "held out").permutation(np.setdiff1d(pool.apart_from_test, self._shared_demos))
        if len(others) < n_held_out + with_context:
            raise UserError(f"Only {len(others)} pool examples are left to hold out. Lower method.held_out.")
        anyone = pool.task.test[0]  # shared demonstrations are the same for every query
        draft, held_out = self._draft(anyone), others[:n_held_out].tolist()
        if self.cell.balanced_test:
            held_out = others[sampling.evenly(pool.labels[others], n_held_out)].tolist()
        dummy = others[~np.isin(others, held_out)][-1:].tolist() if with_context else []
        shown = self._shown(held_out, stream(seed, "held-out labels"))
        return Lessons(
            self._one_by_one(draft, self._demo_stream("demonstration draws", anyone), alteration),
            self._one_by_one(replace(draft, demos=held_out, shown=shown), stream(seed, "held-out draws")),
            self.build(pool.task.pool[dummy[0]]).request.prompt if with_context else None,
            task=pool.task.name,
            plain=(self.cipher.name == "none" or not self.cell.shuffle) and self.labels.name == "gold",
        )

    def _one_by_one(
        self, draft: _Draft, rng: Generator, alteration: Alteration | None = None
    ) -> list[Lesson]:
        frame, examples = self.frame, [self.pool.task.pool[position] for position in draft.demos]
        passages = [self.pool.read(example, frame.lead, frame.cue, frame.opens) for example in examples]
        lessons = []
        for written, example, label in zip(
            self._ciphered(passages, draft.key, self.cipher.demonstration, rng),
            examples,
            draft.shown,
            strict=True,
        ):
            choices = labels = self._choices(draft, example)
            if self._free:
                labels = self.pool.task.answers
                choices, label = (labels[label],), 0
            tokens = Tokens.join([frame.head, written, frame.tail])
            request, draws = self._request(tokens, choices), stream(self.cell.seed, "alteration", example.id)
            how = alteration or "intact"
            at_label, at_break = altered(how, self.pool.encoder, tokens, choices[label], labels, draws)
            needed = max(self._length(request), len(at_break if alteration else at_label))
            self._check_length(f"Pool example {example.id}", needed, LONGER_CONTEXT)
            in_request = how == "intact" and self.cell.scoring != "first_token"
            lessons.append(Lesson(request, label, None if in_request else at_label, at_break))
        return lessons

    def _finished(self, draft: _Draft, dropped: int, alone: bool = False) -> Prompt:
        prompt, pool = self._write(draft, self.cipher, dropped), self.pool
        fewer = FEWER_SHOTS if self.cell.overflow == "error" else "Lower shots."
        advice = fewer if prompt.demo_ids else LONGER_CONTEXT
        self._check_length(f"Item {prompt.item_id}", self._length(prompt.request), advice)
        asked = pool.read(draft.query, "", self.frame.cue)
        plain = [self.frame.head, asked.tokens, self.frame.tail]
        plain += [pool.passage(position).tokens for position in draft.demos if self.cell.paired]
        ids = [tokens.ids for tokens in plain] + [draft.shown] * self.cell.paired
        inputs = digest_of([draft.key.members, *ids, *prompt.request.choices])
        taught = draft.demos if alone else draft.demos[dropped:]
        covered = asked.symbols[draft.key.covers(asked.symbols)]
        held = np.concatenate([covered[:0], *(pool.passage(position).symbols for position in taught)])
        coverage = float(np.isin(covered, held).mean()) if len(covered) else None
        return replace(prompt, inputs=inputs, coverage=coverage)

    def _check_length(self, what: str, needed: int, advice: str) -> None:
        if needed > (self.max_length or needed):
            raise UserError(
                f"{what} needs {needed} tokens with its answer, but the model reads at most "
                f"{self.max_length}. {advice}"
            )

    def build_plain(self, query: Example) -> Prompt:
        """The same prompt unciphered, with the places that a cipher changes marked as ciphered."""
        draft = self._draft(query)
        return self._write(draft, Cipher(), self._n_dropped(draft), mark_covered=True)

    @property
    def real_rate(self) -> float:
        """The share of the eligible symbols that a key covers. Small bands round it far from `shuffle`."""
        return len(self._key.members) / max(1, self.groups.n_eligible)

    def coverage(self, examples: Sequence[Example]) -> float:
        """The share of these examples' input tokens that `shuffle=1` would cipher."""
        rng = stream(self.cell.seed, "coverage")
        passages = [
            self.pool.read(example, self.template.separator, self.template.cue) for example in examples
        ]
        marked = self._ciphered(passages, self.groups.key(1, rng), Cipher().demonstration, rng, True)
        return ciphered_share(Tokens.join(marked).roles)

    def _draft(self, query: Example) -> _Draft:
        cell, key = self.cell, self._key_for(query, self.cell.shuffle)
        demos = self._shared_demos if self._shares_demos else self._own_demos(query, key)
        shown = self._shown(demos, self._demo_stream("labels", query))
        words = self.labels.words(len(self.template.choices), stream(cell.seed, "label words", query.id))
        if words and self._answers_are_text:
            raise UserError(
                f"labels={self.labels.name} would replace answers that are the item's own text. "
                + ("Use labels=gold or random." if self._free else "Set dataset.template=minimal.")
            )
        return _Draft(query, key, demos, shown, words)

    def _shown(self, demos: list[int], rng: Generator) -> list[int]:
        """Each demonstration claims one of its own choices, or any free answer of the pool."""
        task, shown = self.pool.task, self.pool.labels[demos]
        counts = np.array([len(task.answers or task.pool[position].choices) for position in demos], int)
        for count in np.unique(counts).tolist() or [len(task.answers or task.template.choices)]:
            shown[counts == count] = self.labels.shown(shown[counts == count], count, rng)
        return shown.tolist()

    def _choices(self, draft: _Draft, example: Example) -> tuple[str, ...]:
        return draft.words[: len(example.choices)] if draft.words else example.choices

    def _key_for(self, query: Example, rate: float) -> Key:
        if self.cell.cipher.key == "per_item":
            return self.groups.key(rate, stream(self.cell.seed, "key", query.id))
        return self._seed_key(rate)

    def _demo_stream(self, purpose: str, query: Example) -> Generator:
        """Shared demonstrations stay identical across items, so that the engine reads them once."""
        return stream(self.cell.seed, purpose, "shared" if self._shares_demos else query.id)

    @cached_property
    def _shared_demos(self) -> list[int]:
        choose = sampling.fixed if self.cell.sampling == "fixed" else sampling.balanced
        return choose(self.pool, self.cell.shots, stream(self.cell.seed, "demonstrations", self._own_draws))

    def _own_demos(self, query: Example, key: Key) -> list[int]:
        wanted = np.zeros(0, np.int32)
        if self.cell.sampling == "priority":
            key = (
                key
                if self.cell.priority_shuffle is None
                else self._key_for(query, self.cell.priority_shuffle)
            )
            symbols = self.pool.searched(query)
            wanted = symbols[key.covers(symbols)]
        rng = stream(self.cell.seed, "demonstrations", self._own_draws, query.id)
        return sampling.for_item(self.pool, self.cell.shots, wanted, self.pool.twins(query), rng)

    def _n_dropped(self, draft: _Draft) -> int:
        """The fewest demonstrations to leave out, from the front, for every arm to fit."""
        if self.cell.overflow == "error" or self.max_length is None:
            return 0
        most = self.max_length

        def fits(arm: Cipher) -> overflow.Fits:
            return lambda dropped: self._length(self._write(draft, arm, dropped).request) <= most

        if self._keeps_lengths:
            return overflow.fewest_dropped(len(draft.demos), [fits(self.cipher)])
        return overflow.fewest_dropped(len(draft.demos), list(map(fits, STEADY)), list(map(fits, CHANCY)))

    @property
    def is_foreseeable(self) -> bool:
        """Whether a prompt's length is known without building it."""
        return self._keeps_lengths and not self.labels.differs_by_item

    def likeliest_to_fail(self, queries: Sequence[Example], alone: bool) -> list[Example]:
        """If these prompts can be built, and `is_foreseeable`, so can all."""
        room = None if alone or self._shares_demos or self.cell.overflow == "drop" else self.max_length
        if room and (words := self._draft(queries[0]).words):
            room -= self.cell.shots * max(len(self.pool.encoder.answer(word).ids) for word in words)
        if room is not None:
            room -= len(self.frame.head.ids) + len(self.frame.tail.ids)
        lengths = [asked + self._to_answer(longest) for asked, longest in map(self.pool.length, queries)]
        return overflow.likeliest_to_fail(
            self.pool, queries, np.array(lengths), self.cell.shots, room, self._sizes_shown
        )

    def _sizes_shown(self, query: Example) -> int:
        """About how many tokens this query's demonstrations take."""
        draft, pool = self._draft(query), self.pool
        answers = (pool.encoder.answer(text).ids for text in self._answers(draft, 0))
        return sum(len(pool.passage(position).tokens.ids) for position in draft.demos) + sum(
            map(len, answers)
        )

    def _answers(self, draft: _Draft, dropped: int) -> tuple[str, ...]:
        task = self.pool.task
        pairs = zip(draft.demos[dropped:], draft.shown[dropped:], strict=True)
        return tuple((task.answers or self._choices(draft, task.pool[at]))[label] for at, label in pairs)

    def _length(self, request: Request) -> int:
        return len(request.prompt) + self._to_answer(max(map(len, request.choices)))

    def _to_answer(self, longest: int) -> int:
        return self._new_tokens(longest) if self.cell.generates else longest

    def _new_tokens(self, longest: int) -> int:
        """A free answer must be seen to end, and the model may cut it into more tokens than we do."""
        return max(MAX_NEW_TOKENS, longest + longest // 2 + 2 if self._free else longest)

    def _write(self, draft: _Draft, cipher: Cipher, dropped: int, mark_covered: bool = False) -> Prompt:
        pool, frame, query, key = self.pool, self.frame, draft.query, draft.key
        demos, shown = draft.demos[dropped:], draft.shown[dropped:]
        examples = [pool.task.pool[position] for position in demos]
        if demos:
            passages = [
                pool.read(examples[0], frame.lead, self.template.cue, frame.opens),
                *map(pool.passage, demos[1:]),
                pool.read(query, self.template.separator, frame.cue),
            ]
        else:
            passages = [pool.read(query, frame.lead, frame.cue, frame.opens)]

        demo_draws = self._demo_stream("demonstration draws", query)
        query_draws = stream(self.cell.seed, "query draws", query.id)
        inputs = [
            *self._ciphered(passages[:-1], key, cipher.demonstration, demo_draws, mark_covered),
            *self._ciphered(passages[-1:], key, cipher.query, query_draws, mark_covered),
        ]

        pieces = [frame.head]
        answers = self._answers(draft, dropped)
        for at, text in enumerate(answers):
            if self._seams:
                answer, inputs[at + 1] = self._seams.joined(text, inputs[at + 1])
            else:
                answer = pool.encoder.answer(text)
            pieces += [inputs[at], answer]
        tokens = Tokens.join([*pieces, inputs[-1], frame.tail])
        choices = self._choices(draft, query)
        request = self._request(tokens, choices, as_shown=bool(demos) and not self.cell.chat)
        return Prompt(
            item_id=query.id,
            label=query.label,
            choices=choices,
            request=request,
            roles=tokens.roles,
            demo_ids=tuple(example.id for example in examples),
            demo_labels=tuple(shown),
            demo_ends=np.cumsum([len(piece.ids) for piece in pieces])[2::2],
            n_dropped=dropped,
            max_new_tokens=self._new_tokens(max(map(len, request.choices))),
            marking=pool.task.marking,
            demo_answers=answers,
        )

    def _ciphered(
        self, passages: list[Passage], key: Key, apply: Callable, rng: Generator, mark_covered: bool = False
    ) -> list[Tokens]:
        """The cipher sees the passages as one text."""
        if not passages:
            return []
        plain = np.concatenate([passage.symbols for passage in passages])
        covered, new = key.covers(plain), plain.copy()
        new[covered] = apply(plain[covered], key, rng)
        marked = covered if mark_covered else new != plain
        cuts = np.cumsum([len(passage.symbols) for passage in passages[:-1]], dtype=int)
        return list(map(self.unit.write, passages, np.split(new, cuts), np.split(marked, cuts)))

    def _request(self, prompt: Tokens, choices: tuple[str, ...], as_shown: bool = False) -> Request:
        """`as_shown`: whether the model has reason to end its answer as the demonstrations end theirs."""
        choice_ids = tuple(tuple(self.pool.encoder.answer(choice).ids.tolist()) for choice in choices)
        if len(set(choice_ids)) < len(set(choices)) and not self._free:
            raise UserError(f"The tokenizer cannot tell the choices {choices} apart. Use other label words.")
        if self.cell.scoring == "first_token":
            if len({ids[0] for ids in choice_ids}) < len(choices):
                raise UserError(f"Two of the choices {choices} start with one token. Set scoring=logprob.")
            return Request(prompt.ids, tuple(ids[:1] for ids in choice_ids))
        merged = [self._seams.merged(choice) if as_shown and self._seams else None for choice in choices]
        if any(merged) or (not self._answers_are_text and _one_starts_another(choice_ids)):
            # "1" is never less likely than "1" followed by "0", so each label is scored with what ends it.
            end = int(self.pool.passage(0).tokens.ids[0])
            choice_ids = tuple(
                tuple(own[0]) if own else (*ids, end) for ids, own in zip(choice_ids, merged, strict=True)
            )
        return Request(prompt.ids, choice_ids)


def _one_starts_another(choices: Sequence[tuple[int, ...]]) -> bool:
    return any(after[: len(ids)] == ids for ids, after in pairwise(sorted(choices)))
