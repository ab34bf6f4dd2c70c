"""State that is kept only while calls that need it are still to come."""

from collections.abc import Callable, Hashable
from heapq import heappop, heappush
from itertools import count
from typing import Generic, TypeVar

_Value = TypeVar("_Value")


class Expiring(Generic[_Value]):
    def __init__(self) -> None:
        self._values: dict[Hashable, _Value] = {}
        self._deadlines: list[tuple[int, int, Hashable]] = []
        self._serials = count()

    def get(self, key: Hashable, now: int, until: int, make: Callable[[], _Value]) -> _Value:
        """The value for `key`, made if need be. It is dropped once `now` is later than its `until`."""
        while self._deadlines and self._deadlines[0][0] < now:
            del self._values[heappop(self._deadlines)[2]]
        if (value := self._values.get(key)) is None:
            value = self._values[key] = make()
            heappush(self._deadlines, (until, next(self._serials), key))
        return value
