"""Python's own types in place of their subclasses, which the SDK lets through as names, keys and values.

Take `class Status(str, Enum): PAID = "paid"`. Its `str` is "Status.PAID" and its `repr` is another text
again, while OTLP carries "paid". The engine must see exactly what the backend will store.
"""

from collections.abc import Mapping
from typing import Any

from freshspan.spans.sizes import MAX_VALUE_DEPTH

_SCALARS = frozenset({str, bool, int, float, bytes, type(None)})
_STR = frozenset({str})


def plain_name(name: object) -> str:
    """The SDK does not check names, so one may be of any type."""
    if isinstance(name, str):
        # Not `str(name)`, which would ask the subclass.
        return str.__str__(name)
    if isinstance(name, bytes):
        return name.decode(errors="replace")
    return "" if name is None else plain_name(str(name))


def plain_attributes(attributes: Mapping[str, Any]) -> Mapping[str, Any]:
    """The same object if all in it is plain already, as is usual."""
    if _has_plain_items(attributes, MAX_VALUE_DEPTH):
        return attributes
    return {plain_name(key): plain_value(value) for key, value in attributes.items()}


def plain_value(value: Any, depth_left: int = MAX_VALUE_DEPTH) -> Any:
    if type(value) in _SCALARS or not depth_left:
        return value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int.__int__(value)
    if isinstance(value, float):
        return float.__float__(value)
    if isinstance(value, bytes):
        return bytes(memoryview(value))
    if isinstance(value, Mapping):
        # For a key inside a value, and only there, the OTLP encoder does use `str`.
        members = {plain_name(str(key)): plain_value(item, depth_left - 1) for key, item in value.items()}
        # If two keys print alike, the encoder writes both, so neither may be lost.
        return members if len(members) == len(value) else value
    if isinstance(value, tuple | list):
        items = [plain_value(item, depth_left - 1) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def _has_plain_items(mapping: Mapping[str, Any], depth_left: int) -> bool:
    return _STR.issuperset(map(type, mapping)) and _are_plain(mapping.values(), depth_left)


def _are_plain(values: Any, depth_left: int) -> bool:
    # This settles most spans without a loop in Python.
    if _SCALARS.issuperset(map(type, values)) or not depth_left:
        return True
    return all(_is_plain_container(value, depth_left - 1) for value in values if type(value) not in _SCALARS)


def _is_plain_container(value: Any, depth_left: int) -> bool:
    if type(value) is dict:
        return _has_plain_items(value, depth_left)
    return type(value) in (tuple, list) and _are_plain(value, depth_left)
