"""Compare two long sequences in about linear time.

`difflib` searches both again for each stretch that they share, so thousands of edits take seconds. As in a
patience diff, the items that stand once in each are matched first, and it gets only what lies between those.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Sequence
from difflib import Match, SequenceMatcher


class AnchoredMatcher(SequenceMatcher[Hashable]):
    def __init__(self, old: Sequence[Hashable], new: Sequence[Hashable]) -> None:
        super().__init__(None, old, new)
        self._old, self._new = old, new

    def get_matching_blocks(self) -> list[Match]:
        old, new = self._old, self._new
        blocks: list[Match] = []
        old_start = new_start = 0
        for old_at, new_at in _anchors(old, new):
            self._add_between(blocks, slice(old_start, old_at), slice(new_start, new_at))
            _add(blocks, Match(old_at, new_at, 1))
            old_start, new_start = old_at + 1, new_at + 1
        self._add_between(blocks, slice(old_start, None), slice(new_start, None))
        # `difflib` ends its blocks with an empty one.
        return [*blocks, Match(len(old), len(new), 0)]

    def _add_between(self, blocks: list[Match], in_old: slice, in_new: slice) -> None:
        old, new = self._old[in_old], self._new[in_new]
        if old and new:
            for old_at, new_at, size in SequenceMatcher(None, old, new).get_matching_blocks()[:-1]:
                _add(blocks, Match(in_old.start + old_at, in_new.start + new_at, size))


def _add(blocks: list[Match], block: Match) -> None:
    """Append the block, or lengthen the last one if they adjoin."""
    last = blocks[-1] if blocks else None
    if last and (last.a + last.size, last.b + last.size) == (block.a, block.b):
        blocks[-1] = Match(last.a, last.b, last.size + block.size)
    else:
        blocks.append(block)


def _anchors(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[tuple[int, int]]:
    """The positions in each of the most items that stand once in both, and in the same order."""
    old_counts, new_counts = Counter(old), Counter(new)
    in_new = {item: at for at, item in enumerate(new) if new_counts[item] == old_counts[item] == 1}
    in_old = {in_new[item]: at for at, item in enumerate(old) if item in in_new}
    return [(in_old[at], at) for at in _longest_rising(list(in_old))]


def _longest_rising(numbers: Sequence[int]) -> list[int]:
    """The longest subsequence of these distinct numbers that rises."""
    #: For each length, the lowest number that ends a subsequence of that length.
    ends: list[int] = []
    predecessors: dict[int, int] = {}
    for number in numbers:
        length = bisect_left(ends, number)
        if length:
            predecessors[number] = ends[length - 1]
        ends[length : length + 1] = [number]
    backwards = ends[-1:]
    while backwards and backwards[-1] in predecessors:
        backwards.append(predecessors[backwards[-1]])
    return backwards[::-1]
