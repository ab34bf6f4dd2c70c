"""Spans to and from OTLP JSON, the format of the Collector's file exporter.

protobuf's own parser reads hexadecimal ids as base64, and `opentelemetry-proto-json` has only
pre-releases, each tied to one SDK version. So the mapping is written out here.
"""

import base64
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from itertools import groupby
from typing import IO, Any

import msgspec
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, SpanKind, StatusCode, TraceFlags

from freshspan.sdk import private
from freshspan.sdk.spans import readable, view
from freshspan.sources import fields
from freshspan.sources.errors import FormatError
from freshspan.spans import Span

Json = dict[str, Any]

#: protobuf's JSON gives an enum as its number, as that number in a string, or as its name.
_KINDS: dict[int | str, SpanKind] = {
    **dict.fromkeys((0, "0", "SPAN_KIND_UNSPECIFIED"), SpanKind.INTERNAL),
    **{
        name: kind
        for kind in SpanKind
        for name in (kind.value + 1, str(kind.value + 1), f"SPAN_KIND_{kind.name}")
    },
}
_CODES = {
    name: code for code in StatusCode for name in (code.value, str(code.value), f"STATUS_CODE_{code.name}")
}
_KNOWS_REMOTE, _REMOTE = 0x100, 0x200
#: A line is closed once it is this long. Up to there, spans share one copy of their resource.
_LINE_CHARACTERS = 1 << 16


class _StoredFlags(TraceFlags):
    """A stored span was sampled, but most exporters leave that bit unset. This remembers what they wrote."""

    stored = 0


class _StoredResource(Resource):
    dropped = 0


class _StoredScope(InstrumentationScope):
    dropped = 0


# Reading


def decode_request(request: Json) -> Iterator[ReadableSpan]:
    """The spans of one `TracesData` or `ExportTraceServiceRequest`."""
    for group in request.get("resourceSpans") or ():
        resource = _resource(json.dumps([group.get("resource") or {}, group.get("schemaUrl")]))
        if "instrumentationLibrarySpans" in group:
            raise FormatError("this is OTLP from before version 0.15; convert it with a Collector")
        for scoped in group.get("scopeSpans") or ():
            scope = _scope(json.dumps([scoped.get("scope") or {}, scoped.get("schemaUrl")]))
            for span in scoped.get("spans") or ():
                yield decode_span(span, resource, scope)


def decode_span(span: Json, resource: Resource, scope: InstrumentationScope) -> ReadableSpan:
    status, flags = span.get("status") or {}, _integer(span.get("flags"))
    kind, code = _KINDS.get(span.get("kind") or 0), _CODES.get(status.get("code") or 0)
    if kind is None or code is None:
        raise FormatError("a span has an unknown kind or status code")
    parent = None
    if (span.get("parentSpanId") or "").strip("0"):
        parent = fields.context(span["traceId"], span["parentSpanId"], bool(flags & _REMOTE))
    events = [
        Event(fields.text(event.get("name")), _counted(event), _integer(event.get("timeUnixNano")))
        for event in span.get("events") or ()
    ]
    links = [Link(_link_context(link), _counted(link)) for link in span.get("links") or ()]
    return ReadableSpan(
        fields.text(span.get("name")),
        fields.context(span["traceId"], span["spanId"], False, _flags(flags), span.get("traceState")),
        parent,
        resource,
        _counted(span),
        private.with_dropped_items(events, _integer(span.get("droppedEventsCount"))),
        private.with_dropped_items(links, _integer(span.get("droppedLinksCount"))),
        kind,
        status=fields.status(code, status.get("message")),
        start_time=_integer(span.get("startTimeUnixNano")),
        end_time=_integer(span.get("endTimeUnixNano")),
        instrumentation_scope=scope,
    )


def _link_context(link: Json) -> SpanContext:
    flags, ids = _integer(link.get("flags")), (link.get("traceId") or "0", link.get("spanId") or "0")
    return fields.context(*ids, bool(flags & _REMOTE), _flags(flags), link.get("traceState"))


@lru_cache(64)
def _flags(stored: int) -> TraceFlags:
    flags = _StoredFlags(stored & 0xFF | TraceFlags.SAMPLED)
    flags.stored = stored
    return flags


@lru_cache(1024)
def _resource(key: str) -> Resource:
    stored, schema_url = json.loads(key)
    resource = _StoredResource(_attributes(stored.get("attributes")), fields.text(schema_url))
    resource.dropped = _integer(stored.get("droppedAttributesCount"))
    return resource


@lru_cache(1024)
def _scope(key: str) -> InstrumentationScope:
    stored, schema_url = json.loads(key)
    name, version = fields.text(stored.get("name")), fields.text(stored.get("version"))
    scope = _StoredScope(name, version, fields.text(schema_url), _attributes(stored.get("attributes")))
    scope.dropped = _integer(stored.get("droppedAttributesCount"))
    return scope


def _counted(holder: Json) -> Mapping[str, Any]:
    dropped = _integer(holder.get("droppedAttributesCount"))
    return private.with_dropped_attributes(_attributes(holder.get("attributes")), dropped)


def _attributes(pairs: Iterable[Json] | None) -> dict[str, Any]:
    return {fields.text(pair.get("key")): _value(pair.get("value") or {}) for pair in pairs or ()}


def _value(value: Json) -> Any:
    for kind, inner in value.items():
        if inner is None:
            continue
        if (kind, type(inner)) in (("stringValue", str), ("boolValue", bool)):
            return inner
        if kind == "intValue":
            return _integer(inner)
        if kind == "doubleValue":
            return float(inner)
        if kind == "arrayValue":
            return tuple(_value(item or {}) for item in inner.get("values") or ())
        if kind == "kvlistValue":
            return _attributes(inner.get("values"))
        if kind == "bytesValue":
            return base64.urlsafe_b64decode(inner + "==")
        raise FormatError("an attribute's value is not an OTLP AnyValue")
    return None


def _integer(value: Any) -> int:
    """protobuf's JSON allows a number or a string, and an exponent in either."""
    try:
        number = Decimal(value or 0)
        if abs(number) < 2**64 and number == int(number):
            return int(number)
    except ArithmeticError:
        pass
    raise FormatError("a time, count or intValue is not a 64-bit integer")


# Writing


def write_spans(spans: Iterable[ReadableSpan | Span], stream: IO[str]) -> None:
    """Write OTLP JSON lines, in the order given. Reading them back gives the same spans."""
    for (resource, scope), run in groupby(
        map(readable, map(view, spans)), lambda span: (span.resource, span.instrumentation_scope)
    ):
        opening = '{"resourceSpans":[' + _open(_origin(resource), "scopeSpans")
        opening += _open(_origin(scope or fields.NO_SCOPE), "spans")
        line, size = [], 0
        for span in run:
            line.append(_dumps(encode_span(span)))
            size += len(line[-1])
            if size >= _LINE_CHARACTERS:
                stream.write(f"{opening}{','.join(line)}]}}]}}]}}\n")
                line, size = [], 0
        if line:
            stream.write(f"{opening}{','.join(line)}]}}]}}]}}\n")


def _open(members: Json, array: str) -> str:
    return _dumps({**members, array: []}).removesuffix("]}")


def _dumps(value: Json) -> str:
    try:
        return msgspec.json.encode(value).decode()
    except UnicodeEncodeError:
        # A lone surrogate can only be written as an escape.
        return json.dumps(value, separators=(",", ":"))


def _origin(origin: Resource | InstrumentationScope) -> Json:
    held = _held(origin.attributes, getattr(origin, "dropped", 0))
    schema = _present(schemaUrl=origin.schema_url)
    if isinstance(origin, Resource):
        return {"resource": held, **schema}
    return {"scope": _present(name=origin.name, version=origin.version, **held), **schema}


def encode_span(span: ReadableSpan) -> Json:
    return _present(
        **_identity(span.context, bool(span.parent and span.parent.is_remote)),
        parentSpanId=span.parent and f"{span.parent.span_id:016x}",
        name=span.name,
        kind=span.kind.value + 1,
        startTimeUnixNano=str(span.start_time or 0),
        endTimeUnixNano=str(span.end_time or 0),
        **_held(private.attributes_of(span), span.dropped_attributes),
        events=[
            _present(timeUnixNano=str(e.timestamp), name=e.name, **_held(e.attributes, e.dropped_attributes))
            for e in span.events
        ],
        droppedEventsCount=span.dropped_events,
        links=[
            _identity(link.context, link.context.is_remote) | _held(link.attributes, link.dropped_attributes)
            for link in span.links
        ],
        droppedLinksCount=span.dropped_links,
        status=_present(code=span.status.status_code.value, message=span.status.description),
    )


def _identity(context: SpanContext, remote: bool) -> Json:
    flags = context.trace_flags
    return _present(
        traceId=f"{context.trace_id:032x}",
        spanId=f"{context.span_id:016x}",
        traceState=context.trace_state and context.trace_state.to_header(),
        flags=flags.stored if isinstance(flags, _StoredFlags) else flags | _KNOWS_REMOTE | _REMOTE * remote,
    )


def _held(attributes: Mapping[str, Any] | None, dropped: int) -> Json:
    return _present(attributes=_pairs(attributes or {}), droppedAttributesCount=dropped)


def _present(**members: Any) -> Json:
    return {name: value for name, value in members.items() if value}


def _pairs(attributes: Mapping[str, Any]) -> list[Json]:
    return [{"key": str(key), "value": _any_value(value)} for key, value in attributes.items()]


def _any_value(value: Any) -> Json:
    if isinstance(value, str):
        return {"stringValue": str.__str__(value)}
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int):
        return {"intValue": str(int(value))}
    if isinstance(value, float):
        # JSON has no NaN or infinity, so OTLP writes their names as strings.
        return {"doubleValue": float(value) if math.isfinite(value) else json.dumps(value)}
    if isinstance(value, bytes):
        return {"bytesValue": base64.b64encode(value).decode()}
    if isinstance(value, Mapping):
        return {"kvlistValue": {"values": _pairs(value)}}
    if isinstance(value, Sequence):
        return {"arrayValue": {"values": list(map(_any_value, value))}}
    return {}
