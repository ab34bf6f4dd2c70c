"""The spans of an OTLP request as views, and views as a request.

A view keeps the message that it was made from. Only its attributes and events are ever written over that
message, so every other field survives, known to us or not.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeVar

from google.protobuf.message import Message
from google.protobuf.unknown_fields import UnknownFieldSet
from msgspec import Struct
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans, Status
from opentelemetry.proto.trace.v1.trace_pb2 import Span as SpanMessage

from freshspan.otlp.attributes import read_attributes, well_formed, write_attributes
from freshspan.spans import Event, Origin, Span
from freshspan.spans.sizes import field_size, number_size, text_size

TRACE_ID_BYTES, SPAN_ID_BYTES = 16, 8
#: The bits of `flags` beyond W3C's.
KNOWS_REMOTE, REMOTE = 0x100, 0x200

#: The lengths of a request's two envelopes take up to four more bytes each once they hold spans.
_ENVELOPE_GROWTH = 8
#: A larger resource is not remembered, so that senders cannot fill the memory with them.
_LARGEST_SHARED_ORIGIN = 1 << 14

_ERROR = Status.STATUS_CODE_ERROR

M = TypeVar("M", bound=Message)


class Original(Struct):
    """A span's message, and what its attributes and events were read as."""

    message: SpanMessage
    attributes: Mapping[str, Any] = {}
    events: Sequence[Event] = ()


def spans_of(request: ExportTraceServiceRequest) -> list[Span]:
    spans = []
    for group in request.resource_spans:
        resource = _without(group, "scope_spans")
        for scoped in group.scope_spans:
            origin = origin_of(resource, _without(scoped, "spans"))
            spans += [view(message, origin) for message in scoped.spans]
    return spans


def origin_of(resource: ResourceSpans, scope: ScopeSpans) -> Origin:
    """From messages that hold no spans. The origin's `original` is the two as one encoded `ResourceSpans`."""
    encoded = resource.SerializeToString() + ResourceSpans(scope_spans=[scope]).SerializeToString()
    return _shared_origin(encoded) if len(encoded) <= _LARGEST_SHARED_ORIGIN else _origin(encoded)


def _origin(encoded: bytes) -> Origin:
    resource = read_attributes(ResourceSpans.FromString(encoded).resource.attributes)
    return Origin(resource, field_size(len(encoded)) + _ENVELOPE_GROWTH, encoded)


_shared_origin = lru_cache(1024)(_origin)


def resource_message(attributes: Mapping[str, Any], schema_url: str | None = None) -> ResourceSpans:
    message = ResourceSpans(resource=Resource(), schema_url=well_formed(schema_url or ""))
    write_attributes(message.resource.attributes, attributes)
    return message


def scope_message(
    name: str, version: str | None, schema_url: str | None = None, attributes: Mapping[str, Any] | None = None
) -> ScopeSpans:
    scope = InstrumentationScope(name=well_formed(name or ""), version=well_formed(version or ""))
    message = ScopeSpans(scope=scope, schema_url=well_formed(schema_url or ""))
    write_attributes(message.scope.attributes, attributes or {})
    return message


def envelope_of(origin: Origin) -> ResourceSpans:
    """A new message with the resource and one `ScopeSpans`, to which spans can be added."""
    return (
        ResourceSpans.FromString(origin.original)
        if origin.original
        else ResourceSpans(scope_spans=[ScopeSpans()])
    )


def view(message: SpanMessage, origin: Origin) -> Span:
    attributes, status = read_attributes(message.attributes), message.status
    events = tuple(map(_event, message.events)) if message.events else ()
    parent_id = int.from_bytes(message.parent_span_id, "big")
    error = status.message if status.code == _ERROR else None
    other_bytes = text_size(message.trace_state) + number_size(message.dropped_links_count)
    for link in message.links:
        other_bytes += field_size(link.ByteSize())
    if error is None:
        other_bytes += status.ByteSize()
    return Span(
        message.name,
        int.from_bytes(message.trace_id, "big"),
        int.from_bytes(message.span_id, "big"),
        parent_id,
        message.start_time_unix_nano,
        message.end_time_unix_nano,
        attributes,
        events,
        origin,
        bool(parent_id and message.flags & REMOTE),
        error,
        message.dropped_attributes_count,
        message.dropped_events_count,
        other_bytes,
        Original(message, attributes, events),
    )


def _event(message: SpanMessage.Event) -> Event:
    attributes = read_attributes(message.attributes)
    return Event(message.name, attributes, message.time_unix_nano, message.dropped_attributes_count)


def request_of(spans: Iterable[Span]) -> ExportTraceServiceRequest:
    """Spans of one origin come together, and keep their order."""
    request = ExportTraceServiceRequest()
    lists: dict[bytes | None, Any] = {}
    for span in spans:
        if span.origin.original not in lists:
            request.resource_spans.append(envelope_of(span.origin))
            lists[span.origin.original] = request.resource_spans[-1].scope_spans[0].spans
        lists[span.origin.original].append(message_of(span))
    return request


def original_of(span: Span) -> Original:
    """For a span that the engine made, a new one."""
    if span.original is not None:
        original: Original = span.original
        return original
    message = SpanMessage(
        trace_id=span.trace_id.to_bytes(TRACE_ID_BYTES, "big"),
        span_id=span.span_id.to_bytes(SPAN_ID_BYTES, "big"),
        parent_span_id=span.parent_id.to_bytes(SPAN_ID_BYTES, "big") if span.parent_id else b"",
        flags=KNOWS_REMOTE | (REMOTE if span.has_remote_parent else 0),
        name=well_formed(span.name),
        kind=SpanMessage.SPAN_KIND_INTERNAL,
        start_time_unix_nano=span.start_time,
        end_time_unix_nano=span.end_time,
        dropped_attributes_count=span.dropped_attributes,
        dropped_events_count=span.dropped_events,
        status=Status() if span.error is None else Status(code=_ERROR, message=well_formed(span.error)),
    )
    return Original(message)


def message_of(span: Span) -> SpanMessage:
    """The span's own message if its content is as it was read, so do not change the result."""
    old = original_of(span)
    same_attributes = span.attributes is old.attributes or span.attributes == old.attributes
    if same_attributes and tuple(span.events) == old.events:
        return old.message
    message = _without(old.message, "attributes", "events")
    if same_attributes:
        message.attributes.extend(old.message.attributes)
    else:
        write_attributes(message.attributes, span.attributes, old.attributes, old.message.attributes)
    if span.events:
        _write_events(message, span.events, old)
    return message


def _write_events(target: SpanMessage, events: Sequence[Event], old: Original) -> None:
    """An edited event keeps its name and time, by which its message is found."""
    unused: dict[tuple[str, int], deque[tuple[Event, SpanMessage.Event]]] = defaultdict(deque)
    for old_event, old_message in zip(old.events, old.message.events, strict=True):
        unused[old_event.name, old_event.timestamp].append((old_event, old_message))
    for event in events:
        namesakes = unused[event.name, event.timestamp]
        if namesakes:
            old_event, old_message = namesakes.popleft()
            target.events.append(_edited_event(event, old_event, old_message))
        else:
            added = target.events.add(name=well_formed(event.name), time_unix_nano=event.timestamp)
            write_attributes(added.attributes, event.attributes)
        target.events[-1].dropped_attributes_count = event.dropped_attributes


def _edited_event(event: Event, old_event: Event, old_message: SpanMessage.Event) -> SpanMessage.Event:
    if event == old_event:
        return old_message
    message = _without(old_message, "attributes")
    write_attributes(message.attributes, event.attributes, old_event.attributes, old_message.attributes)
    return message


def _without(message: M, *names: str) -> M:
    """A copy that lacks these fields. They hold nearly all the bytes, so it is best not to copy them."""
    if not len(UnknownFieldSet(message)):
        return type(message)(**{f.name: value for f, value in message.ListFields() if f.name not in names})
    copy = type(message)()
    copy.CopyFrom(message)
    for name in names:
        copy.ClearField(name)
    return copy
