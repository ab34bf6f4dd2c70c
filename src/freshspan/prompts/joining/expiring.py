"""State that is kept only while calls that need it are still to come."""

from collections.abc import Callable, Hashable
from heapq import heappop, heappush
from itertools import count
from typing import Generic, TypeVar

_Value = TypeVar("_Value")


class Expiring(Generic[_Value]):
    def __init__(self) -> None:
        self._values: dict[Hashable, tuple[_Value, int]] = {}
        self._deadlines: list[tuple[int, int, Hashable]] = []
        self._serials = count()

    def get(self, key: Hashable, now: int, until: int, make: Callable[[], _Value]) -> _Value:
        """The value for `key`, made if need be. It is dropped once `now` has passed its latest `until`."""
        while self._deadlines and self._deadlines[0][0] < now:
            deadline, _, due = heappop(self._deadlines)
            if self._values[due][1] == deadline:
                del self._values[due]
        known = self._values.get(key)
        if known is None or until > known[1]:
            known = self._values[key] = known[0] if known else make(), until
            heappush(self._deadlines, (until, next(self._serials), key))
        return known[0]
