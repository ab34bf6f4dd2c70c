"""Mark the bounded spans in JSON that cannot be parsed, for instance because it is too large.

Each gains `freshspan.missing` and `freshspan.reason` beside its layout, and otherwise stays as it is stored.
A quotation mark inside a JSON string is escaped, so the patterns here do not match a message's text.
"""

import json
import re
from collections.abc import AsyncIterator, Iterator
from typing import Any

from freshspan.layout.attributes import MISSING, REASON

_PAIR = rb'\{\s*"key":\s*"freshspan\.layout",\s*'
_NESTED_MEMBER = rb"(?:freshness|omitted|ledger|call|pool|layout)"
#: The ways in which backends write attributes. A stamp goes before the first three, and after the others.
_PLACES = re.compile(
    rb'(?P<tag>%s"type")' % _PAIR
    + rb'|(?P<otlp>%s"value":\s*\{\s*"\w+")' % _PAIR
    + rb'|(?P<flat>"freshspan\.layout":)'
    + rb'|(?P<nested>"(?:\w+\.)?freshspan":\s*\{)(?=\s*"%s")' % _NESTED_MEMBER
    + rb'|(?P<nested_in_a_string>\\"freshspan\\":\s*\{)(?=\s*\\"%s\\")' % _NESTED_MEMBER
)
#: No match is longer, even in indented JSON.
_LONGEST_PLACE = 400


def stamped(text: bytes, reason: str) -> bytes:
    return _stamped_start(text, len(text), reason)[0]


async def stamped_stream(chunks: AsyncIterator[bytes], reason: str) -> AsyncIterator[bytes]:
    rest = b""
    async for chunk in chunks:
        text = rest + chunk
        # The end is held back, since a place may begin there. But an event must not wait for the next one.
        is_end_of_event = text.endswith((b"\n\n", b"\r\n"))
        end = len(text) if is_end_of_event else max(len(text) - _LONGEST_PLACE, 0)
        start, rest = _stamped_start(text, end, reason)
        if start:
            yield start
    if rest:
        yield stamped(rest, reason)


def _stamped_start(text: bytes, end: int, reason: str) -> tuple[bytes, bytes]:
    """The text up to `end`, or to the end of a place that begins before it, with stamps; and the rest."""
    parts, position = [], 0
    for match in _places(text):
        if match.start() < end:
            parts += [text[position : match.start()], _stamp(match, reason)]
            position = match.end()
    end = max(end, position)
    return b"".join([*parts, text[position:end]]), text[end:]


def _places(text: bytes) -> Iterator[re.Match[bytes]]:
    """The patterns are tried only near the word that they all have, since they are slow."""
    position = 0
    while (word := text.find(b"freshspan", position)) >= 0:
        match = _PLACES.search(text, max(word - _LONGEST_PLACE, position), word + _LONGEST_PLACE)
        if match:
            yield match
        position = match.end() if match else word + 1


def _stamp(match: re.Match[bytes], reason: str) -> bytes:
    """What takes the place of the match."""
    place = match[0]
    if match["tag"]:
        count = {"key": MISSING, "type": "int64", "value": 1}
        return _members([count, {"key": REASON, "type": "string", "value": reason}]) + place
    if match["otlp"]:
        # Phoenix writes OTLP's names in snake_case.
        number, text = ("int_value", "string_value") if b"_" in place else ("intValue", "stringValue")
        count = {"key": MISSING, "value": {number: 1}}
        return _members([count, {"key": REASON, "value": {text: reason}}]) + place
    if match["flat"]:
        return _members({MISSING: 1, REASON: reason}) + place
    nested = _members({"missing": 1, "reason": reason})
    if match["nested"]:
        return place + nested
    return place + json.dumps(nested.decode())[1:-1].encode()


def _members(container: Any) -> bytes:
    """The JSON between its brackets, and a comma."""
    return json.dumps(container)[1:-1].encode() + b","
