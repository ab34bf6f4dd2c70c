"""The memory of each read, taken from the readers' half of `--max-memory-bytes`."""

import asyncio
import time

import aiohttp

from freshspan.proxy.memory import MemoryBudget, NoRoomEver, NoRoomNow
from freshspan.sources.errors import SourceError

#: How long the first read in line waits for others to give memory back, and how long any read waits in all.
PATIENCE_SECONDS = 5.0
_LONGEST_WAIT_SECONDS = 30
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


class Allowance:
    """The memory of one read. As a context manager, it releases all of it at the end.

    Args:
        line: Shared by all reads. Those that wait for memory may each hold what the others need. In a line
            they give up one at a time, and what the first one frees lets the rest go on.
    """

    def __init__(self, budget: MemoryBudget, line: asyncio.Lock) -> None:
        self._budget = budget
        self._line = line
        self._reservation = budget.for_reading()
        self._has_given_up = False

    def __enter__(self) -> "Allowance":
        return self

    def __exit__(self, *_: object) -> None:
        self.release(self._reservation.size)

    @property
    def room(self) -> int:
        """How much more this read could have if it were the only one."""
        return self._budget.half - self._reservation.size

    def another(self) -> "Allowance":
        return Allowance(self._budget, self._line)

    def add_at_once(self, size: int) -> bool:
        """False if others have the memory. Raises `OverTheCap`. Any thread may call this."""
        try:
            self._reservation.add(size)
        except NoRoomEver:
            raise OverTheCap from None
        except NoRoomNow:
            return False
        return True

    async def add(self, size: int) -> None:
        """Waits a while for the memory. Raises `ShortOfMemory`."""
        if self.add_at_once(size):
            return
        if not self._has_given_up:
            deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
            async with self._line:
                deadline = min(deadline, time.monotonic() + PATIENCE_SECONDS)
                while time.monotonic() < deadline:
                    if self.add_at_once(size):
                        return
                    await asyncio.sleep(_POLL_SECONDS)
        self._has_given_up = True
        raise MemoryInUse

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
