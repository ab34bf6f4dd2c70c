"""Attributes between OTLP's `KeyValue` messages and Python's values. Arrays are tuples, as in the SDK."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue

INT64 = range(-(2**63), 2**63)

_SCALARS = frozenset({"string_value", "bool_value", "int_value", "double_value", "bytes_value"})


def read_attributes(pairs: Iterable[KeyValue]) -> dict[str, Any]:
    """Of two attributes with one key, the later counts."""
    # Most values are text, which so takes one look at the message.
    return {pair.key: pair.value.string_value or _read_value(pair.value) for pair in pairs}


def _read_value(value: AnyValue) -> Any:
    kind = value.WhichOneof("value")
    if kind in _SCALARS:
        return getattr(value, kind)
    if kind == "array_value":
        return tuple(map(_read_value, value.array_value.values))
    if kind == "kvlist_value":
        return read_attributes(value.kvlist_value.values)
    return None


def write_attributes(
    target: Any,
    attributes: Mapping[str, Any],
    old: Mapping[str, Any] | None = None,
    old_pairs: Sequence[KeyValue] = (),
) -> None:
    """Append to the repeated field `target`. `old` is what `old_pairs` were read as.

    An attribute that has not changed is copied from there, with any fields that we do not know.
    """
    old = old or {}
    keys = old if len(old) == len(old_pairs) else [pair.key for pair in old_pairs]
    positions = {key: position for position, key in enumerate(keys)}
    for key, value in attributes.items():
        if key in positions and old[key] is value:
            target.append(old_pairs[positions[key]])
        else:
            _write_value(target.add(key=well_formed(str(key))).value, value)


def _write_value(target: AnyValue, value: Any) -> None:
    if isinstance(value, str):
        target.string_value = well_formed(value)
    elif isinstance(value, bool):
        target.bool_value = value
    elif isinstance(value, int):
        if int(value) in INT64:
            target.int_value = value
        else:
            target.string_value = str(value)
    elif isinstance(value, float):
        target.double_value = value
    elif isinstance(value, bytes):
        target.bytes_value = value
    elif isinstance(value, Mapping):
        target.kvlist_value.SetInParent()
        write_attributes(target.kvlist_value.values, value)
    elif isinstance(value, Sequence):
        target.array_value.SetInParent()
        for item in value:
            _write_value(target.array_value.values.add(), item)
    else:
        target.SetInParent()


def well_formed(text: str) -> str:
    """The text with U+FFFD for each lone surrogate. JSON can hold one, and protobuf cannot."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
