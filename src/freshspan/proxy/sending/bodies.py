"""The body of a request, and its collection within the limits on size, memory and time."""

import asyncio
from collections.abc import Coroutine
from io import BytesIO
from typing import Any, NamedTuple

from freshspan.proxy.memory import Reservation
from freshspan.proxy.sending.answers import Refusal

PROTOBUF, JSON = "application/x-protobuf", "application/json"


class Body(NamedTuple):
    data: bytes
    content_type: str = PROTOBUF
    #: Its `Content-Encoding`, or "".
    encoding: str = ""


class BodyBuffer:
    """Collects a body piece by piece. Memory is reserved as it grows, so a stalled client holds little."""

    def __init__(self, reservation: Reservation, max_bytes: int) -> None:
        self._reservation = reservation
        self._buffer = BytesIO()
        self.max_bytes = max_bytes

    def check_size(self, size: int) -> None:
        if size > self.max_bytes:
            raise Refusal(413, f"the body is over --max-body-bytes ({self.max_bytes:,}); send less at a time")

    def add(self, piece: bytes | memoryview) -> None:
        self.check_size(self._buffer.tell() + len(piece))
        self._reservation.add_or_overdraw(len(piece))
        self._buffer.write(piece)

    def data(self) -> bytes:
        return self._buffer.getvalue()


async def read_in_time(reading: Coroutine[Any, Any, Body], seconds: float) -> Body:
    """Before Python 3.12, `asyncio.wait_for` would ignore a cancellation that comes with the last bytes."""
    task = asyncio.create_task(reading)
    try:
        await asyncio.wait([task], timeout=seconds)
    finally:
        is_late = task.cancel()
    if is_late:
        # Not 408, which clients do not retry: the cause may be the proxy's own load.
        raise Refusal.for_now("the body did not arrive within --timeout")
    return task.result()
