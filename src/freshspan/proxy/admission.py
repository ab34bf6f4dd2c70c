"""Admit requests while there is memory for them, and count the ones under way."""

import asyncio
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from freshspan.proxy.sending.answers import Refusal

#: What a request takes before any of its body is read: its connection's buffers, and its task.
_BYTES_PER_REQUEST = 128 * 1024


class Admission:
    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.reserved_bytes = self.requests = 0
        self.is_draining = False
        self._idle = asyncio.Event()
        self._idle.set()

    @contextmanager
    def admit(self) -> Iterator["Reservation"]:
        if self.is_draining:
            raise Refusal.for_now("shutting down")
        reservation = Reservation(self)
        self.requests += 1
        self._idle.clear()
        try:
            reservation.add(min(_BYTES_PER_REQUEST, self.max_bytes // 16))
            yield reservation
        except Refusal as refusal:
            # Its frames hold the body, in a cycle that the garbage collector may not visit for long.
            traceback.clear_frames(refusal.__traceback__)
            raise
        finally:
            self.reserved_bytes -= reservation.size
            self.requests -= 1
            if not self.requests:
                self._idle.set()

    async def drain(self) -> None:
        """Refuse new requests, and return when the others have been answered."""
        self.is_draining = True
        await self._idle.wait()


class Reservation:
    """The memory of one request. It grows as the body arrives, so a stalled client holds little."""

    def __init__(self, admission: Admission) -> None:
        self._admission, self.size = admission, 0

    def add(self, size: int) -> None:
        """Call this before the memory is taken."""
        admission = self._admission
        if self.size + size > admission.max_bytes:
            limit = f"--max-memory-bytes ({admission.max_bytes:,})"
            raise Refusal(413, f"this request alone needs more than {limit}; send fewer spans at a time")
        if admission.reserved_bytes + size > admission.max_bytes:
            raise Refusal.for_now("too many requests are under way")
        self.add_taken(size)

    def add_taken(self, size: int) -> None:
        """Never refuses. Memory that was not foreseen may overdraw the cap, which then holds others off."""
        self.size += size
        self._admission.reserved_bytes += size
