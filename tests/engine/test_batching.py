import subprocess
import sys

import numpy as np
import pytest

from icl_lab.engine.batching import plan_batches
from icl_lab.engine.tree import build_tree
from tests.engine.cases import mixed_requests, request


@pytest.mark.parametrize("budget", [1, 40, 100, 250, 10_000])
def test_every_request_is_in_one_batch_within_the_budget(budget):
    requests = mixed_requests()
    batches = plan_batches(requests, budget)
    assert sorted(item for batch in batches for item in batch.items) == list(range(len(requests)))
    for batch in batches:
        tree, _ = build_tree([requests[item] for item in batch.items])
        assert len(batch.items) == 1 or len(tree.tokens) - batch.prefix <= budget


def test_a_shared_prefix_counts_once_even_when_it_exceeds_the_budget():
    requests = [request([*range(300), 1000 + item, 5], [4], [5]) for item in range(100)]
    batches = plan_batches(requests, 50)
    assert [len(batch.items) for batch in batches] == [25] * 4
    assert sum(batch.tokens for batch in batches) == 300 + 100 * 2


def test_choices_cost_only_their_distinct_stems():
    (batch,) = plan_batches([request([1, 2, 3], [7, 8, 4], [7, 9, 4], [7, 9, 5], [6])], 100)
    assert batch.tokens == 3 + len([7, 8, 9])


def test_interleaved_families_each_keep_their_own_prefix():
    requests = [request([item % 2] * (100 + item % 2) + [10 + item] * 10, [4]) for item in range(20)]
    batches = plan_batches(requests, 30)
    assert {(item % 2, batch.prefix) for batch in batches for item in batch.items} == {(0, 100), (1, 101)}


def test_no_requests_make_no_batches():
    assert plan_batches([], 100) == []


@pytest.mark.parametrize(("prompt", "choices"), [([], [[1]]), ([1], []), ([1], [[1], []])])
def test_an_empty_prompt_or_choice_is_refused(prompt, choices):
    with pytest.raises(ValueError, match="at least one token"):
        request(prompt, *choices)


def test_each_token_is_read_after_exactly_its_own_history():
    rng = np.random.default_rng(0)

    def draw(longest):
        return rng.integers(0, 2, rng.integers(1, longest)).tolist()  # two tokens: overlaps of every kind

    requests = [request(draw(7), draw(5), draw(5), draw(5)) for _ in range(60)]
    (batch,) = plan_batches(requests, 10_000)
    members = [requests[item] for item in batch.items]
    tree, reads = build_tree(members)
    expected = [
        [*member.prompt, *choice[: step + 1]]
        for member in members
        for choice in member.choices
        for step in range(len(choice))
    ]
    assert batch.tokens == len(tree.tokens)
    for node, target, tokens in zip(reads.nodes, reads.targets, expected, strict=True):
        history = np.flatnonzero(tree.ends[: node + 1] > node)
        assert [*tree.tokens[history], target] == tokens
        assert tree.positions[history].tolist() == list(range(len(history)))


def test_planning_does_not_import_torch(pytestconfig):
    code = "import sys, icl_lab.engine.batching; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=pytestconfig.rootpath)
