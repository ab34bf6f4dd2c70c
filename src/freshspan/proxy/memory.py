"""One cap on memory, shared by all that the proxy does.

There are four uses, from the most important to the least:

    sending      OTLP requests under way. They may take all of the cap.
    reading      Replies being restored. They take at most half, so the other half is always there for spans.
    held spans   Spans kept until the backend shows them. At most half, and only what the above leave free.
    cache        What readers fetched lately. At most half, and only what the above leave free.

The last two never cause a refusal. When the sum goes over the cap they are told to give way, the cache first.
Sizes are estimates, made before the memory is taken. Any thread may use this module.
"""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal, get_args

Use = Literal["sending", "reading", "held_spans", "cache"]
USES: tuple[Use, ...] = get_args(Use)

#: Called on the event loop with a number of bytes. It drops at least that much if it can, and releases it.
GiveWay = Callable[[int], None]


class NoRoom(Exception):
    """The memory cannot be had."""


class NoRoomNow(NoRoom):
    """Others have the memory, and will give it back."""


class NoRoomEver(NoRoom):
    """One request needs more than it can count on, however often it is tried."""


class MemoryBudget:
    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.half = max_bytes // 2
        self.used: dict[Use, int] = dict.fromkeys(USES, 0)
        self._changed = threading.Condition()
        self._keepers: dict[Use, tuple[asyncio.AbstractEventLoop, GiveWay]] = {}
        self._is_making_room = False
        self._overdrawn_by: Reservation | None = None

    def for_sending(self) -> "Reservation":
        return Reservation(self, "sending")

    def for_reading(self) -> "Reservation":
        return Reservation(self, "reading")

    def for_held_spans(self, give_way: GiveWay) -> "Reservation":
        """Call this once, on the event loop."""
        return self._for_keeping("held_spans", give_way)

    def for_cache(self, give_way: GiveWay) -> "Reservation":
        """Call this once, on the event loop."""
        return self._for_keeping("cache", give_way)

    def _for_keeping(self, use: Use, give_way: GiveWay) -> "Reservation":
        self._keepers[use] = asyncio.get_running_loop(), give_way
        return Reservation(self, use)

    def _has_room(self, use: Use, size: int) -> bool:
        if use != "sending" and self.used[use] + size > self.half:
            return False
        # Requests under way cannot be taken back, so each counts against all. The others give way in turn.
        rank = max(USES.index(use), USES.index("reading"))
        return sum(self.used[each] for each in USES[: rank + 1]) + size <= self.max_bytes

    def _excess(self) -> int:
        return sum(self.used.values()) - self.max_bytes

    def _count(self, use: Use, change: int) -> None:
        """The caller holds the lock."""
        self.used[use] += change
        if change < 0:
            self._changed.notify_all()
        elif self._excess() > 0 and self._keepers and not self._is_making_room:
            # Later and on the loop, so that a keeper is never called in the middle of its own work.
            self._is_making_room = True
            loop, _ = next(iter(self._keepers.values()))
            loop.call_soon_threadsafe(self._make_room)

    def _make_room(self) -> None:
        self._is_making_room = False
        for use in reversed(USES):
            excess = self._excess()
            if excess > 0 and use in self._keepers and self.used[use]:
                _, give_way = self._keepers[use]
                give_way(excess)


class Reservation:
    """The memory of one request or keeper. As a context manager, it releases all of it at the end."""

    def __init__(self, budget: MemoryBudget, use: Use) -> None:
        self._budget = budget
        self._use = use
        self.size = 0

    def __enter__(self) -> "Reservation":
        return self

    def __exit__(self, *_: object) -> None:
        with self._budget._changed:
            self.release(self.size)
            if self._budget._overdrawn_by is self:
                self._budget._overdrawn_by = None

    def add(self, size: int, wait: float = 0) -> None:
        """Call this before the memory is taken. Raises `NoRoomNow` or `NoRoomEver`.

        Args:
            wait: For how many seconds to wait for others to give memory back. Never on the event loop.
        """
        budget = self._budget
        with budget._changed:
            if not budget._has_room(self._use, size):
                if self.size + size > budget.half:
                    raise NoRoomEver
                if not budget._changed.wait_for(lambda: budget._has_room(self._use, size), wait):
                    raise NoRoomNow
            self.add_taken(size)

    def try_add(self, size: int) -> bool:
        """Whether the memory was there."""
        try:
            self.add(size)
        except NoRoom:
            return False
        return True

    def add_or_overdraw(self, size: int) -> None:
        """For memory without which a request cannot even be passed on. Raises only `NoRoomNow`.

        If the cap is too low for such a request, one at a time may go over it.
        """
        budget = self._budget
        with budget._changed:
            try:
                self.add(size)
            except NoRoomEver:
                if budget._overdrawn_by not in (None, self):
                    raise NoRoomNow from None
                budget._overdrawn_by = self
                self.add_taken(size)

    @contextmanager
    def borrow(self, size: int) -> Iterator[None]:
        """As `add`, for the length of a `with` block."""
        self.add(size)
        try:
            yield
        finally:
            self.release(size)

    def add_taken(self, size: int) -> None:
        """Never refuses. Memory that was not foreseen may overdraw the cap, which then holds others off."""
        with self._budget._changed:
            self.size += size
            self._budget._count(self._use, size)

    def release(self, size: int) -> None:
        """Give back this much, or all that is left."""
        with self._budget._changed:
            size = min(size, self.size)
            self.size -= size
            self._budget._count(self._use, -size)
