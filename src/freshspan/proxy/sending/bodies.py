"""The body of a request, and its collection within the limits on size and memory."""

from io import BytesIO
from typing import NamedTuple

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
