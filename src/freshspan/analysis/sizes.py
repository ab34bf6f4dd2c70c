"""The exact size of a span as OTLP protobuf, attribute by attribute.

`freshspan.wire` gives only an upper bound, and running the encoder would take longer than all the rest
of a report. A test holds these figures to the encoder's.
"""

from collections.abc import Mapping
from typing import Any

from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.trace import Link

from freshspan import _sdk

# Fields of a fixed size, each with its tag.
_TRACE_ID, _SPAN_ID, _FIXED64, _SPAN_FLAGS, _LINK_FLAGS = 18, 10, 9, 6, 5


def span_bytes(span: ReadableSpan) -> int:
    """Without the resource and scope, which a request holds once for all its spans."""
    state = span.context.trace_state
    status = _number(span.status.status_code.value) + _text(span.status.description)
    return _field(
        _TRACE_ID
        + _SPAN_ID * (2 if span.parent else 1)
        + _text(state.to_header() if state else "")
        + _text(span.name)
        + _number(span.kind.value + 1)
        + _FIXED64 * (bool(span.start_time) + bool(span.end_time))
        + _attributes(_sdk.attributes_of(span), span.dropped_attributes)
        + sum(map(event_bytes, _sdk.events_of(span)))
        + _number(span.dropped_events)
        + sum(map(_link_bytes, span.links))
        + _number(span.dropped_links)
        + _field(status)
        + _SPAN_FLAGS
    )


def attribute_bytes(key: str, value: Any) -> int:
    return _field(_text(key) + _field(_value(value)))


def event_bytes(event: Event) -> int:
    attributes = _attributes(event.attributes, event.dropped_attributes)
    return _field(_FIXED64 * bool(event.timestamp) + _text(event.name) + attributes)


def utf8_bytes(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))


def _link_bytes(link: Link) -> int:
    return _field(_TRACE_ID + _SPAN_ID + _attributes(link.attributes, link.dropped_attributes) + _LINK_FLAGS)


def _attributes(attributes: Mapping[str, Any] | None, dropped: int = 0) -> int:
    return _number(dropped) + (
        sum(map(attribute_bytes, attributes, attributes.values())) if attributes else 0
    )


def _value(value: Any) -> int:
    if isinstance(value, str):
        return _field(utf8_bytes(value))
    if isinstance(value, int):
        return 1 + _varint(value % 2**64)
    if isinstance(value, float):
        return _FIXED64
    if isinstance(value, bytes):
        return _field(len(value))
    if isinstance(value, Mapping):
        return _field(_attributes(value))
    return 0 if value is None else _field(sum(_field(_value(item)) for item in value))


def _text(text: str | None) -> int:
    return _field(utf8_bytes(text)) if text else 0


def _number(number: int) -> int:
    return 1 + _varint(number) if number else 0


def _field(length: int) -> int:
    """A tag, a length, and that many bytes."""
    return length + (2 if length < 128 else 1 + _varint(length))


def _varint(number: int) -> int:
    return (number.bit_length() + 6) // 7 or 1
