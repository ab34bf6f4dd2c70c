"""Binary files: OTLP protobuf, and the frames of the Collector's file exporter."""

from collections.abc import Iterator
from itertools import count
from typing import Any

from google.protobuf.message import DecodeError
from google.protobuf.proto import parse_length_prefixed
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans

from freshspan.otlp.spans import SPAN_ID_BYTES, TRACE_ID_BYTES, spans_of
from freshspan.sources.errors import SourceError
from freshspan.spans import Span

_RESOURCE_SPANS_TAG = b"\n"
_LENGTH_BYTES = 4
#: protobuf's own limit for a message is 2 GB, but no Collector writes a batch near this.
_LARGEST_FRAME = 1 << 30


def frames(file: Any, name: str) -> Iterator[tuple[str, bytes]]:
    """Each message that follows its big-endian length, with a name for it."""
    for number in count(1):
        if not (prefix := file.read(_LENGTH_BYTES)):
            return
        where, length = f"{name}, message {number}", int.from_bytes(prefix, "big")
        if len(prefix) < _LENGTH_BYTES or length > _LARGEST_FRAME or len(frame := file.read(length)) < length:
            raise SourceError(f"{where}: cut short, or this is neither UTF-8 text nor a Collector's file")
        yield where, frame


def read_requests(file: Any, name: str) -> Iterator[Span]:
    """The spans of one request, or of several in a row. Only one resource's are in memory at a time."""
    try:
        while tag := file.read(1):
            if tag != _RESOURCE_SPANS_TAG:
                request = ExportTraceServiceRequest.FromString(tag + file.read())
            elif (group := parse_length_prefixed(ResourceSpans, file)) is None:
                raise DecodeError
            else:
                request = ExportTraceServiceRequest(resource_spans=[group])
            for span in spans_of(request):
                message = span.original.message
                if (len(message.trace_id), len(message.span_id)) != (TRACE_ID_BYTES, SPAN_ID_BYTES):
                    raise DecodeError  # Logs and metrics have the same envelope.
                yield span
    except (DecodeError, ValueError, OverflowError, MemoryError):
        raise SourceError(f"{name}: the protobuf data is damaged, cut short, or not OTLP traces") from None
