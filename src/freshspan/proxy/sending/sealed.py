"""A request's spans, read no further than their ids.

Only GenAI spans and their ancestors are opened. The others, and any that cannot be read, go on as the bytes
that they came in. That is many times cheaper, and one bad string does not fail a whole request.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from msgspec import Struct
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans
from opentelemetry.proto.trace.v1.trace_pb2 import Span as SpanMessage

from freshspan.conventions.kinds import MARK_EVENTS, NAMESPACES
from freshspan.otlp.spans import SPAN_ID_BYTES, TRACE_ID_BYTES, origin_of, view
from freshspan.proxy.memory import Reservation
from freshspan.spans import Origin, Span
from freshspan.spans.sizes import field_size

#: The numbers of the fields that lead from a request to its spans.
_RESOURCE_SPANS, _SCOPE_SPANS, _SPANS = 1, 2, 2
#: The lengths of a resource's and a scope's messages take up to four more bytes each once they hold spans.
_ENVELOPE_GROWTH = 8
#: The memory that even an empty span, scope or resource may take on its way.
_BYTES_PER_MESSAGE = 1000


def _any_of(words: Iterable[str]) -> bytes:
    return "|".join(map(re.escape, words)).encode()


#: A tag and a length, then an attribute's key or an event's name. A false match only opens a span in vain.
_GENAI_KEY = re.compile(rb"\n.(?:%b)" % _any_of(NAMESPACES), re.DOTALL)
_GENAI_EVENT = re.compile(rb"\x12.(?:gen_ai\.|(?i:%b))" % _any_of(MARK_EVENTS), re.DOTALL)


def _shallow_request() -> Any:
    """OTLP's messages with few of their fields. protobuf keeps the rest as unknown fields, unparsed."""
    file = descriptor_pb2.FileDescriptorProto(name="shallow.proto", syntax="proto3")
    field = descriptor_pb2.FieldDescriptorProto
    span = file.message_type.add(name="Span")
    for name, number in (("trace_id", 1), ("span_id", 2), ("parent_span_id", 4)):
        span.field.add(name=name, number=number, type=field.TYPE_BYTES)
    for parent, name, number, child in (
        ("Request", "resource_spans", _RESOURCE_SPANS, "Resource"),
        ("Resource", "scope_spans", _SCOPE_SPANS, "Scope"),
        ("Scope", "spans", _SPANS, "Span"),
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


def mentions_genai(data: bytes) -> bool:
    """Whether the engine has a use for this encoded span, or for any span of this encoded request."""
    return bool(_GENAI_KEY.search(data) or _GENAI_EVENT.search(data))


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


def pack(spans: Sequence[SealedSpan]) -> bytes:
    """An encoded request. Spans of one resource and scope come together, and keep their order."""
    tree: defaultdict[bytes, defaultdict[bytes, list[bytes]]] = defaultdict(lambda: defaultdict(list))
    for span in spans:
        tree[span.envelope.resource][span.envelope.scope] += _as_field(_SPANS, [span.encoded])
    request = [spans[0].envelope.request] if spans else []
    for resource, scopes in tree.items():
        members = [resource]
        for scope, encoded_spans in scopes.items():
            members += _as_field(_SCOPE_SPANS, [scope, *encoded_spans])
        request += _as_field(_RESOURCE_SPANS, members)
    return b"".join(request)


def _as_field(number: int, pieces: list[bytes]) -> list[bytes]:
    """The pieces of a message behind its tag and length. protobuf itself would copy them at each level."""
    head, length = bytearray([number << 3 | 2]), sum(map(len, pieces))
    while length >= 0x80:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    head.append(length)
    return [bytes(head), *pieces]


def open_genai(spans: Sequence[SealedSpan]) -> tuple[list[tuple[SealedSpan, Span]], list[SealedSpan]]:
    """The GenAI spans and their ancestors, each with its view, and then the rest. Both keep their order."""
    by_id = {(span.trace_id, span.span_id): at for at, span in enumerate(spans)}
    wanted: set[int] = set()
    for start in (at for at, span in enumerate(spans) if mentions_genai(span.encoded)):
        at: int | None = start
        while at is not None and at not in wanted:
            wanted.add(at)
            at = by_id.get((spans[at].trace_id, spans[at].parent_id))
    origins: dict[Envelope, Origin] = {}
    opened, rest = [], []
    for at, span in enumerate(spans):
        if at in wanted and (its_view := _open(span, origins)):
            opened.append((span, its_view))
        else:
            rest.append(span)
    return opened, rest


def _open(span: SealedSpan, origins: dict[Envelope, Origin]) -> Span | None:
    if (len(span.trace_id), len(span.span_id)) != (TRACE_ID_BYTES, SPAN_ID_BYTES):
        return None
    envelope = span.envelope
    with suppress(DecodeError):
        if envelope not in origins:
            resource, scope = (
                ResourceSpans.FromString(envelope.resource),
                ScopeSpans.FromString(envelope.scope),
            )
            origins[envelope] = origin_of(resource, scope)
        return view(SpanMessage.FromString(span.encoded), origins[envelope])
    return None
