"""The memory of each read, taken from the readers' half of `--max-memory-bytes`.

Reads grow as they go, so several could each hold what the others need in order to finish. To prevent that,
half of their memory is a reserve. Only small reads may use it, and the first in line of those that wait.
"""

import asyncio
import time
from dataclasses import dataclass, field

import aiohttp

from freshspan.proxy.memory import MemoryBudget
from freshspan.sources.errors import SourceError

#: How long the first read in line waits for memory, and how long the others wait for the line to move.
PATIENCE_SECONDS = 5.0
_PATIENCE_IN_LINE_SECONDS = 30
#: As shares of the readers' memory.
_RESERVE, _SMALL_READ = 1 / 2, 1 / 64
_POLL_SECONDS = 0.02
#: A parsed JSON object with a few members, apart from its text.
_OBJECT_BYTES = 300


class ShortOfMemory(SourceError):
    """A read needs more memory than it can have."""


class OverTheCap(ShortOfMemory):
    def __init__(self) -> None:
        super().__init__("too large to restore within the --max-memory-bytes of the proxy")


class MemoryInUse(ShortOfMemory):
    def __init__(self) -> None:
        super().__init__("other requests hold the memory of the proxy; try again")


@dataclass
class MemoryLine:
    """The reads that wait for memory. It changes only on the event loop."""

    #: It may use the reserve until it ends.
    first: "Allowance | None" = None
    others: list["Allowance"] = field(default_factory=list)
    moved_at: float = 0


class Allowance:
    """The memory of one read or lookup. As a context manager, it releases all of it at the end."""

    def __init__(self, budget: MemoryBudget, line: MemoryLine, parent: "Allowance | None" = None) -> None:
        self._budget = budget
        self._line = line
        self._parent = parent
        self._reservation = budget.for_reading()
        self._has_given_up = False

    def __enter__(self) -> "Allowance":
        return self

    def __exit__(self, *_: object) -> None:
        self.release(self._reservation.size)
        if self._line.first is self:
            self._line.first = None

    @property
    def room(self) -> int:
        """How much more this read could have if it were the only one."""
        return self._budget.half - self._reservation.size

    @property
    def _is_first(self) -> bool:
        return self._line.first is not None and self._line.first in (self, self._parent)

    def for_a_lookup(self) -> "Allowance":
        """A lookup has its own, since it may outlast this read if others share it."""
        return Allowance(self._budget, self._line, self)

    def add_at_once(self, size: int) -> bool:
        """False if others have the memory. Raises `OverTheCap`. Any thread may call this."""
        if size > self.room:
            raise OverTheCap
        half = self._budget.half
        needs_reserve = self._budget.used["reading"] + size > half * (1 - _RESERVE)
        is_small = self._reservation.size + size <= half * _SMALL_READ
        if size and needs_reserve and not (is_small or self._is_first):
            return False
        return self._reservation.try_add(size)

    async def add(self, size: int) -> None:
        """Waits a while for the memory. Raises `ShortOfMemory`."""
        line, began = self._line, time.monotonic()
        line.others.append(self)
        try:
            while not self.add_at_once(size):
                if line.first is None and line.others[0] is self:
                    line.first = self
                    line.moved_at = time.monotonic()
                    continue
                patience = PATIENCE_SECONDS if self._is_first else _PATIENCE_IN_LINE_SECONDS
                if self._has_given_up or time.monotonic() > max(began, line.moved_at) + patience:
                    self._has_given_up = True
                    raise MemoryInUse
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            line.others.remove(self)

    def release(self, size: int) -> None:
        self._reservation.release(size)

    async def read(self, stream: aiohttp.StreamReader, chunks: list[bytes]) -> bytes:
        """All of the stream. If this raises `ShortOfMemory`, `chunks` has what was read so far."""
        while chunk := await stream.readany():
            chunks.append(chunk)
            # Twice, since joining the chunks copies them.
            await self.add(2 * len(chunk))
        body = b"".join(chunks)
        chunks.clear()
        self.release(len(body))
        return body


def size_when_parsed(body: bytes) -> int:
    """About what this JSON takes as objects, and as what is made of them."""
    # One emoji makes Python take four bytes for each character of its string.
    bytes_a_character = 2 if body.isascii() else 4
    return bytes_a_character * len(body) + _OBJECT_BYTES * body.count(b'{"')
