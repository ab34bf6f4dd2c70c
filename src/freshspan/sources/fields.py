"""Build a stored span from a format that is not OTLP."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta, timezone
from typing import Any

import msgspec
from opentelemetry.proto.trace.v1 import trace_pb2 as proto

from freshspan.otlp import spans as otlp
from freshspan.otlp.attributes import well_formed, write_attributes
from freshspan.otlp.json_messages import FormatError, parse_id, read_text
from freshspan.spans import Event, Origin, Span

EPOCH = datetime.fromtimestamp(0, timezone.utc)

_KINDS = {name.removeprefix("SPAN_KIND_"): number for name, number in proto.Span.SpanKind.items()}
_CODES = {name.removeprefix("STATUS_CODE_"): number for name, number in proto.Status.StatusCode.items()}
#: In nanoseconds, a time in 1973. A thousand times as much is beyond the year 5000.
_EARLIEST = 10**17


def span(
    name: object,
    trace_id: str,
    span_id: str,
    parent_id: str | None,
    attributes: Mapping[str, Any],
    events: Sequence[Event],
    origin: Origin,
    *,
    kind: str = "",
    **others: Any,
) -> Span:
    """Ids are numbers or hexadecimal text, and `others` are fields of OTLP's message."""
    message = proto.Span(
        name=well_formed(read_text(name)),
        trace_id=_id(trace_id, otlp.TRACE_ID_BYTES),
        span_id=_id(span_id, otlp.SPAN_ID_BYTES),
        parent_span_id=_id(parent_id, otlp.SPAN_ID_BYTES) if parent_id else b"",
        kind=_KINDS.get(kind.upper(), proto.Span.SPAN_KIND_INTERNAL),
        **others,
    )
    return otlp.view(message, origin).with_content(attributes, events)


def link(trace_id: str, span_id: str, attributes: Mapping[str, Any] | None = None) -> proto.Span.Link:
    ids = {"trace_id": _id(trace_id, otlp.TRACE_ID_BYTES), "span_id": _id(span_id, otlp.SPAN_ID_BYTES)}
    message = proto.Span.Link(**ids)  # type: ignore[arg-type]
    write_attributes(message.attributes, attributes or {})
    return message


def _id(value: str | int, size: int) -> bytes:
    return (value if isinstance(value, int) else parse_id(value, size)).to_bytes(size, "big")


def status(code: str | None, message: object) -> proto.Status | None:
    """`code` is UNSET, OK or ERROR."""
    if (number := _CODES.get(code or "UNSET")) is None:
        raise FormatError("a span has an unknown status code")
    return proto.Status(code=number, message=well_formed(read_text(message))) if number or message else None


def origin(
    resource: Mapping[str, Any], scope_name: str = "", scope_version: str = "", schema: str = ""
) -> Origin:
    """One object for all that are equal, whatever the order of their attributes."""
    message = otlp.resource_message(dict(sorted(resource.items())), schema)
    return otlp.origin_of(message, otlp.scope_message(scope_name, scope_version))


NO_ORIGIN = origin({})


def events(documents: Iterable[Mapping[str, Any]] | None) -> list[Event]:
    return [
        Event(read_text(each["name"]), frozen(each.get("attributes") or {}), nanoseconds(each["timestamp"]))
        for each in documents or ()
    ]


def nanoseconds(time: str | float | datetime | None) -> int:
    """Since the epoch. A time with no zone is in UTC, and a number in whichever unit puts it near today."""
    if not time:
        return 0
    if isinstance(time, int | float):
        unit = next((unit for unit in (1, 10**3, 10**6) if time * unit >= _EARLIEST), 10**9)
        return int(time * unit)
    moment = time if isinstance(time, datetime) else msgspec.convert(time, datetime)
    since = moment.replace(tzinfo=moment.tzinfo or timezone.utc) - EPOCH
    return int(since // timedelta(microseconds=1)) * 1000


def frozen(value: Any) -> Any:
    """Parsed JSON as the SDK holds it: with tuples for arrays."""
    if type(value) is str:
        return value
    if isinstance(value, list | tuple):
        return tuple(map(frozen, value))
    if isinstance(value, Mapping):
        return {key: frozen(inner) for key, inner in value.items()}
    return value
