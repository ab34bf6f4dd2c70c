"""Spans as Jaeger's APIs and downloads give them, with what Jaeger and Zipkin did to them undone."""

import base64
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

from freshspan.layout.attributes import LAYOUT, UNORDERED
from freshspan.otlp import json_spans
from freshspan.otlp.json_messages import FormatError, read_text
from freshspan.sources import fields, shapes
from freshspan.sources.selection import distinct
from freshspan.spans import Event, Origin, Span

Json = Mapping[str, Any]

_FORMAT = "internal.span.format"
_JAEGER_OWN = (_FORMAT, "@jaeger@")
#: Zipkin has no resource, so its exporter adds the resource to each span's tags.
_OF_RESOURCE = ("service.", "telemetry.", "openinference.project.name")


def decode_trace(trace: Json) -> Iterator[Span]:
    """One trace of the UI's API or download. A span that was sent twice comes once."""
    processes = trace.get("processes") or {}
    return distinct(
        decode_span(span, span.get("process") or processes[span["processID"]]) for span in trace["spans"]
    )


def decode_v3(reply: Json) -> Iterator[Span]:
    """A reply of the v3 API, which is OTLP in an envelope."""
    return map(_as_sent, distinct(json_spans.decode_request(reply["result"])))


def decode_span(span: Json, process: Json) -> Span:
    tags, trace_id = _values(span.get("tags")), span["traceID"]
    references = list(span.get("references") or ())
    parents = (
        r for r in references if r["refType"] == "CHILD_OF" and int(r["traceID"], 16) == int(trace_id, 16)
    )
    parent = next(parents, None)
    start = int(span["startTime"]) * 1000
    # Each of these takes its tags out, and the rest are the attributes.
    origin, status = _origin(process, tags), _status(tags)
    others: dict[str, Any] = {
        "kind": str(tags.pop("span.kind", "")),
        "trace_state": tags.pop("w3c.tracestate", ""),
        **{
            f"dropped_{part}_count": int(tags.pop(f"otel.dropped_{part}_count", 0))
            for part in ("attributes", "events", "links")
        },
    }
    stored = fields.span(
        span["operationName"],
        trace_id,
        span["spanID"],
        parent and parent["spanID"],
        tags,
        [_event(log) for log in span.get("logs") or ()],
        origin,
        start_time_unix_nano=start,
        end_time_unix_nano=start + max(int(span["duration"]), 0) * 1000,
        status=fields.status(*status),
        links=[fields.link(each["traceID"], each["spanID"]) for each in references if each is not parent],
        **others,
    )
    return _as_sent(stored)


def _values(tags: Iterable[Json] | None) -> dict[str, Any]:
    return {read_text(tag["key"]): _value(tag.get("type"), tag["value"]) for tag in tags or ()}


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


def _origin(process: Json, tags: dict[str, Any]) -> Origin:
    resource = {"service.name": process["serviceName"], **_values(process.get("tags"))}
    if tags.get(_FORMAT) == "zipkin":
        resource |= {key: tags.pop(key) for key in list(tags) if key.startswith(_OF_RESOURCE)}
    name, version = (
        str(tags.pop(f"otel.scope.{part}", tags.pop(f"otel.library.{part}", "")))
        for part in ("name", "version")
    )
    return fields.origin(resource, name, version)


def _status(tags: dict[str, Any]) -> tuple[str, object]:
    """The code and the message."""
    code = tags.pop("otel.status_code", None)
    if code != "ERROR" and tags.get("error") is not True:
        return "OK" if code == "OK" else "UNSET", tags.pop("otel.status_description", None)
    tags.pop("error", None)
    zipkin_message = tags.pop("error.message", None) if tags.get(_FORMAT) == "zipkin" else None
    return "ERROR", tags.pop("otel.status_description", zipkin_message)


def _event(log: Json) -> Event:
    attributes = _values(log.get("fields"))
    name = str(attributes.pop("event", ""))
    if not attributes and name.startswith("{"):
        # Zipkin's exporter writes an event as the text {"NAME": {ATTRIBUTES}}.
        with suppress(ValueError, TypeError):
            [(inner_name, inner)] = json.loads(name).items()
            name, attributes = inner_name, fields.frozen(dict(inner))
    return Event(name, attributes, int(log["timestamp"]) * 1000)


def _as_sent(span: Span) -> Span:
    """Jaeger's own model has no sequences or mappings, and holds them as JSON text."""
    attributes = {k: v for k, v in span.attributes.items() if not k.startswith(_JAEGER_OWN)}
    layout, events = shapes.sent_layout(attributes), list(span.events)
    # Unless it is asked for raw traces, Jaeger 2 sorts events by name, in its store in memory for good.
    # Restoring undoes that if the layout has their order. Otherwise only their times can tell it.
    if not layout.event_order and _may_be_sorted_by_name(events):
        events.sort(key=lambda event: event.timestamp)
        # It sorts the attributes too, which freshspan never sends in that order.
        if _has_tie(events) and LAYOUT in attributes and list(attributes) == sorted(attributes):
            attributes[UNORDERED] = True
    return shapes.with_types_again(span.with_content(shapes.in_order(attributes), events), layout)


def _may_be_sorted_by_name(events: Sequence[Event]) -> bool:
    names = [event.name for event in events]
    return len(set(names)) > 1 and names == sorted(names)


def _has_tie(events: Sequence[Event]) -> bool:
    return any(a.timestamp == b.timestamp and a.name != b.name for a, b in pairwise(events))
