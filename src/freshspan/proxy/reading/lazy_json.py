"""Read and write a large JSON document bit by bit, so that only one of its spans is parsed at a time."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeAlias

import msgspec
from msgspec import Raw

from freshspan.proxy.reading.exchange import encode

#: A `Raw` is a part of the document that was read, and `bytes` are new JSON. An iterable is an array.
Lazy: TypeAlias = Raw | bytes | Mapping[str, "Lazy"] | Iterable["Lazy"]

_FIRST_INDENT = re.compile(rb"\s*\{\n( +)")


def members_of(document: bytes | Raw) -> dict[str, Raw]:
    """An object's members, which stay unparsed and are not copied."""
    return msgspec.json.decode(document, type=dict[str, Raw])


def items_of(array: Raw | None) -> list[Raw]:
    """Likewise for an array, which may be absent or null."""
    return [] if array is None else msgspec.json.decode(array, type=list[Raw] | None) or []


def indent_of(document: bytes) -> int:
    """By how many spaces each level is indented. 0 for a document on one line."""
    match = _FIRST_INDENT.match(document)
    return len(match[1]) if match else 0


def written(value: Lazy, indent: int, depth: int = 0) -> Iterator[bytes]:
    """The parts of its JSON. An array's items are asked for one at a time."""
    if isinstance(value, Raw):
        yield bytes(value)
    elif isinstance(value, bytes):
        yield _indented(value, indent, depth) if indent else value
    elif isinstance(value, Mapping):
        colon = b": " if indent else b":"
        named = ((encode(name) + colon, member) for name, member in value.items())
        yield from _enclosed(b"{", named, b"}", indent, depth)
    else:
        yield from _enclosed(b"[", ((b"", item) for item in value), b"]", indent, depth)


def _enclosed(
    opener: bytes, entries: Iterable[tuple[bytes, Lazy]], closer: bytes, indent: int, depth: int
) -> Iterator[bytes]:
    yield opener
    separator = b""
    for name, value in entries:
        yield separator + _new_line(indent, depth + 1) + name
        yield from written(value, indent, depth + 1)
        separator = b","
    yield _new_line(indent, depth) + closer if separator else closer


def _indented(document: bytes, indent: int, depth: int) -> bytes:
    return msgspec.json.format(document, indent=indent).replace(b"\n", _new_line(indent, depth))


def _new_line(indent: int, depth: int) -> bytes:
    return b"\n" + b" " * (indent * depth) if indent else b""
