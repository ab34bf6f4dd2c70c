"""Turn a request in OTLP JSON into protobuf.

A large request is parsed one span at a time. Parsed whole, it would take many times its size in memory, and
hold Python's lock for seconds.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import TypeVar

import msgspec
from google.protobuf.message import Message
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans
from opentelemetry.proto.trace.v1.trace_pb2 import Span as SpanMessage

from freshspan.otlp.json_messages import FormatError, parse_json
from freshspan.proxy.memory import Reservation
from freshspan.proxy.sending import estimates
from freshspan.proxy.sending.answers import Refusal
from freshspan.proxy.sending.packing import pack
from freshspan.proxy.sending.sealed import Envelope, SealedSpan

_LARGE_BYTES = 512 * 1024
#: What even an empty span takes until the request is put together.
_BYTES_PER_SPAN = 300

#: A JSON object whose members' values are not parsed yet.
_Members = dict[str, msgspec.Raw]
M = TypeVar("M", bound=Message)


def json_to_protobuf(data: bytes, reservation: Reservation) -> bytes:
    """Raises `Refusal` for bad input, and `NoRoom`."""
    # For the result, which is smaller.
    reservation.add(len(data))
    try:
        if len(data) >= _LARGE_BYTES:
            # msgspec refuses some JSON that exporters write, such as NaN. And it words no errors for users.
            with (
                suppress(msgspec.DecodeError, RecursionError, UnicodeError),
                reservation.borrow(estimates.to_split_json(data)),
            ):
                return pack(list(_spans(data, reservation)))
        return _encode(data, ExportTraceServiceRequest, reservation)
    except FormatError as error:
        raise Refusal(400, f"the body is not a request with spans in OTLP JSON: {error}") from None


def _spans(data: bytes, reservation: Reservation) -> Iterator[SealedSpan]:
    request = msgspec.json.decode(data, type=_Members)
    for resource_text in _take_list(request, "resourceSpans", "resource_spans"):
        resource = msgspec.json.decode(resource_text, type=_Members)
        scope_texts = _take_list(resource, "scopeSpans", "scope_spans")
        encoded_resource = _encode(msgspec.json.encode(resource), ResourceSpans, reservation)
        for scope_text in scope_texts:
            scope = msgspec.json.decode(scope_text, type=_Members)
            span_texts = _take_list(scope, "spans")
            encoded_scope = _encode(msgspec.json.encode(scope), ScopeSpans, reservation)
            envelope = Envelope(b"", encoded_resource, encoded_scope)
            reservation.add(_BYTES_PER_SPAN * len(span_texts))
            for text in span_texts:
                yield SealedSpan(envelope, _encode(bytes(text), SpanMessage, reservation))


def _take_list(members: _Members, *names: str) -> list[msgspec.Raw]:
    """Remove the list that has one of these names, and return its items."""
    items = []
    for name in names:
        if name in members:
            items += msgspec.json.decode(members.pop(name), type=list[msgspec.Raw])
    return items


def _encode(text: bytes, kind: type[M], reservation: Reservation) -> bytes:
    with reservation.borrow(estimates.to_parse_json(text)):
        return parse_json(text, kind).SerializeToString()
