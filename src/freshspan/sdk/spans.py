"""The SDK's spans as the engine's views, and back."""

from collections.abc import Iterable
from typing import Any

from opentelemetry.sdk import trace as sdk
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import Link, SpanContext, StatusCode, TraceFlags

from freshspan.conventions.kinds import SESSION_KEYS, USER_KEYS
from freshspan.restoring import Archive
from freshspan.sdk import private
from freshspan.spans import Event, Origin, Span
from freshspan.spans.sizes import attributes_size, field_size, number_size, text_size

# Encoded sizes: of a status code, of a link's ids and flags, and at most of the framing around an origin.
_STATUS_CODE, _LINK, _ORIGIN = 2, 33, 48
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
    other_bytes = _STATUS_CODE if status.status_code is StatusCode.OK else 0
    if (links := private.links_of(span)) or span.dropped_links:
        other_bytes += sum(map(_link_size, links)) + number_size(span.dropped_links)
    if context and context.trace_state:
        other_bytes += text_size(context.trace_state.to_header())
    return Span(
        span.name,
        context.trace_id if context else 0,
        context.span_id if context else 0,
        parent.span_id if parent else 0,
        span.start_time or 0,
        span.end_time or 0,
        private.attributes_of(span),
        _events_of(span),
        origin_of(span),
        bool(parent and parent.is_remote),
        (status.description or "") if status.status_code is StatusCode.ERROR else None,
        span.dropped_attributes,
        span.dropped_events,
        other_bytes,
        span,
    )


def readable(span: Span) -> ReadableSpan:
    """The span that a view was made from or, if its content has changed, a copy with that content."""
    original: ReadableSpan | None = span.original
    if original is not None and _has_content_of(span, original):
        return original
    events = readable_events(span)
    if original is not None:
        return private.copy_with(original, span.attributes, events)
    resource, scope = span.origin.original
    context, parent = (
        SpanContext(span.trace_id, span_id, False, TraceFlags(TraceFlags.SAMPLED))
        for span_id in (span.span_id, span.parent_id)
    )
    times: dict[str, Any] = {"start_time": span.start_time, "end_time": span.end_time}
    return ReadableSpan(
        span.name, context, parent, resource, span.attributes, events, instrumentation_scope=scope, **times
    )


def readable_events(span: Span) -> list[sdk.Event]:
    return [
        sdk.Event(e.name, private.with_dropped_attributes(e.attributes, e.dropped_attributes), e.timestamp)
        for e in span.events
    ]


def _has_content_of(span: Span, original: ReadableSpan) -> bool:
    attributes = private.attributes_of(original)
    return (span.attributes is attributes or span.attributes == attributes) and (
        list(span.events) == list(_events_of(original))
    )


def child_of(call: Span, span: Span, *, may_be_masked: bool) -> ReadableSpan:
    """A span that the engine made under `call`.

    It names the call's session and user. If a layer may have masked those, it names only what the call shows.
    """
    attributes, parent = dict(span.attributes), call.original.context
    for key in attributes.keys() & {*SESSION_KEYS, *USER_KEYS} if may_be_masked else ():
        if attributes[key] != call.attributes.get(key):
            del attributes[key]
    context = SpanContext(span.trace_id, span.span_id, False, parent.trace_flags, parent.trace_state)
    return private.placed(readable(span.with_content(attributes, span.events)), context, parent)


def _events_of(span: ReadableSpan) -> list[Event] | tuple[()]:
    if not private.has_events(span):
        return ()
    return [
        Event(str(each.name), dict(each.attributes or {}), each.timestamp, each.dropped_attributes)
        for each in span.events
    ]


def _link_size(link: Link) -> int:
    return field_size(_LINK + attributes_size(link.attributes, link.dropped_attributes))


def origin_of(span: ReadableSpan) -> Origin:
    resource, scope = span.resource, span.instrumentation_scope
    if origin := _origins.get((id(resource), id(scope))):
        return origin
    size = _ORIGIN + text_size(resource.schema_url) + attributes_size(resource.attributes)
    if scope:
        size += sum(map(text_size, (scope.name, scope.version, scope.schema_url)))
        size += attributes_size(scope.attributes)
    if len(_origins) >= _MAX_ORIGINS:
        _origins.clear()
    origin = _origins[id(resource), id(scope)] = Origin(dict(resource.attributes), size, (resource, scope))
    return origin
