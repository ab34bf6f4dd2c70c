"""When compactions were marked. Times decide what a mark reaches, so the order of export does not."""

import math
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

#: Ascending timestamps in nanoseconds.
Times = tuple[int, ...]

#: Enough for a full queue of calls with a mark before each.
_MAX_TIMES = 1024
# Bytes that a target and one of its times take in the table.
_TARGET_BYTES, _TIME_BYTES = 320, 48


class Epoch(NamedTuple):
    """The time between two marks. A call continues only a ledger that was opened in its own epoch."""

    begin: float = -math.inf
    end: float = math.inf

    def holds(self, time: int) -> bool:
        return self.begin <= time < self.end


ALWAYS = Epoch()


def epoch_of(time: int, marks: Iterable[Times]) -> Epoch:
    begin, end = -math.inf, math.inf
    for times in filter(None, marks):
        before = bisect_right(times, time)
        if before:
            begin = max(begin, times[before - 1])
        if before < len(times):
            end = min(end, times[before])
    return Epoch(begin, end)


def merged(times: Times, more: Times) -> Times:
    if not more or times[-len(more) :] == more:
        return times
    return tuple(dict.fromkeys(sorted(times + more)))[-_MAX_TIMES:]


class MarkTable:
    """The marks of owners that outlive a span, newest kept.

    It takes no lock, as application threads write to it and may fork. A mark lost to a race or to the
    cap is a compaction that nobody marked, which ledgers notice by themselves.
    """

    def __init__(self, max_bytes: int) -> None:
        self._times: OrderedDict[Hashable, Times] = OrderedDict()
        self._room = max_bytes

    def __bool__(self) -> bool:
        return bool(self._times)

    def get(self, target: Hashable) -> Times:
        return self._times.get(target, ())

    def add(self, target: Hashable, times: Times) -> None:
        before = self.get(target)
        if (after := merged(before, times)) is before:
            return
        # Each entry is counted by the one thread that puts it in or takes it out, so races leave no drift.
        taken = self._times.pop(target, ())
        cost = _cost(after) if self._times.setdefault(target, after) is after else 0
        self._spend(cost - _cost(taken))
        while self._room < 0 and len(self._times) > 1:
            self._spend(-_cost(self._times.popitem(last=False)[1]))

    def discard(self, target: Hashable) -> None:
        self._spend(-_cost(self._times.pop(target, ())))

    def _spend(self, cost: int) -> None:
        self._room -= cost


def _cost(times: Times) -> int:
    return _TARGET_BYTES + _TIME_BYTES * len(times) if times else 0
