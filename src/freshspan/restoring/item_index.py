"""Items by number, looked up a run at a time.

A layout of a few bytes can claim 100,000 items. So nothing here takes time or memory for an item that
is only claimed, and not there.
"""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple

from freshspan.layout import ListLayout
from freshspan.layout.runs import unpack_runs


class Stretch(NamedTuple):
    """Neighbours in a list that have consecutive numbers, and are all on the span or all left out."""

    position: int
    numbers: range
    is_carried: bool


def stretches(entry: ListLayout) -> Iterator[Stretch]:
    runs, run, position = iter(unpack_runs(entry.numbers)), range(0), 0
    for index, length in enumerate(entry.presence):
        end = position + length
        while position < end:
            run = run or next(runs)
            numbers, run = run[: end - position], run[end - position :]
            yield Stretch(position, numbers, index % 2 == 0)
            position += len(numbers)


def carried_numbers(entry: ListLayout) -> Iterator[int]:
    return chain.from_iterable(each.numbers for each in stretches(entry) if each.is_carried)


class ItemIndex:
    """The items of one list of one ledger, each as the earliest call that carries it has it."""

    def __init__(self) -> None:
        self.items: dict[int, Any] = {}
        self._calls: dict[int, int] = {}
        self._deferred: dict[int, list[Any]] = {}
        #: The numbers in `items` and in `_deferred`, ascending.
        self._sorted: list[int] = []
        self._sorted_deferred: list[int] = []

    def defer(self, number: int, source: object) -> None:
        """Note a copy that has holes. Filled, a history in one growing string would take quadratic memory."""
        if number in self.items:
            return
        if number not in self._deferred:
            insort(self._sorted_deferred, number)
        self._deferred.setdefault(number, []).append(source)

    def deferred(self, numbers: range) -> list[tuple[int, list[Any]]]:
        """Those of these items that are held only with holes, each with its copies."""
        return [(number, self._deferred[number]) for number in _within(self._sorted_deferred, numbers)]

    def wants(self, number: int, call: int) -> bool:
        return number not in self._calls or call < self._calls[number]

    def put(self, number: int, call: int, item: Any) -> None:
        if number not in self.items:
            insort(self._sorted, number)
        self.items[number], self._calls[number] = item, call
        if self._deferred.pop(number, None):
            del self._sorted_deferred[bisect_left(self._sorted_deferred, number)]

    def held(self, numbers: range) -> list[int]:
        return _within(self._sorted, numbers)


def _within(ascending: list[int], numbers: range) -> list[int]:
    first = bisect_left(ascending, numbers.start)
    return ascending[first : bisect_left(ascending, numbers.stop, first)]


def holes(held: Iterable[int], whole: range) -> list[range]:
    """The parts of `whole` that these ascending numbers within it leave out."""
    return [range(a + 1, b) for a, b in pairwise((whole.start - 1, *held, whole.stop)) if b > a + 1]


class Positions:
    """Ascending positions, held as ranges."""

    def __init__(self, runs: Sequence[range]) -> None:
        self.runs = runs

    def __len__(self) -> int:
        return sum(map(len, self.runs))

    def __iter__(self) -> Iterator[int]:
        return chain.from_iterable(self.runs)

    def __contains__(self, position: object) -> bool:
        return any(position in run for run in self.runs)
