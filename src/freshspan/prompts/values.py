"""Look into recorded values, which may be of any type anywhere."""

import base64
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime, timezone
from typing import Any

#: Deeper than any message; it keeps a crafted key or value from overflowing the stack.
MAX_DEPTH = 16


def first(value: Any, *names: str) -> Any:
    """The first of these members that is not None."""
    if type(value) is dict or isinstance(value, Mapping):
        for name in names:
            if (member := value.get(name)) is not None:
                return member
    return None


def word(value: Any, *names: str) -> str:
    """The first of these members, as a name or an id."""
    member = first(value, *names)
    return str(member) if isinstance(member, str | int) else ""


def count_of(value: Any) -> int | None:
    """Zipkin stores a count as text, and a dataframe as a float."""
    with suppress(TypeError, ValueError, OverflowError):
        return int(float(value))
    return None


def items(value: Any) -> list[Any]:
    """A sequence's items. Any other value stands for a list of one, and None for an empty one."""
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def parsed(value: Any) -> Any:
    """What a text says if it is a JSON object or array; else the value as it is."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        try:
            return json.loads(value, strict=False, parse_constant=str)
        except (ValueError, RecursionError):
            pass
    return value


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=as_json)


def as_json(value: Any) -> Any:
    """The `default` for `json.dumps`: attribute values may be bytes, or mappings that are no dicts."""
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return dict(value) if isinstance(value, Mapping) else str(value)


def present(**members: Any) -> dict[str, Any]:
    """An object of the members that are not None."""
    return {name: value for name, value in members.items() if value is not None}


def timestamp(nanoseconds: int | None) -> str | None:
    """In ISO 8601. None where a stored time is absent, or beyond the 64 bits that OTLP has for it."""
    if not nanoseconds or not 0 < nanoseconds < 2**64:
        return None
    moment = datetime.fromtimestamp(nanoseconds // 1000 / 1e6, timezone.utc)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def nested(fields: Iterable[tuple[str, Any]]) -> Any:
    """The value that dotted keys were flattened from."""
    root: dict[str, Any] = {}
    for key, value in fields:
        *path, last = key.split(".", MAX_DEPTH)
        node = root
        for step in path:
            if not isinstance(node.get(step), dict):
                node[step] = {}
            node = node[step]
        node[last] = dict(value) if isinstance(value, dict) else value
    return _with_lists(root)


def under(attributes: Mapping[str, Any], prefix: str) -> Any:
    """The value flattened into the attributes named `PREFIX.*`, or None."""
    start = f"{prefix}."
    return nested((k[len(start) :], v) for k, v in attributes.items() if k.startswith(start)) or None


def _with_lists(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    if node and all(key.isdecimal() and len(key) < 19 for key in node):
        return [_with_lists(node[key]) for key in sorted(node, key=int)]
    return {key: _with_lists(value) for key, value in node.items()}
