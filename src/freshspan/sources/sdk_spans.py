"""Stored spans as the SDK's `ReadableSpan`, which the Python API takes and gives, and back.

The SDK's classes cannot hold every field of OTLP. The subclasses here carry the stored messages along.
"""

from functools import lru_cache
from typing import Any

from opentelemetry.proto.trace.v1 import trace_pb2 as proto
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceFlags, TraceState

from freshspan.otlp import spans as otlp
from freshspan.otlp.attributes import read_attributes, well_formed, write_attributes
from freshspan.sdk import private
from freshspan.sdk import spans as sdk
from freshspan.spans import Origin, Span

_KINDS = {kind.value + 1: kind for kind in SpanKind}
_CODES = {code.value: code for code in StatusCode}
_SAMPLED = TraceFlags(TraceFlags.SAMPLED)


class _StoredFlags(TraceFlags):
    """Every copy of a span or a link shares its context, and so these flags."""

    message: Any


class _StoredResource(Resource):
    message: proto.ResourceSpans


class _StoredScope(InstrumentationScope):
    message: proto.ScopeSpans


def readable(span: Span) -> ReadableSpan:
    message = otlp.original_of(span).message
    resource, scope = _resource_and_scope(span.origin)
    context = _context(message, is_remote=False)
    parent = None
    if span.parent_id:
        parent = SpanContext(span.trace_id, span.parent_id, span.has_remote_parent, _SAMPLED)
    return ReadableSpan(
        span.name,
        context,
        parent,
        resource,
        private.with_dropped_attributes(span.attributes, span.dropped_attributes),
        private.with_dropped_items(sdk.readable_events(span), span.dropped_events),
        private.with_dropped_items(list(map(_link, message.links)), message.dropped_links_count),
        _kind(message),
        status=Status(*_status(message)),
        start_time=span.start_time,
        end_time=span.end_time,
        instrumentation_scope=scope,
    )


def _context(message: proto.Span | proto.Span.Link, is_remote: bool) -> SpanContext:
    # A stored span was sampled, though most exporters leave that bit unset.
    flags = _StoredFlags(message.flags & 0xFF | TraceFlags.SAMPLED)
    flags.message = message
    ids = int.from_bytes(message.trace_id, "big"), int.from_bytes(message.span_id, "big")
    return SpanContext(*ids, is_remote, flags, _trace_state(message.trace_state))


def _link(message: proto.Span.Link) -> Link:
    attributes = read_attributes(message.attributes)
    return Link(
        _context(message, bool(message.flags & otlp.REMOTE)),
        private.with_dropped_attributes(attributes, message.dropped_attributes_count),
    )


@lru_cache(64)
def _trace_state(header: str) -> TraceState:
    return TraceState.from_header([header])


def _kind(message: proto.Span) -> SpanKind:
    return _KINDS.get(message.kind, SpanKind.INTERNAL)


def _status(message: proto.Span) -> tuple[StatusCode, str | None]:
    """The SDK allows a description only with an error."""
    status = message.status
    code = _CODES.get(status.code, StatusCode.UNSET)
    return code, status.message or None if code is StatusCode.ERROR else None


@lru_cache(1024)
def _resource_and_scope(origin: Origin) -> tuple[Resource, InstrumentationScope]:
    group = otlp.envelope_of(origin)
    scoped = group.scope_spans.pop()
    resource = _StoredResource(origin.resource, group.schema_url)
    attributes = read_attributes(scoped.scope.attributes)
    scope = _StoredScope(scoped.scope.name, scoped.scope.version, scoped.schema_url, attributes)
    resource.message, scope.message = group, scoped
    return resource, scope


def stored(span: ReadableSpan | Span) -> Span:
    """The span as if it had been exported and read from a file."""
    if isinstance(span, Span):
        if not isinstance(span.origin.original, tuple):
            return span
        span = sdk.readable(span)
    view = sdk.view(span)
    message = proto.Span(
        **_identity(span.context, view.has_remote_parent),
        parent_span_id=view.parent_id.to_bytes(otlp.SPAN_ID_BYTES, "big") if view.parent_id else b"",
        name=well_formed(span.name),
        kind=proto.Span.SpanKind.ValueType(span.kind.value + 1),
        start_time_unix_nano=view.start_time,
        end_time_unix_nano=view.end_time,
        dropped_attributes_count=view.dropped_attributes,
        dropped_events_count=view.dropped_events,
        dropped_links_count=span.dropped_links,
    )
    code, description = span.status.status_code, span.status.description
    if code is not StatusCode.UNSET:
        message.status.code, message.status.message = code.value, well_formed(description or "")
    if span.context and isinstance(flags := span.context.trace_flags, _StoredFlags):
        if _kind(flags.message) is span.kind:
            message.kind = flags.message.kind
        if flags.message.HasField("status") and _status(flags.message) == (code, description):
            message.status.CopyFrom(flags.message.status)
    for link in span.links:
        added = message.links.add(**_identity(link.context, link.context.is_remote))
        added.dropped_attributes_count = link.dropped_attributes
        write_attributes(added.attributes, link.attributes or {})
    result = otlp.view(message, _origin(view.origin)).with_content(view.attributes, view.events)
    result.name = span.name
    return result


def _identity(context: SpanContext | None, is_remote: bool) -> dict[str, Any]:
    """The fields that a span and a link have in common."""
    if context is None:
        return {}
    flags, state = context.trace_flags, context.trace_state
    identity = {
        "trace_id": context.trace_id.to_bytes(otlp.TRACE_ID_BYTES, "big"),
        "span_id": context.span_id.to_bytes(otlp.SPAN_ID_BYTES, "big"),
        "trace_state": state.to_header() if state else "",
        "flags": flags | otlp.KNOWS_REMOTE | otlp.REMOTE * is_remote,
    }
    if isinstance(flags, _StoredFlags):
        identity["flags"] = flags.message.flags
        if flags.message.trace_state and _trace_state(flags.message.trace_state) == state:
            identity["trace_state"] = flags.message.trace_state
    return identity


@lru_cache(1024)
def _origin(of_the_sdk: Origin) -> Origin:
    resource, scope = of_the_sdk.original
    scope = scope or InstrumentationScope("")
    return otlp.origin_of(
        resource.message
        if isinstance(resource, _StoredResource)
        else otlp.resource_message(resource.attributes, resource.schema_url),
        scope.message
        if isinstance(scope, _StoredScope)
        else otlp.scope_message(scope.name, scope.version, scope.schema_url, scope.attributes),
    )
