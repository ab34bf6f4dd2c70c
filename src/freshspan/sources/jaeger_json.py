"""Spans as Jaeger's APIs and downloads give them, with what Jaeger and Zipkin did to them undone."""

import base64
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanKind, Status, StatusCode

from freshspan.layout.lists import in_event, structured
from freshspan.sdk import private
from freshspan.sources import fields, otlp_json, shapes
from freshspan.sources.errors import FormatError
from freshspan.sources.selection import distinct

Json = Mapping[str, Any]

_FORMAT = "internal.span.format"
_JAEGER_OWN = (_FORMAT, "@jaeger@")
#: Zipkin has no resource, so its exporter adds the resource to each span's tags.
_OF_RESOURCE = ("service.", "telemetry.", "openinference.project.name")
#: Zipkin makes every value a string. By their conventions, these are numbers, booleans or arrays.
_NOT_TEXT = re.compile(
    r"freshspan\.(call|omitted|missing)|(llm\.(token_count|cost|usage)|gen_ai\.usage)\..+"
    r"|gen_ai\.request\.(temperature|top_[pk]|max_tokens|seed|stream|stop_sequences|choice\.count|\w+_penalty)"
    r"|gen_ai\.response\.finish_reasons|tag\.tags|server\.port|.+\.(document\.score)"
)
_scope = lru_cache(1024)(InstrumentationScope)


def is_trace(document: Json) -> bool:
    return "spans" in document and "traceID" in document


def decode_trace(trace: Json) -> Iterator[ReadableSpan]:
    """One trace of the UI's API or download. A span that was sent twice comes once."""
    processes = trace.get("processes") or {}
    return distinct(
        _span(span, span.get("process") or processes[span["processID"]]) for span in trace["spans"]
    )


def decode_v3(reply: Json) -> Iterator[ReadableSpan]:
    """A reply of the v3 API, which is OTLP in an envelope."""
    for span in distinct(otlp_json.decode_request(reply["result"])):
        yield _as_sent(span)


def _span(span: Json, process: Json) -> ReadableSpan:
    tags, trace_id = _values(span.get("tags")), span["traceID"]
    references = [
        (each["refType"], fields.context(each["traceID"], each["spanID"]))
        for each in span.get("references") or ()
    ]
    context = fields.context(trace_id, span["spanID"], state=tags.pop("w3c.tracestate", None))
    parents = (other for how, other in references if how == "CHILD_OF" and other.trace_id == context.trace_id)
    parent = next(parents, None)
    links = [Link(other) for _, other in references if other is not parent]
    events = [_event(log) for log in span.get("logs") or ()]

    # Each of these takes its tags out, and the rest are the attributes.
    resource, scope, status = _resource(process, tags), _scope_of(tags), _status(tags)
    kind = SpanKind.__members__.get(str(tags.pop("span.kind", "")).upper(), SpanKind.INTERNAL)
    dropped = {
        part: int(tags.pop(f"otel.dropped_{part}_count", 0)) for part in ("attributes", "events", "links")
    }
    stored = ReadableSpan(
        fields.text(span["operationName"]),
        context,
        parent,
        resource,
        private.with_dropped_attributes(tags, dropped["attributes"]),
        private.with_dropped_items(events, dropped["events"]),
        private.with_dropped_items(links, dropped["links"]),
        kind,
        status=status,
        start_time=int(span["startTime"]) * 1000,
        end_time=(int(span["startTime"]) + int(span["duration"])) * 1000,
        instrumentation_scope=scope,
    )
    return _as_sent(stored)


def _values(tags: Iterable[Json] | None) -> dict[str, Any]:
    return {fields.text(tag["key"]): _value(tag.get("type"), tag["value"]) for tag in tags or ()}


def _value(kind: str | None, value: Any) -> Any:
    if kind == "int64":
        return int(value)  # Beyond 53 bits it is a string.
    if kind == "float64":
        return float(value)
    if kind == "binary":
        return base64.b64decode(value or "")
    if not isinstance(value, str | int | float):
        raise FormatError("a tag's value is not of one of Jaeger's types")
    return value


def _resource(process: Json, tags: dict[str, Any]) -> Resource:
    attributes = {"service.name": process["serviceName"], **_values(process.get("tags"))}
    if tags.get(_FORMAT) == "zipkin":
        attributes |= {key: tags.pop(key) for key in list(tags) if key.startswith(_OF_RESOURCE)}
    return fields.plain_resource(attributes)


def _scope_of(tags: dict[str, Any]) -> InstrumentationScope:
    name, version = (
        str(tags.pop(f"otel.scope.{part}", tags.pop(f"otel.library.{part}", "")))
        for part in ("name", "version")
    )
    return _scope(name, version)


def _status(tags: dict[str, Any]) -> Status:
    code = StatusCode.__members__.get(str(tags.pop("otel.status_code", "")), StatusCode.UNSET)
    if code is not StatusCode.ERROR and tags.get("error") is not True:
        return Status(code)
    tags.pop("error", None)
    zipkin_message = tags.pop("error.message", None) if tags.get(_FORMAT) == "zipkin" else None
    return fields.status(StatusCode.ERROR, tags.pop("otel.status_description", zipkin_message))


def _event(log: Json) -> Event:
    attributes = _values(log.get("fields"))
    name = str(attributes.pop("event", ""))
    if not attributes and name.startswith("{"):
        # Zipkin's exporter writes an event as the text {"NAME": {ATTRIBUTES}}.
        with suppress(ValueError, TypeError):
            [(inner_name, inner)] = json.loads(name).items()
            name, attributes = inner_name, fields.frozen(dict(inner))
    return Event(name, attributes, int(log["timestamp"]) * 1000)


def _as_sent(span: ReadableSpan) -> ReadableSpan:
    """Jaeger's own model has no sequences or mappings, and holds them as JSON text."""
    attributes = {k: v for k, v in private.attributes_of(span).items() if not k.startswith(_JAEGER_OWN)}
    lists, events = shapes.bounded_lists(attributes), list(span.events)
    shapes.parse_again(
        attributes, [*shapes.structured_attributes(lists), *filter(_NOT_TEXT.fullmatch, attributes)]
    )
    in_events = [entry for entry in lists if entry.codec == in_event.PREFIX + structured.CODEC]
    for at, event in enumerate(events):
        if names := [entry.attribute for entry in in_events if entry.path == (event.name,)]:
            shapes.parse_again(values := dict(event.attributes or {}), names)
            events[at] = Event(event.name, values, event.timestamp)
    return private.copy_with(span, shapes.in_order(attributes), events)
