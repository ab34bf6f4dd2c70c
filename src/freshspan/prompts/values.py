"""Look into recorded values, which may be of any type anywhere."""

import base64
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timezone
from typing import Any

from freshspan.prompts.wording import UNSAFE

#: Deeper than any message; it keeps a crafted value from overflowing the stack.
MAX_DEPTH = 16
#: In JSON these can stand only inside a string, where an escape means the same.
_UNSAFE = re.compile(f"[{UNSAFE}]")


def first(value: Any, *names: str) -> Any:
    """The first of these members that is not None."""
    if type(value) is dict or (value is not None and isinstance(value, Mapping)):
        for name in names:
            if (member := value.get(name)) is not None:
                return member
    return None


def word(value: Any, *names: str) -> str:
    """The first of these members, as a name or an id."""
    member = first(value, *names)
    return str(member) if isinstance(member, (str, int)) else ""


def unquoted(text: str) -> str:
    """MLflow writes every attribute as JSON, and so does OpenInference with a `repr`."""
    if text.startswith('"'):
        with suppress(ValueError):
            return str(json.loads(text, strict=False))
    return text


def count_of(value: Any) -> int | None:
    """Zipkin stores a count as text, and a dataframe as a float."""
    if value is not None:
        with suppress(TypeError, ValueError, OverflowError):
            return int(float(value))
    return None


def items(value: Any) -> list[Any]:
    """A sequence's items. Any other value stands for a list of one, and None for an empty one."""
    return list(value) if isinstance(value, (list, tuple)) else [] if value is None else [value]


def parsed(value: Any) -> Any:
    """What a text says if it is a JSON object or array; else the value as it is."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        try:
            return _decode(value)
        except (ValueError, RecursionError):
            pass
    return value


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else _encode(value)


def size_of(value: Any) -> int:
    return len(as_text(value).encode(errors="replace"))


def as_json(value: Any) -> Any:
    """The `default` for `json.dumps`: attribute values may be bytes, or mappings that are no dicts."""
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return dict(value) if isinstance(value, Mapping) else str(value)


_decode = json.JSONDecoder(strict=False, parse_constant=str).decode
_encode = json.JSONEncoder(ensure_ascii=False, default=as_json).encode


def dumps(value: object, indent: int | None = None) -> str:
    """JSON that is safe to print, and in which nothing but a line's end can be taken for one."""
    return escaped(
        json.dumps(value, ensure_ascii=False, indent=indent, default=as_json) if indent else _encode(value)
    )


def escaped(json_text: str) -> str:
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", json_text)


def present(**members: Any) -> dict[str, Any]:
    """An object of the members that are not None."""
    return {name: value for name, value in members.items() if value is not None}


def timestamp(nanoseconds: int | None) -> str | None:
    """In ISO 8601. None where a stored time is absent, or beyond the 64 bits that OTLP has for it."""
    if not nanoseconds or not 0 < nanoseconds < 2**64:
        return None
    moment = datetime.fromtimestamp(nanoseconds // 1000 / 1e6, timezone.utc)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
