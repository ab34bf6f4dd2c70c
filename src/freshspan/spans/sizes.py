"""The size of a span as OTLP protobuf, worked out without the encoder, whose cost freshspan is there to save.

A test holds these figures to the encoder's.
"""

from collections.abc import Mapping
from typing import Any

from freshspan.spans import Event, Span

# Fields of a fixed size, each with its tag.
_TRACE_ID = 18
_SPAN_ID = 10
_FIXED64 = 9
_KIND = 2
_FLAGS = 6
_STATUS_CODE = 2
#: A text attribute has four tags and four lengths. If key and value are this short, each takes one byte.
_SHORT_ATTRIBUTE = 121
_SHORT_FRAMING = 8
#: With a value of this size, the three lengths that include it take two bytes each.
_MEDIUM_TEXTS = range(128, 16_000)
_MEDIUM_FRAMING = 11

#: protobuf refuses messages nested 100 deep, and each level of a value takes up to three.
MAX_VALUE_DEPTH = 30


def span_size(span: Span) -> int:
    """Without the resource and scope, which a request holds once for all its spans."""
    size = _TRACE_ID + _SPAN_ID + text_size(span.name) + _KIND + _FLAGS
    if span.parent_id:
        size += _SPAN_ID
    size += _time_size(span.start_time) + _time_size(span.end_time)
    size += attributes_size(span.attributes, span.dropped_attributes)
    size += sum(map(event_size, span.events)) + number_size(span.dropped_events)
    status = 0 if span.error is None else _STATUS_CODE + text_size(span.error)
    size += field_size(status) + span.other_bytes
    return field_size(size)


def event_size(event: Event) -> int:
    attributes = attributes_size(event.attributes, event.dropped_attributes)
    return field_size(_time_size(event.timestamp) + text_size(event.name) + attributes)


def attributes_size(attributes: Mapping[str, Any] | None, dropped: int = 0) -> int:
    size = number_size(dropped)
    for key, value in (attributes or {}).items():
        # This runs for every attribute that is exported, so the two usual cases take one step.
        is_text = isinstance(value, str) and 0 < len(key) < 128 and key.isascii()
        length = utf8_size(value) if is_text else 0
        if is_text and len(key) + length <= _SHORT_ATTRIBUTE:
            size += len(key) + length + _SHORT_FRAMING
        elif length in _MEDIUM_TEXTS:
            size += len(key) + length + _MEDIUM_FRAMING
        else:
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
    return 2 + length if length < 128 else 1 + _varint_size(length) + length


def _time_size(nanoseconds: int) -> int:
    return _FIXED64 if nanoseconds else 0


def _value_size(value: Any, depth_left: int) -> int:
    if isinstance(value, str):
        return field_size(utf8_size(value))
    if isinstance(value, int):
        # A negative number is written as its 64-bit complement.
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
    """Each byte holds seven bits of the number."""
    return 1 if number < 128 else (number.bit_length() + 6) // 7
