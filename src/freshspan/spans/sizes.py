"""The size of a span as OTLP protobuf, worked out without the encoder, whose cost freshspan is there to save.

A test holds these figures to the encoder's.
"""

from collections.abc import Mapping
from typing import Any

from freshspan.spans import Event, Span

# Fields of a fixed size, each with its tag.
_TRACE_ID, _SPAN_ID, _FIXED64, _KIND, _FLAGS, _STATUS_CODE = 18, 10, 9, 2, 6, 2
#: protobuf refuses messages nested 100 deep, and each level of a value takes up to three.
MAX_VALUE_DEPTH = 30


def span_size(span: Span) -> int:
    """Without the resource and scope, which a request holds once for all its spans."""
    size = (
        _TRACE_ID
        + _SPAN_ID * (2 if span.parent_id else 1)
        + text_size(span.name)
        + _KIND
        + _FLAGS
        + _FIXED64 * (bool(span.start_time) + bool(span.end_time))
        + attributes_size(span.attributes, span.dropped_attributes)
        + field_size(0 if span.error is None else _STATUS_CODE + text_size(span.error))
        + span.other_bytes
    )
    if span.events or span.dropped_events:
        size += sum(map(event_size, span.events)) + number_size(span.dropped_events)
    return field_size(size)


def event_size(event: Event) -> int:
    attributes = attributes_size(event.attributes, event.dropped_attributes)
    return field_size(_FIXED64 * bool(event.timestamp) + text_size(event.name) + attributes)


def attributes_size(attributes: Mapping[str, Any] | None, dropped: int = 0) -> int:
    size = number_size(dropped) if dropped else 0
    # This loop runs for every attribute that is exported, so the usual cases make no call.
    for key, value in attributes.items() if attributes else ():
        if type(value) is str and key.isascii():
            length = len(value) if value.isascii() else utf8_size(value)
            if (total := len(key) + length) < 122:
                # Each of the four lengths takes one byte.
                size += total + 8
                continue
            if 128 <= length < 16_000 and len(key) < 128:
                size += total + 11
                continue
        elif type(value) is int and 0 <= value < 16_384 and len(key) < 100 and key.isascii():
            size += len(key) + (8 if value < 128 else 9)
            continue
        size += attribute_size(key, value)
    return size


def attribute_size(key: str, value: Any) -> int:
    return field_size(text_size(key) + field_size(_value_size(value, MAX_VALUE_DEPTH)))


def utf8_size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))


def text_size(text: str | None) -> int:
    return field_size(utf8_size(text)) if text else 0


def number_size(number: int) -> int:
    return 1 + _varint_size(number) if number else 0


def field_size(length: int) -> int:
    """A tag, a length, and that many bytes."""
    return length + (2 if length < 128 else 1 + (length.bit_length() + 6) // 7)


def _value_size(value: Any, depth_left: int) -> int:
    if isinstance(value, str):
        return field_size(utf8_size(value))
    if isinstance(value, int):
        return 1 + _varint_size(value % 2**64)
    if isinstance(value, float):
        return _FIXED64
    if isinstance(value, bytes):
        return field_size(len(value))
    if isinstance(value, Mapping) and depth_left:
        pairs = (text_size(str(k)) + field_size(_value_size(v, depth_left - 1)) for k, v in value.items())
        return field_size(sum(map(field_size, pairs)))
    if isinstance(value, tuple | list) and depth_left:
        return field_size(sum(field_size(_value_size(item, depth_left - 1)) for item in value))
    return 0


def _varint_size(number: int) -> int:
    return (number.bit_length() + 6) // 7 or 1
