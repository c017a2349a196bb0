"""`sampling=blocks`: groups of test items, each with a key and a list of demonstrations of its own."""

from collections.abc import Sequence
from dataclasses import dataclass

from icl_lab.seeds import stream
from icl_lab.tasks.examples import Example

FIRST_STRETCH = 4


@dataclass(frozen=True)
class Block:
    number: int
    name: str  # of its random streams
    items: tuple[Example, ...]


def deal(items: Sequence[Example], block_items: int, seed: int) -> list[Block]:
    """Deal the items at random into blocks. Only the last can have fewer than `block_items`."""
    order = stream(seed, "blocks", block_items).permutation(len(items))
    blocks = []
    for number, start in enumerate(range(0, len(items), block_items)):
        members = tuple(items[at] for at in sorted(order[start : start + block_items]))
        blocks.append(Block(number, f"block {number} of size {block_items}", members))
    return blocks


def stretches(count: int) -> list[slice]:
    """Consecutive slices that end at 4, 8, 16 and so on, as many as it takes to hold `count` places.

    A label map is applied to each whole stretch of a block's list. So a demonstration's label does not
    depend on the number of shots, and a share of flipped labels is exact at each power of two.
    """
    found, start, end = [], 0, FIRST_STRETCH
    while start < count:
        found.append(slice(start, end))
        start, end = end, 2 * end
    return found
