"""What the OTLP encoder makes of a span, worked out without running it.

Running it is the cost that freshspan is there to save. MessagePack writes the same strings at the
speed of a copy, and protobuf's framing around them has a known upper bound.
"""

from collections.abc import Mapping
from typing import Any

import msgspec
from opentelemetry.sdk.trace import ReadableSpan

from freshspan import _sdk

#: What `pack` and `check` raise for a value that the OTLP encoder would drop.
UNENCODABLE = (ValueError, TypeError, OverflowError, RecursionError)

# protobuf refuses messages nested 100 deep, and each level of a value takes up to three.
_MAX_DEPTH = 30
# Framing in bytes, at most: of a short attribute, what a long one or a number adds, and of the rest.
_ATTRIBUTE, _LONG, _NUMBER, _NESTED_VALUE = 6, 10, 9, 20
_SPAN, _EVENT, _LINK, _ORIGIN = 100, 28, 50, 48


def _as_builtin(value: Any) -> Any:
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, int | float):
        return float(value) if isinstance(value, float) else int(value)
    raise TypeError("not an attribute value")


#: A value as bytes, different for different values. It refuses lone surrogates, as OTLP does.
pack = msgspec.msgpack.Encoder(enc_hook=_as_builtin).encode


def check(value: Any, depth: int = 0) -> int:
    """Raise for what `pack` takes but OTLP does not. Return how many values this one is made of."""
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise OverflowError("beyond 64 bits")
    if not isinstance(value, tuple | list | dict):
        return 1
    if depth > _MAX_DEPTH:
        raise RecursionError("nested too deeply")
    return 1 + sum(
        check(inner, depth + 1) for inner in (value.values() if isinstance(value, dict) else value)
    )


def attributes_size(attributes: Mapping[str, Any] | None) -> int:
    """At least the encoded size of these attributes, and seldom much more."""
    if not attributes:
        return 0
    try:
        payload = len(pack(attributes))
        types = list(map(type, attributes.values()))
        numbers = types.count(int)
        extra = _NUMBER * numbers
        if types.count(str) + numbers < len(types):
            extra += sum(_NESTED_VALUE * check(v) for v in attributes.values() if type(v) not in (str, int))
    except UNENCODABLE:
        # The encoder drops that one attribute, and keeps the others.
        return sum(attributes_size(dict([pair])) for pair in attributes.items()) if len(attributes) > 1 else 0
    return payload + extra + _ATTRIBUTE * len(attributes) + min(payload // 32, _LONG * len(attributes))


def span_size(span: ReadableSpan) -> int | None:
    """At least the span's encoded size, or None if it would fail the whole request that it is in."""
    try:
        size = _SPAN + len(pack((span.name, span.status.description)))
        size += attributes_size(_sdk.attributes_of(span))
        for event in _sdk.events_of(span):
            size += _EVENT + len(pack(event.name)) + attributes_size(event.attributes)
    except UNENCODABLE:
        return None
    for link in span.links:
        size += _LINK + attributes_size(link.attributes)
    if span.context and span.context.trace_state:
        size += len(span.context.trace_state.to_header())
    return size


def origin_size(span: ReadableSpan) -> int:
    """At least what the span's resource and scope add to a request."""
    size = _ORIGIN + len(span.resource.schema_url or "") + attributes_size(span.resource.attributes)
    if scope := span.instrumentation_scope:
        size += len(f"{scope.name}{scope.version}{scope.schema_url}".encode(errors="replace"))
        size += attributes_size(scope.attributes)
    return size
