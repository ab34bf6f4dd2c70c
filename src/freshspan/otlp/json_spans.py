"""Spans to and from OTLP JSON, the format of the Collector's file exporter.

Attributes and events go straight between JSON and the view, and only the rest of a span is made a message.
That is several times quicker, and keeps lone surrogates, which protobuf refuses.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from typing import IO, Any

from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans
from opentelemetry.proto.trace.v1.trace_pb2 import Span as SpanMessage

from freshspan.otlp.attributes import INT64
from freshspan.otlp.json_messages import (
    Converter,
    FormatError,
    Json,
    described,
    dumps,
    field_error,
    from_json,
    read_bool,
    read_bytes,
    read_integer,
    read_text,
    to_json,
    write_bytes,
    write_double,
)
from freshspan.otlp.spans import envelope_of, message_of, origin_of, original_of, view
from freshspan.spans import Event, Origin, Span

#: The second name of each is protobuf's own. A third is Tempo's, or from before OTLP 0.15.
RESOURCES = ("resourceSpans", "resource_spans", "batches")
SCOPES = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans", "instrumentation_library_spans")
_SCOPE = ("scope", "instrumentationLibrary", "instrumentation_library")
_SCHEMA = ("schemaUrl", "schema_url")

#: A line is closed once it is this long. Up to there, spans share one copy of their resource.
_LINE_CHARACTERS = 1 << 16
#: What follows the last span of a request: the ends of its spans, its scope and its resource.
_CLOSING = "]}]}]}"
#: How much of an attribute's name a message quotes.
_KEY_SHOWN = 80


# Reading


def decode_request(request: Mapping[str, Any]) -> Iterator[Span]:
    """The spans of one `TracesData` or `ExportTraceServiceRequest`. Its outer arrays may be iterators."""
    for group in _list(request, RESOURCES):
        resource = {"resource": group.get("resource"), "schemaUrl": _member(group, _SCHEMA)}
        for scoped in _list(group, SCOPES):
            scope = {"scope": _member(scoped, _SCOPE), "schemaUrl": _member(scoped, _SCHEMA)}
            origin = _origin(dumps({"resource": resource, "scope": scope}))
            for span in _list(scoped, ("spans",)):
                yield decode_span(span, origin)


def _list(document: Mapping[str, Any], names: Sequence[str]) -> Iterable[Any]:
    items = _member(document, names) or ()
    if isinstance(items, Mapping | str | int | float):
        raise FormatError(f"the field {names[0]!r} is {described(items, may_be_content=True)}, not a list")
    return items


def _member(document: Mapping[str, Any], names: Sequence[str]) -> Any:
    """The first that is not empty, else the one with today's name."""
    for name in names:
        if value := document.get(name):
            return value
    return document.get(names[0])


@lru_cache(1024)
def _origin(text: str) -> Origin:
    parts = json.loads(text)
    return origin_of(from_json(parts["resource"], ResourceSpans), from_json(parts["scope"], ScopeSpans))


def decode_span(document: Mapping[str, Any], origin: Origin) -> Span:
    message = from_json(document, SpanMessage, skip=("attributes", "events"))
    span = view(message, origin)
    if not (message.trace_id and message.span_id):
        raise FormatError(f"the field {'spanId' if message.trace_id else 'traceId'!r} is missing")
    pairs, events = document.get("attributes") or (), document.get("events") or ()
    span.name = read_text(document.get("name"))
    span.attributes = decode_attributes(pairs)
    span.events = tuple(map(_event, events))
    if len(span.attributes) < len(pairs) or any(map(_has_lost_keys, span.events, events)):
        # Only a message can hold a key twice.
        return view(from_json(document, SpanMessage), origin)
    return span


def _event(document: Mapping[str, Any]) -> Event:
    rest = from_json(document, SpanMessage.Event, ("name", "attributes"))
    name, attributes = read_text(document.get("name")), decode_attributes(document.get("attributes") or ())
    return Event(name, attributes, rest.time_unix_nano, rest.dropped_attributes_count)


def _has_lost_keys(event: Event, document: Mapping[str, Any]) -> bool:
    return len(event.attributes) < len(document.get("attributes") or ())


def decode_attributes(pairs: Iterable[Json]) -> dict[str, Any]:
    """OTLP's list of keys and values."""
    if isinstance(pairs, Mapping | str):
        raise FormatError("the field 'attributes' is not a list of keys and values, as it is in OTLP")
    attributes = {}
    for pair in pairs:
        key = read_text(pair.get("key"))
        try:
            attributes[key] = _value(pair.get("value"))
        except FormatError as error:
            raise FormatError(f"in the attribute {key[:_KEY_SHOWN]!r}, {error}") from None
    return attributes


def _members(pairs: Iterable[Json]) -> dict[str, Any]:
    """As `decode_attributes`, inside a value. These keys may be content, so no message names them."""
    return {read_text(pair.get("key")): _value(pair.get("value")) for pair in pairs}


def _value(value: Json | None) -> Any:
    if not isinstance(value, dict) and value is not None:
        raise FormatError('the value is not an object such as {"stringValue": ...}')
    for kind, inner in value.items() if value else ():
        if kind == "stringValue" and type(inner) is str:
            return inner
        if inner is not None and kind in _VALUE_READERS:
            try:
                return _VALUE_READERS[kind](inner)
            except (AttributeError, OverflowError, TypeError, ValueError) as error:
                raise field_error(kind, inner, error, may_be_content=True) from None
    return None


_READERS_BY_TYPE: dict[str, Converter] = {
    "string": read_text,
    "bool": read_bool,
    "int": read_integer,
    "double": float,
    "bytes": read_bytes,
    "array": lambda array: tuple(map(_value, array.get("values") or ())),
    "kvlist": lambda members: _members(members.get("values") or ()),
}
_VALUE_READERS = {name + end: read for name, read in _READERS_BY_TYPE.items() for end in ("Value", "_value")}
VALUE_MEMBERS = frozenset(_VALUE_READERS)


# Writing


def write_lines(spans: Iterable[Span], stream: IO[str]) -> None:
    """Write OTLP JSON lines, in the order given. Reading them back gives the same spans."""
    for _, run in groupby(spans, lambda span: span.origin.original):
        line, size = [], 0
        for span in run:
            line.append(dumps(encode_span(span)))
            size += len(line[-1])
            if size >= _LINE_CHARACTERS:
                stream.write(_line(span.origin, line))
                line, size = [], 0
        if line:
            stream.write(_line(span.origin, line))


def _line(origin: Origin, encoded_spans: list[str]) -> str:
    return _opening(origin) + ",".join(encoded_spans) + _CLOSING + "\n"


@lru_cache(64)
def _opening(origin: Origin) -> str:
    """A request's JSON up to its first span."""
    group = to_json(envelope_of(origin))
    scoped = group.pop("scopeSpans")[0] | {"spans": []}
    return dumps({"resourceSpans": [group | {"scopeSpans": [scoped]}]}).removesuffix(_CLOSING)


def encode_span(span: Span) -> Json:
    original = original_of(span)
    if original.attributes or original.events:
        return to_json(message_of(span))
    events = [
        _present(
            timeUnixNano=event.timestamp and str(event.timestamp),
            name=event.name,
            attributes=_pairs(event.attributes),
            droppedAttributesCount=event.dropped_attributes,
        )
        for event in span.events
    ]
    content = _present(name=span.name, attributes=_pairs(span.attributes), events=events)
    return to_json(original.message) | content


def _present(**members: Any) -> Json:
    return {name: value for name, value in members.items() if value}


def _pairs(attributes: Mapping[str, Any]) -> list[Json]:
    return [
        {"key": str(key), "value": {"stringValue": value} if type(value) is str else encode_value(value)}
        for key, value in attributes.items()
    ]


def encode_value(value: Any) -> Json:
    if isinstance(value, str):
        return {"stringValue": str.__str__(value)}
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int):
        return {"intValue" if int(value) in INT64 else "stringValue": str(int(value))}
    if isinstance(value, float):
        return {"doubleValue": write_double(value)}
    if isinstance(value, bytes):
        return {"bytesValue": write_bytes(value)}
    if isinstance(value, Mapping):
        return {"kvlistValue": {"values": _pairs(value)}}
    if isinstance(value, Sequence):
        return {"arrayValue": {"values": list(map(encode_value, value))}}
    return {}
