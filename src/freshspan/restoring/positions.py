"""Positions and numbers in a list, handled a run at a time.

A layout of a few bytes can claim 100,000 items. So nothing here takes time or memory for an item that
is only claimed, and not there.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

from freshspan.layout import ListLayout
from freshspan.layout.runs import unpack_runs


class Stretch(NamedTuple):
    """Neighbours in a list that have consecutive numbers, and are all on the span or all left out."""

    position: int
    numbers: range
    is_carried: bool


def stretches(entry: ListLayout) -> Iterator[Stretch]:
    runs = iter(unpack_runs(entry.numbers))
    run = range(0)
    position = 0
    for index, length in enumerate(entry.presence):
        end = position + length
        while position < end:
            run = run or next(runs)
            numbers = run[: end - position]
            run = run[len(numbers) :]
            yield Stretch(position, numbers, is_carried=index % 2 == 0)
            position += len(numbers)


def carried_numbers(entry: ListLayout) -> Iterator[int]:
    return chain.from_iterable(each.numbers for each in stretches(entry) if each.is_carried)


def within(ascending: list[int], numbers: range) -> list[int]:
    first = bisect_left(ascending, numbers.start)
    return ascending[first : bisect_left(ascending, numbers.stop, first)]


def holes(held: Iterable[int], whole: range) -> list[range]:
    """The parts of `whole` that these ascending numbers within it leave out."""
    return [range(a + 1, b) for a, b in pairwise((whole.start - 1, *held, whole.stop)) if b > a + 1]


class Positions:
    """Ascending positions, held as ranges."""

    def __init__(self, runs: Iterable[range]) -> None:
        joined: list[range] = []
        for run in runs:
            if joined and joined[-1].stop == run.start:
                joined[-1] = range(joined[-1].start, run.stop)
            else:
                joined.append(run)
        self.runs: Sequence[range] = joined

    def __len__(self) -> int:
        return sum(map(len, self.runs))

    def __iter__(self) -> Iterator[int]:
        return chain.from_iterable(self.runs)

    def __contains__(self, position: object) -> bool:
        return any(position in run for run in self.runs)

    def among_the_rest(self) -> dict[int, int]:
        """How many of these stood before each of the other items: 2, 3 and 6 give {2: 2, 4: 1}."""
        counts, earlier = {}, 0
        for run in self.runs:
            counts[run.start - earlier] = len(run)
            earlier += len(run)
        return counts
