"""Decompress and decode the body of a request, within the limits on size and memory."""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from freshspan.otlp.json_messages import FormatError, parse_json
from freshspan.proxy.memory import Reservation
from freshspan.proxy.sending.answers import Refusal

PROTOBUF, JSON = "application/x-protobuf", "application/json"

_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}
#: Deflate expands at most about a thousandfold, so a step gives at most 4 MB.
_STEP_BYTES = 4096

#: Text is held in the parsed message, in the spans' views, and in what the engine makes of them.
_COPIES = 3
#: A parsed value takes far more memory than its encoding. In protobuf, each small one brings a tag or a
#: length below 32, and in JSON a bracket or a comma. Text has few of these, so they are cheap to count.
_VALUE_MARKS = {PROTOBUF: bytes(range(32)), JSON: b"{[,"}
_BYTES_PER_MARK = 100


class Body(NamedTuple):
    data: bytes
    content_type: str = PROTOBUF
    #: Its `Content-Encoding`, or "".
    encoding: str = ""


def check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise Refusal(413, f"the body is over --max-body-bytes ({max_bytes:,}); send less at a time")


def as_protobuf(body: Body, reservation: Reservation, max_bytes: int) -> bytes:
    """A request's spans as plain protobuf, with the memory reserved that bounding them will take."""
    data = _decompress(body, reservation, max_bytes)
    reservation.add(_COPIES * len(data))
    marks = len(data) - len(data.translate(None, _VALUE_MARKS[body.content_type]))
    reservation.add(_BYTES_PER_MARK * marks)
    if body.content_type == PROTOBUF:
        return data
    try:
        return parse_json(data, ExportTraceServiceRequest).SerializeToString()
    except FormatError as error:
        raise Refusal(400, f"the body is not a request with spans in OTLP JSON: {error}") from None


def _decompress(body: Body, reservation: Reservation, max_bytes: int) -> bytes:
    if not body.encoding:
        return body.data
    if body.encoding not in _WINDOW_BITS:
        raise Refusal(415, "Content-Encoding must be gzip, deflate or absent")
    pieces, size = [], 0
    try:
        for piece in _inflate(body):
            size += len(piece)
            check_size(size, max_bytes)
            reservation.add(len(piece))
            pieces.append(piece)
    except zlib.error:
        raise Refusal(400, f"the body is not valid {body.encoding}") from None
    return b"".join(pieces)


def _inflate(body: Body) -> Iterator[bytes]:
    inflater = zlib.decompressobj(_WINDOW_BITS[body.encoding])
    for start in range(0, len(body.data), _STEP_BYTES):
        step = body.data[start : start + _STEP_BYTES]
        while step:
            # A gzip body may be several streams in a row.
            if inflater.eof:
                inflater = zlib.decompressobj(_WINDOW_BITS[body.encoding])
            if piece := inflater.decompress(step):
                yield piece
            step = inflater.unused_data
    if not inflater.eof:
        raise zlib.error("the stream is cut short")
