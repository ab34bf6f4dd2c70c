"""Build a stored span from a format that is not OTLP."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from functools import lru_cache
from typing import Any

import msgspec
from opentelemetry.proto.trace.v1 import trace_pb2 as proto

from freshspan.otlp import spans as otlp
from freshspan.otlp.attributes import well_formed, write_attributes
from freshspan.otlp.json_messages import FormatError, described, parse_id, read_text, wrong_value
from freshspan.spans import Event, Origin, Span

EPOCH = datetime.fromtimestamp(0, timezone.utc)

_KINDS = {name.removeprefix("SPAN_KIND_"): number for name, number in proto.Span.SpanKind.items()}
_CODES = {name.removeprefix("STATUS_CODE_"): number for name, number in proto.Status.StatusCode.items()}
#: In nanoseconds, a time in 1973. A thousand times as much is beyond the year 5000.
_EARLIEST = 10**17
_SECOND = 10**9
_NUMBER = re.compile(r"[0-9]{1,20}(\.[0-9]+)?([eE]\+?[0-9]{1,2})?")
_FRACTION = re.compile(r"\.([0-9]+)")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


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
    # Go's SDK gives a span with no parent an id of zeros.
    parent = _id(parent_id or 0, otlp.SPAN_ID_BYTES, "parent's id")
    message = proto.Span(
        name=well_formed(read_text(name)),
        trace_id=_id(trace_id, otlp.TRACE_ID_BYTES, "trace id"),
        span_id=_id(span_id, otlp.SPAN_ID_BYTES, "span id"),
        parent_span_id=parent if any(parent) else b"",
        kind=_KINDS.get(kind.upper(), proto.Span.SPAN_KIND_INTERNAL),
        **others,
    )
    return otlp.view(message, origin).with_content(attributes, events)


def link(trace_id: str, span_id: str, attributes: Mapping[str, Any] | None = None) -> proto.Span.Link:
    message = proto.Span.Link(
        trace_id=_id(trace_id, otlp.TRACE_ID_BYTES, "link's trace id"),
        span_id=_id(span_id, otlp.SPAN_ID_BYTES, "link's span id"),
    )
    write_attributes(message.attributes, attributes or {})
    return message


def _id(value: str | int, size: int, what: str) -> bytes:
    try:
        if isinstance(value, int):
            return value.to_bytes(size, "big")
        digits = value.replace("-", "") if _UUID.fullmatch(value) else value
        return parse_id(digits, size).to_bytes(size, "big")
    except (OverflowError, TypeError, ValueError):
        raise FormatError(f"the {what} is {described(value)}, not {2 * size} hex digits") from None


def status(code: str | None, message: object) -> proto.Status | None:
    """`code` is UNSET, OK or ERROR."""
    if (number := _CODES.get(code or "UNSET")) is None:
        raise wrong_value("status_code", code, "UNSET, OK or ERROR")
    return proto.Status(code=number, message=well_formed(read_text(message))) if number or message else None


def origin(
    resource: Mapping[str, Any], scope_name: str = "", scope_version: str = "", schema: str = ""
) -> Origin:
    """One object for all that are equal, whatever the order of their attributes."""
    pairs: Any = tuple((key, type(value), value) for key, value in sorted(resource.items()))
    is_hashable = all(isinstance(value, str | int | float) for value in resource.values())
    make = _remembered_origin if is_hashable else _origin
    return make(pairs, scope_name, scope_version, schema)


def _origin(
    pairs: Iterable[tuple[str, type, Any]], scope_name: str, scope_version: str, schema: str
) -> Origin:
    """Each value comes with its type, since 1, 1.0 and True would be one key in a cache."""
    message = otlp.resource_message({key: value for key, _, value in pairs}, schema)
    return otlp.origin_of(message, otlp.scope_message(scope_name, scope_version))


_remembered_origin = lru_cache(256)(_origin)
NO_ORIGIN = origin({})


def events(documents: Iterable[Mapping[str, Any]] | None) -> list[Event]:
    return [
        Event(read_text(each["name"]), frozen(each.get("attributes") or {}), nanoseconds(each["timestamp"]))
        for each in documents or ()
    ]


def nanoseconds(time: Any, field: str | None = "time") -> int:
    """Since the epoch. A time with no zone is in UTC, and a number in whichever unit puts it near today."""
    if not time:
        return 0
    try:
        if isinstance(time, list):
            return _from_pair(time)
        if isinstance(time, str) and _NUMBER.fullmatch(time):
            time = Decimal(time)
        if isinstance(time, int | float | Decimal):
            return int(time * unit_of(time))
        return _from_datetime(time) if isinstance(time, datetime) else _from_text(time)
    except (OverflowError, TypeError, ValueError):
        raise wrong_value(field, time, "a time such as 2026-03-01T09:30:00Z, or a Unix time") from None


def unit_of(time: float | Decimal) -> int:
    """How many nanoseconds one step of this Unix time is."""
    return next((unit for unit in (1, 10**3, 10**6) if time * unit >= _EARLIEST), _SECOND)


def length(duration: Any, unit: int | None, field: str) -> int:
    """A duration in nanoseconds. `unit` is that of a plain number, if it is known."""
    if isinstance(duration, list):
        return _from_pair(duration)
    if isinstance(duration, str) and duration.startswith("P"):  # ISO 8601, such as PT1.5S
        return _from_timedelta(msgspec.convert(duration, timedelta))
    is_number = isinstance(duration, int | float) and math.isfinite(duration)
    if not is_number and not _NUMBER.fullmatch(str(duration)):
        raise wrong_value(field, duration, "a duration")
    if unit is None:
        raise FormatError(f"the field {field!r} has no unit; name it duration_ms or duration_ns")
    return max(int(Decimal(str(duration)) * unit), 0)


def _from_pair(pair: list[int]) -> int:
    """JavaScript's SDK keeps seconds and nanoseconds apart."""
    seconds, rest = pair
    return int(seconds) * _SECOND + int(rest)


def _from_text(time: str) -> int:
    """`datetime` keeps only six digits of a second's fraction, so those are read apart."""
    digits = fraction[1] if (fraction := _FRACTION.search(time)) else ""
    whole_seconds = msgspec.convert(_FRACTION.sub("", time, count=1), datetime)
    return _from_datetime(whole_seconds) + int(digits[:9].ljust(9, "0"))


def _from_datetime(moment: datetime) -> int:
    return _from_timedelta(moment.replace(tzinfo=moment.tzinfo or timezone.utc) - EPOCH)


def _from_timedelta(length: timedelta) -> int:
    return int(length // timedelta(microseconds=1)) * 1000


def frozen(value: Any) -> Any:
    """Parsed JSON as the SDK holds it: with tuples for arrays."""
    if type(value) is str:
        return value
    if isinstance(value, list | tuple):
        return tuple(map(frozen, value))
    if isinstance(value, Mapping):
        return {key: frozen(inner) for key, inner in value.items()}
    return value
