"""Blocks of items that share a key and a nested list of demonstrations."""

from collections import Counter

import numpy as np
import pytest

from icl_lab.errors import UserError
from icl_lab.prompts.blocks import deal

BLOCKS = ("sampling=blocks", "block_items=4", "limit=10")


def demonstrations(prompt):
    return prompt.request.prompt[: prompt.query_start].tolist()


def query(prompt):
    return prompt.request.prompt[prompt.query_start :].tolist()


def test_every_item_is_in_one_block_and_each_seed_deals_afresh():
    for count, size in np.random.default_rng(0).integers(1, 40, (50, 2)):
        blocks = deal(range(count), size, seed=0)
        assert sorted(item for block in blocks for item in block.items) == list(range(count))
        assert all(len(block.items) == size for block in blocks[:-1]) and len(blocks[-1].items) <= size
    assert deal(range(50), 5, seed=0) != deal(range(50), 5, seed=1)


@pytest.mark.parametrize("words", ["cipher=nonbijective", "cipher=swapped", "labels=abstract"])
def test_the_items_of_a_block_share_all_that_stands_before_the_query(lab, words):
    starts = Counter(tuple(demonstrations(prompt)) for prompt in lab.prompts(*BLOCKS, words))
    assert sorted(starts.values()) == [2, 4, 4]


def test_all_arms_get_the_same_lists_and_each_block_its_own_key(lab):
    arms = [lab.prompts(*BLOCKS, f"cipher={name}") for name in ("none", "bijective", "nonbijective")]
    assert len({tuple(prompt.demo_ids for prompt in arm) for arm in arms}) == 1
    keys = {}
    for plain, ciphered in zip(*arms[:2], strict=True):
        key = keys.setdefault(plain.demo_ids, {})
        for token, substitute in zip(plain.request.prompt, ciphered.request.prompt, strict=True):
            assert token == substitute or key.setdefault(token, substitute) == substitute
    first, second, _ = keys.values()
    assert any(first[token] != second[token] for token in first.keys() & second.keys())


@pytest.mark.parametrize(
    "words",
    [
        "cipher=bijective",
        "cipher=nonbijective labels=random",
        "cipher=nonbijective_matched labels=flipped labels.rate=0.5",
        "cipher=nonbijective cipher.unit=word labels=abstract",
        "cipher=nonbijective overflow=drop model.max_length=250",
    ],
)
def test_more_shots_only_add_demonstrations(lab, words):
    curve = [lab.prompts(*BLOCKS, *words.split(), f"shots={shots}") for shots in (3, 6, 21)]
    for few, more, most in zip(*curve, strict=True):
        assert query(few) == query(more) == query(most) and len(few.demo_ids) < len(most.demo_ids)
        for start in (few, more):
            assert demonstrations(most)[: start.query_start] == demonstrations(start)


def test_a_block_drops_from_the_end_and_as_one(lab):
    whole = lab.prompts(*BLOCKS, "shots=20")
    cut, cut_more = (
        lab.prompts(*BLOCKS, f"shots={shots}", "overflow=drop", "model.max_length=250") for shots in (20, 60)
    )
    assert len({prompt.demo_ids for prompt in cut}) == 3
    for full, short, also_short in zip(whole, cut, cut_more, strict=True):
        assert short.n_dropped > 0 and short.demo_ids == full.demo_ids[: 20 - short.n_dropped]
        assert short.demo_ids == also_short.demo_ids and len(short.request.prompt) < 250


def test_half_of_the_labels_are_flipped_at_each_power_of_two(lab):
    for shots in (4, 8, 16):
        gold = lab.prompts(*BLOCKS, f"shots={shots}")
        flipped = lab.prompts(*BLOCKS, f"shots={shots}", "labels=flipped", "labels.rate=0.5")
        for one, other in zip(gold, flipped, strict=True):
            assert np.not_equal(one.demo_labels, other.demo_labels).sum() == shots // 2


def test_a_list_holds_no_twin_of_its_block(lab, tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("text,label\n" + "".join(f"the room was fine {n},{n % 2}\n" for n in range(12)))
    words = ("dataset=file", f"dataset.train={path}", f"dataset.test={path}", *BLOCKS[:2])
    prompts = lab.prompts(*words, "shots=8")
    for demo_ids in {prompt.demo_ids for prompt in prompts}:
        members = {prompt.item_id for prompt in prompts if prompt.demo_ids == demo_ids}
        assert members == set(range(12)) - set(demo_ids)
    with pytest.raises(UserError, match="9 demonstrations are needed, but the pool has 8"):
        lab.prompts(*words, "shots=9")
