"""Attribute values as bytes to digest. MessagePack writes them at the speed of a copy."""

from collections.abc import Mapping
from typing import Any

import msgspec

from freshspan.spans.sizes import MAX_VALUE_DEPTH

#: What `pack` and `check` raise for a value that the OTLP encoder would drop.
UNENCODABLE = (ValueError, TypeError, OverflowError, RecursionError)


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


def check(value: Any, depth: int = 0) -> None:
    """Raise for what `pack` takes but OTLP does not."""
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise OverflowError("beyond 64 bits")
    if isinstance(value, tuple | list | dict):
        if depth > MAX_VALUE_DEPTH:
            raise RecursionError("nested too deeply")
        for inner in value.values() if isinstance(value, dict) else value:
            check(inner, depth + 1)
