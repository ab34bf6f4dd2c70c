"""The SDK's spans as the engine's views, and back."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from opentelemetry.sdk import trace as sdk
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import Link, SpanContext, StatusCode, TraceFlags

from freshspan.conventions.kinds import SESSION_KEYS, USER_KEYS
from freshspan.restoring import Archive
from freshspan.sdk import private
from freshspan.sdk.plain import plain_attributes, plain_name
from freshspan.spans import Event, Origin, Span
from freshspan.spans.sizes import attributes_size, field_size, number_size, text_size

_STATUS_CODE_BYTES = 2
#: A link's ids and flags.
_LINK_BYTES = 33
#: The most that the framing around a resource and a scope takes.
_ORIGIN_BYTES = 48
_MAX_ORIGINS = 256

#: By the `id` of a resource and a scope. Each origin holds its two, so that their ids are not used again.
_origins: dict[tuple[int, int], Origin] = {}


def restore(spans: Iterable[ReadableSpan], *, partial: bool = False) -> list[ReadableSpan]:
    """Return the spans as they were before freshspan bounded them, in the order given.

    The order does not matter to the result, but every span of a conversation since it was last fresh
    must be there. Other spans pass through, and `freshspan.history` spans are used up.

    Raises:
        MissingSpansError: Some span lacks messages. With `partial=True` it is returned instead, with
            what could be found and a `freshspan.missing` count.
    """
    views = list(map(view, spans))
    return list(map(readable, Archive(views).restore_spans(views, partial=partial)))


def view(span: ReadableSpan | Span) -> Span:
    if isinstance(span, Span):
        return span
    context, parent, status = span.context, span.parent, span.status
    other_bytes = _STATUS_CODE_BYTES if status.status_code is StatusCode.OK else 0
    if (links := private.links_of(span)) or span.dropped_links:
        other_bytes += sum(map(_link_size, links)) + number_size(span.dropped_links)
    if context and context.trace_state:
        other_bytes += text_size(context.trace_state.to_header())
    held = private.attributes_of(span)
    attributes = plain_attributes(held)
    return Span(
        name=plain_name(span.name),
        trace_id=context.trace_id if context else 0,
        span_id=context.span_id if context else 0,
        parent_id=parent.span_id if parent else 0,
        start_time=span.start_time or 0,
        end_time=span.end_time or 0,
        attributes=attributes,
        events=_events_of(span),
        origin=origin_of(span),
        has_remote_parent=bool(parent and parent.is_remote),
        error=plain_name(status.description) if status.status_code is StatusCode.ERROR else None,
        dropped_attributes=span.dropped_attributes,
        dropped_events=span.dropped_events,
        other_bytes=other_bytes,
        original=span,
        converted=None if attributes is held else attributes,
    )


def readable(span: Span) -> ReadableSpan:
    """The span that a view was made from or, if its content has changed, a copy with that content."""
    original: ReadableSpan | None = span.original
    if original is not None:
        attributes = _with_original_values(span, original)
        if _has_content(original, attributes, span.events):
            return original
        return private.copy_with(original, attributes, _with_original_names(span, original))
    return _new_readable(span)


def _new_readable(span: Span) -> ReadableSpan:
    """For a span that the engine made."""
    resource, scope = span.origin.original
    sampled = TraceFlags(TraceFlags.SAMPLED)
    return ReadableSpan(
        name=span.name,
        context=SpanContext(span.trace_id, span.span_id, is_remote=False, trace_flags=sampled),
        parent=SpanContext(span.trace_id, span.parent_id, is_remote=False, trace_flags=sampled),
        resource=resource,
        attributes=span.attributes,
        events=readable_events(span),
        start_time=span.start_time,
        end_time=span.end_time,
        instrumentation_scope=scope,
    )


def readable_events(span: Span) -> list[sdk.Event]:
    return [_readable_event(event, event.name) for event in span.events]


def _readable_event(event: Event, name: Any) -> sdk.Event:
    attributes = private.with_dropped_attributes(event.attributes, event.dropped_attributes)
    return sdk.Event(name, attributes, event.timestamp)


def _with_original_names(span: Span, original: ReadableSpan) -> list[sdk.Event]:
    """The span's events, each under the name that the application gave it, which may be no plain `str`."""
    if not span.events:
        return []
    names = {(plain_name(event.name), event.timestamp): event.name for event in original.events}
    return [
        _readable_event(event, names.get((event.name, event.timestamp), event.name)) for event in span.events
    ]


def _with_original_values(span: Span, original: ReadableSpan) -> Mapping[str, Any]:
    """The span's attributes, with the application's own object for each value that has not changed.

    Some exporters, such as Zipkin's, write an enum member and its plain value differently.
    """
    if span.converted is None:
        return span.attributes
    attributes = dict(span.attributes)
    for own_key, own_value in private.attributes_of(original).items():
        key = plain_name(own_key)
        if key in attributes and attributes[key] is span.converted.get(key):
            attributes[key] = own_value
    return attributes


def _has_content(original: ReadableSpan, attributes: Mapping[str, Any], events: Sequence[Event]) -> bool:
    held = private.attributes_of(original)
    return (attributes is held or attributes == held) and list(events) == list(_events_of(original))


def child_of(call: Span, span: Span, *, may_be_masked: bool) -> ReadableSpan:
    """A span that the engine made under `call`.

    It names the call's session and user. If a layer may have masked those, it names only what the call shows.
    """
    attributes = dict(span.attributes)
    if may_be_masked:
        for key in attributes.keys() & {*SESSION_KEYS, *USER_KEYS}:
            if attributes[key] != call.attributes.get(key):
                del attributes[key]
    parent = call.original.context
    context = SpanContext(span.trace_id, span.span_id, False, parent.trace_flags, parent.trace_state)
    return private.placed(readable(span.with_content(attributes, span.events)), context, parent)


def _events_of(span: ReadableSpan) -> list[Event] | tuple[()]:
    if not private.has_events(span):
        return ()
    events = []
    for event in span.events:
        attributes = plain_attributes(dict(event.attributes or {}))
        events.append(Event(plain_name(event.name), attributes, event.timestamp, event.dropped_attributes))
    return events


def _link_size(link: Link) -> int:
    return field_size(_LINK_BYTES + attributes_size(link.attributes, link.dropped_attributes))


def origin_of(span: ReadableSpan) -> Origin:
    resource, scope = span.resource, span.instrumentation_scope
    if origin := _origins.get((id(resource), id(scope))):
        return origin
    attributes = plain_attributes(dict(resource.attributes))
    size = _ORIGIN_BYTES + text_size(resource.schema_url) + attributes_size(attributes)
    if scope:
        size += sum(text_size(plain_name(text)) for text in (scope.name, scope.version, scope.schema_url))
        size += attributes_size(scope.attributes)
    if len(_origins) >= _MAX_ORIGINS:
        _origins.clear()
    origin = _origins[id(resource), id(scope)] = Origin(attributes, size, (resource, scope))
    return origin
