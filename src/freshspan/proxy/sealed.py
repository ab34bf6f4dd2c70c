"""A request's spans, read no further than their ids.

Only GenAI spans and their ancestors are opened. The others, and any that cannot be read, go on as the bytes
that they came in. That is many times cheaper, and one bad string does not fail a whole request.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import groupby
from operator import attrgetter
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from msgspec import Struct
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans
from opentelemetry.proto.trace.v1.trace_pb2 import Span as SpanMessage

from freshspan.conventions.kinds import MARK_EVENTS, NAMESPACES
from freshspan.otlp.spans import SPAN_ID_BYTES, TRACE_ID_BYTES, origin_of, view
from freshspan.spans import Origin, Span
from freshspan.spans.sizes import field_size

#: The lengths of a resource's and a scope's messages take up to four more bytes each once they hold spans.
_ENVELOPE_GROWTH = 8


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
        ("Request", "resource_spans", 1, "Resource"),
        ("Resource", "scope_spans", 2, "Scope"),
        ("Scope", "spans", 2, "Span"),
    ):
        members = file.message_type.add(name=parent).field
        members.add(name=name, number=number, type_name=child, label=field.LABEL_REPEATED)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Request"))


_Request = _shallow_request()


class Envelope(Struct, frozen=True):
    """An encoded `ResourceSpans` without its scopes, and a `ScopeSpans` without its spans."""

    resource: bytes
    scope: bytes

    @property
    def size(self) -> int:
        return field_size(len(self.resource) + field_size(len(self.scope))) + _ENVELOPE_GROWTH


class SealedSpan(Struct, frozen=True, gc=False):
    envelope: Envelope
    trace_id: bytes
    span_id: bytes
    parent_id: bytes
    encoded: bytes


def mentions_genai(data: bytes) -> bool:
    """Whether the engine has a use for this encoded span, or for any span of this encoded request."""
    return bool(_GENAI_KEY.search(data) or _GENAI_EVENT.search(data))


def check(data: bytes) -> None:
    """Raises `DecodeError` unless this is a request."""
    _Request.FromString(data)


def unpack(data: bytes) -> list[SealedSpan]:
    """Raises `DecodeError` unless this is a request."""
    sealed = []
    for resource in _Request.FromString(data).resource_spans:
        scopes = list(resource.scope_spans)
        resource.ClearField("scope_spans")
        encoded_resource = resource.SerializeToString()
        for scope in scopes:
            spans = list(scope.spans)
            scope.ClearField("spans")
            envelope = Envelope(encoded_resource, scope.SerializeToString())
            sealed += [
                SealedSpan(
                    envelope, span.trace_id, span.span_id, span.parent_span_id, span.SerializeToString()
                )
                for span in spans
            ]
    return sealed


def pack(spans: Iterable[SealedSpan]) -> bytes:
    """An encoded request. Two of them in a row are also one."""
    request = _Request()
    for envelope, members in groupby(spans, attrgetter("envelope")):
        resource = request.resource_spans.add()
        resource.MergeFromString(envelope.resource)
        scope = resource.scope_spans.add()
        scope.MergeFromString(envelope.scope)
        for span in members:
            scope.spans.add().MergeFromString(span.encoded)
    encoded: bytes = request.SerializeToString()
    return encoded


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
