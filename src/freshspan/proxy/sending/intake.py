"""Admit OTLP requests while there is memory for them, and count the ones under way."""

import asyncio
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from freshspan.proxy.memory import MemoryBudget, NoRoomNow, Reservation
from freshspan.proxy.sending.answers import Refusal

#: What a request takes before any of its body is read: its connection's buffers, and its task.
_BYTES_PER_REQUEST = 128 * 1024


class Intake:
    def __init__(self, memory: MemoryBudget) -> None:
        self._memory = memory
        self.requests = 0
        self.is_draining = False
        self._idle = asyncio.Event()
        self._idle.set()

    @contextmanager
    def admit(self) -> Iterator[Reservation]:
        if self.is_draining:
            raise Refusal.for_now("shutting down")
        self.requests += 1
        self._idle.clear()
        try:
            with self._memory.for_sending() as reservation:
                reservation.add(min(_BYTES_PER_REQUEST, self._memory.max_bytes // 16))
                yield reservation
        except NoRoomNow as error:
            traceback.clear_frames(error.__traceback__)
            raise Refusal.for_now("too many requests are under way") from None
        except Refusal as refusal:
            # Its frames hold the body, in a cycle that the garbage collector may not visit for long.
            traceback.clear_frames(refusal.__traceback__)
            raise
        finally:
            self.requests -= 1
            if not self.requests:
                self._idle.set()

    async def drain(self) -> None:
        """Refuse new requests, and return when the others have been answered."""
        self.is_draining = True
        await self._idle.wait()
