"""A request's spans, read no further than their ids.

A span that stays sealed goes on as the bytes that it came in. That is many times cheaper than reading it, and
one bad string does not fail a whole request.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from msgspec import Struct

from freshspan.proxy.memory import Reservation
from freshspan.spans.sizes import field_size

#: The numbers of the fields that lead from a request to its spans.
RESOURCE_SPANS, SCOPE_SPANS, SPANS = 1, 2, 2
#: The lengths of a resource's and a scope's messages take up to four more bytes each once they hold spans.
_ENVELOPE_GROWTH = 8
#: The memory that even an empty span, scope or resource may take on its way.
_BYTES_PER_MESSAGE = 1000


def _shallow_request() -> Any:
    """OTLP's messages with few of their fields. protobuf keeps the rest as unknown fields, unparsed."""
    file = descriptor_pb2.FileDescriptorProto(name="shallow.proto", syntax="proto3")
    field = descriptor_pb2.FieldDescriptorProto
    span = file.message_type.add(name="Span")
    for name, number in (("trace_id", 1), ("span_id", 2), ("parent_span_id", 4)):
        span.field.add(name=name, number=number, type=field.TYPE_BYTES)
    for parent, name, number, child in (
        ("Request", "resource_spans", RESOURCE_SPANS, "Resource"),
        ("Resource", "scope_spans", SCOPE_SPANS, "Scope"),
        ("Scope", "spans", SPANS, "Span"),
    ):
        members = file.message_type.add(name=parent).field
        members.add(name=name, number=number, type_name=child, label=field.LABEL_REPEATED)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Request"))


_Request = _shallow_request()


class Envelope(Struct, frozen=True):
    """The three encoded messages around a span, each without the list of those inside it."""

    request: bytes
    resource: bytes
    scope: bytes

    @property
    def size(self) -> int:
        resource_size = len(self.resource) + field_size(len(self.scope))
        return len(self.request) + field_size(resource_size) + _ENVELOPE_GROWTH


class SealedSpan(Struct, frozen=True, gc=False):
    envelope: Envelope
    encoded: bytes
    trace_id: bytes = b""
    span_id: bytes = b""
    parent_id: bytes = b""


def check(data: bytes) -> None:
    """Raises `DecodeError` unless this is a request."""
    _Request.FromString(data)


def unpack(data: bytes, reservation: Reservation) -> list[SealedSpan]:
    """Raises `DecodeError` unless this is a request."""

    def take_apart(message: Any, name: str) -> tuple[bytes, list[Any]]:
        reservation.add(_BYTES_PER_MESSAGE * len(getattr(message, name)))
        members = list(getattr(message, name))
        message.ClearField(name)
        return message.SerializeToString(), members

    sealed = []
    request, resources = take_apart(_Request.FromString(data), "resource_spans")
    for resource, scopes in (take_apart(each, "scope_spans") for each in resources):
        for scope, spans in (take_apart(each, "spans") for each in scopes):
            envelope = Envelope(request, resource, scope)
            # The engine holds a resource once for each of its scopes, both encoded and read.
            reservation.add(2 * envelope.size)
            sealed += [
                SealedSpan(
                    envelope, span.SerializeToString(), span.trace_id, span.span_id, span.parent_span_id
                )
                for span in spans
            ]
    return sealed
