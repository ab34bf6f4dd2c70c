"""One span in one JSON object, as console exporters and people's own exporters write it.

They all have the same fields under slightly different names. Case and underscores in a name do not count,
so `traceid` below stands for `trace_id`, `traceId` and `TraceID`.
"""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import msgspec
from openinference.semconv.trace import SpanAttributes
from opentelemetry.proto.trace.v1 import trace_pb2 as proto

from freshspan.conventions.kinds import KINDS
from freshspan.otlp import json_spans
from freshspan.otlp.json_messages import FormatError, read_integer, read_text, wrong_value
from freshspan.sources import fields
from freshspan.spans import Event, Origin, Span

_NAME = ("name", "spanname")
_CONTEXT = ("context", "spancontext")
_SPAN_ID = ("spanid", "id")
_PARENT = ("parentspanid", "parentid", "parentspancontext", "parent")
_KIND = ("kind", "spankind")
_ATTRIBUTES = ("attributes", "spanattributes")
_RESOURCE = ("resource", "resourceattributes")
_SCOPE = ("scope", "instrumentationscope", "instrumentationlibrary")
_CHILDREN = ("childspans", "children")
_TIME_UNITS = ("", "unixnano", "ns", "nanos", "us", "ms", "millis", "iso")
_START = (*(f"starttime{unit}" for unit in _TIME_UNITS), "startns", "startedat", "start", "timestamp")
_END = (*(f"endtime{unit}" for unit in _TIME_UNITS), "endns", "endedat", "end")
_EVENT_TIME = ("timestamp", "timeunixnano", "time", "timestampns")
#: The names of a duration that say its unit, and that unit in nanoseconds.
_DURATIONS = {
    "durationns": 1,
    "durationnano": 1,
    "durationnanos": 1,
    "durationus": 10**3,
    "durationms": 10**6,
}

#: Python's SDK writes the trace state as a `repr`: `['{key=vendor, value=1}']`.
_STATE_MEMBER = re.compile(r"\{key=([^,]+), value=([^,]*)\}")
#: In the order of their numbers in OTLP. JavaScript's SDK has no unspecified kind, and so counts one less.
_OTLP_KINDS = ("UNSPECIFIED", "INTERNAL", "SERVER", "CLIENT", "PRODUCER", "CONSUMER")
_CODES = ("UNSET", "OK", "ERROR")
#: What people's own exporters write in place of those.
_OTHER_CODES = {"SUCCESS": "OK", "FAILED": "ERROR", "FAILURE": "ERROR"}


class _Members:
    """The members of a JSON object, by their plain names."""

    def __init__(self, document: Mapping[str, Any]) -> None:
        self._document = document
        self._keys = _keys_by_plain_name(tuple(document))

    def key(self, *names: str) -> str | None:
        """How the object spells the first of these names that has a value."""
        for name in names:
            key = self._keys.get(name)
            if key is not None and self._document[key] is not None:
                return key
        return None

    def get(self, *names: str) -> Any:
        key = self.key(*names)
        return None if key is None else self._document[key]

    def inner(self, *names: str) -> "_Members":
        """The object under one of these names, or else this one."""
        value = self.get(*names)
        return _Members(value) if isinstance(value, Mapping) else self


@lru_cache(256)
def _keys_by_plain_name(keys: tuple[str, ...]) -> dict[str, str]:
    return {key.replace("_", "").lower(): key for key in keys}


def is_span(document: Mapping[str, Any]) -> bool:
    span = _Members(document)
    context = span.inner(*_CONTEXT)
    if context.key("spanid"):
        return True
    # A trace, too, may have an `id` and a `traceId`.
    return bool(context.key("id") and context.key("traceid") and span.key(*_ATTRIBUTES))


def decode_tree(document: Mapping[str, Any]) -> Iterator[Span]:
    """The span, and any that are nested in it."""
    yield decode_span(document)
    for child in _Members(document).get(*_CHILDREN) or ():
        # Some list only the ids of their children.
        if isinstance(child, Mapping):
            yield from decode_tree(child)


def decode_span(document: Mapping[str, Any]) -> Span:
    span = _Members(document)
    context = span.inner(*_CONTEXT)
    start = _start(span)
    attributes = _attributes(span, *_ATTRIBUTES)
    kind = _kind(span)
    if kind in KINDS[SpanAttributes.OPENINFERENCE_SPAN_KIND]:
        # Like Phoenix, the dump has moved this attribute into a field.
        attributes.setdefault(SpanAttributes.OPENINFERENCE_SPAN_KIND, kind)
    return fields.span(
        span.get(*_NAME),
        _required(context, "trace_id", "traceid"),
        _required(context, "span_id", *_SPAN_ID),
        _parent_id(span),
        attributes,
        [_event(_Members(event)) for event in span.get("events") or ()],
        _origin(span),
        kind=kind,
        trace_state=_trace_state(context.get("tracestate")),
        start_time_unix_nano=start,
        end_time_unix_nano=_end(span, start),
        status=_status(span),
        links=[_link(_Members(link)) for link in span.get("links") or ()],
        dropped_attributes_count=read_integer(span.get("droppedattributescount", "droppedattributes")),
        dropped_events_count=read_integer(span.get("droppedeventscount", "droppedevents")),
    )


def _required(members: _Members, usual_name: str, *names: str) -> Any:
    value = members.get(*names)
    if value is None or value == "":
        raise FormatError(f"the field {usual_name!r} is missing")
    return value


def _parent_id(span: _Members) -> Any:
    parent = span.get(*_PARENT)
    if isinstance(parent, Mapping):
        return _Members(parent).get("spanid")
    return None if parent in ("None", "null") else parent


def _link(link: _Members) -> proto.Span.Link:
    context = link.inner(*_CONTEXT)
    trace_id = _required(context, "trace_id", "traceid")
    span_id = _required(context, "span_id", "spanid")
    return fields.link(trace_id, span_id, _attributes(link, "attributes"))


def _event(event: _Members) -> Event:
    return Event(read_text(event.get("name")), _attributes(event, "attributes"), _time(event, *_EVENT_TIME))


def _trace_state(state: object) -> str:
    if not isinstance(state, str):
        return ""
    if state.startswith("["):
        return ",".join(f"{key}={value}" for key, value in _STATE_MEMBER.findall(state))
    return state if "=" in state else ""


# Attributes


def _attributes(owner: _Members, *names: str) -> dict[str, Any]:
    value = owner.get(*names)
    if not value:
        return {}
    if isinstance(value, str):
        # A database or a table keeps them as JSON text.
        try:
            value = msgspec.json.decode(value)
        except msgspec.DecodeError:
            raise FormatError(f"the field {owner.key(*names)!r} is text, but not JSON") from None
    if isinstance(value, Mapping):
        if all(map(_is_otlp_value, value.values())):
            return json_spans.decode_attributes({"key": key, "value": inner} for key, inner in value.items())
        return {key: fields.frozen(inner) for key, inner in value.items()}
    if not isinstance(value, list) or not all(isinstance(pair, Mapping) for pair in value):
        raise FormatError(f"the field {owner.key(*names)!r} is not an object, or a list of keys and values")
    if "Key" in value[0]:  # Go's SDK
        return {pair["Key"]: fields.frozen(pair["Value"]["Value"]) for pair in value}
    if all(isinstance(pair.get("value"), Mapping | None) for pair in value):
        return json_spans.decode_attributes(value)
    return {pair["key"]: fields.frozen(pair.get("value")) for pair in value}


def _is_otlp_value(value: Any) -> bool:
    """Such as `{"stringValue": "text"}`."""
    return isinstance(value, dict) and len(value) == 1 and value.keys() <= json_spans.VALUE_MEMBERS


def _origin(span: _Members) -> Origin:
    resource = span.inner("resource")
    if resource is not span and resource.key("attributes"):
        attributes = _attributes(resource, "attributes")
    else:
        attributes = _attributes(span, *_RESOURCE)
    if service := span.get("servicename"):
        attributes.setdefault("service.name", service)
    scope = span.inner(*_SCOPE)
    if scope is span:
        name, version = span.get("scopename"), span.get("scopeversion")
    else:
        name, version = scope.get("name"), scope.get("version")
    return fields.origin(
        attributes, read_text(name), read_text(version), read_text(resource.get("schemaurl"))
    )


# Kind and status


def _kind(span: _Members) -> str:
    kind = span.get(*_KIND)
    if not isinstance(kind, int):
        return _plain(kind, "SPAN_KIND_")
    number = kind + 1 if _is_from_javascript(span) else kind
    if number not in range(len(_OTLP_KINDS)):
        raise wrong_value(span.key(*_KIND), kind, "a span kind")
    return _OTLP_KINDS[number]


def _is_from_javascript(span: _Members) -> bool:
    """Its spans have times as pairs, and its console exporter calls a span's id just `id`."""
    return isinstance(span.get("starttime"), list) or bool(span.key("id") and span.key("timestamp"))


def _status(span: _Members) -> proto.Status | None:
    status = span.inner("status")
    if status is span:
        names, message = ("statuscode", "status"), span.get("statusmessage", "statusdescription")
    else:
        names, message = ("statuscode", "code"), status.get("description", "message")
    code = status.get(*names)
    name = _plain(code, "STATUS_CODE_") or "UNSET"
    if name in ("0", "1", "2"):
        name = _CODES[int(name)]
    name = _OTHER_CODES.get(name, name)
    if name not in _CODES:
        raise wrong_value(status.key(*names), code, "UNSET, OK or ERROR")
    return fields.status(name, message)


def _plain(member: object, prefix: str) -> str:
    """`CLIENT`, from any of `SpanKind.CLIENT`, `SPAN_KIND_CLIENT` and `Client`."""
    return str(member or "").rpartition(".")[2].upper().removeprefix(prefix)


# Times


def _start(span: _Members) -> int:
    _required(span, "start_time", *_START)
    return _time(span, *_START)


def _end(span: _Members, start: int) -> int:
    """A span that had not ended when it was saved gets no length."""
    if span.key(*_END):
        return _time(span, *_END)
    for name, unit in _DURATIONS.items():
        if key := span.key(name):
            return start + fields.length(span.get(name), unit, key)
    if key := span.key("duration"):
        return start + fields.length(span.get("duration"), _unit_of_duration(span), key)
    return start


def _unit_of_duration(span: _Members) -> int | None:
    """In nanoseconds. None if nothing tells it."""
    if span.key("spanattributes"):
        return 1  # The span came from ClickHouse.
    start = span.get(*_START)
    return fields.unit_of(start) if isinstance(start, int | float) else None


def _time(owner: _Members, *names: str) -> int:
    time = owner.get(*names)
    if (owner.key(*names) or "").lower().endswith("nano") and str(time).isdecimal():
        return int(time)
    return fields.nanoseconds(time, owner.key(*names))
