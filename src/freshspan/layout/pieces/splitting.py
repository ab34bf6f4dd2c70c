"""Split a text one level deep, without changing a byte. Each function raises ValueError if it cannot."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from freshspan.layout.literals import JSON_STRING, PYTHON_STRING

#: The ways to split, as a shape names them.
OBJECT, ARRAY, RECORD, SEQUENCE, LINES = "marsl"
#: Layout 2 numbered an object's members in the order in which they stood.
OBJECT_IN_TEXT_ORDER = "o"


class Split(msgspec.Struct):
    #: For JSON, views into the text, which `bytes` copies out.
    children: list[Any]
    #: Of an object's members.
    names: Sequence[str] = ()
    #: Those of JSON are found only when asked for, since most values are read and not changed.
    gaps: list[bytes] | None = None

    def shape_order(self, way: str) -> Sequence[int]:
        """The positions of the children, in the order in which a shape lists them.

        An object's members go by their names, since a step downstream may write them in another order.
        """
        positions = range(len(self.children))
        return sorted(positions, key=self.names.__getitem__) if way == OBJECT else positions

    def gaps_in(self, text: bytes) -> list[bytes]:
        """What stands before the first child, between each two, and after the last."""
        if self.gaps is None:
            self.gaps = (_gaps_in_object if self.names else _gaps_in_array)(text, self.children)
        return self.gaps

    def with_children(self, text: bytes, changed: dict[int, bytes]) -> bytes:
        """The text with other children at these positions."""
        gaps = self.gaps_in(text)
        parts = [gaps[0]]
        for at, child in enumerate(self.children):
            parts += (changed.get(at, child), gaps[at + 1])
        return b"".join(parts)


_SPACE = rb"[ \t\r\n]*"
_BEFORE_ITEM = re.compile(_SPACE + b"," + _SPACE)
_OPENING = re.compile(_SPACE + rb"\[" + _SPACE)
_BEFORE_VALUE = re.compile(_SPACE + rb"[{,]" + _SPACE + JSON_STRING.encode() + _SPACE + b":" + _SPACE)
_CLOSING_BRACE = re.compile(_SPACE + rb"\}" + _SPACE)
_decode_array = msgspec.json.Decoder(list[msgspec.Raw]).decode
_decode_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def split_array(text: bytes) -> Split:
    """The items of a JSON array."""
    try:
        return Split(_decode_array(text))
    except (msgspec.DecodeError, RecursionError):
        raise ValueError("not a JSON array") from None


def split_object(text: bytes) -> Split:
    """The values of a JSON object's members."""
    try:
        members = _decode_object(text)
    except (msgspec.DecodeError, RecursionError):
        raise ValueError("not a JSON object") from None
    return Split([*members.values()], [*members])


def _gaps_in_array(text: bytes, items: Sequence[Any]) -> list[bytes]:
    if not items:
        return [text]
    start = _OPENING.match(text).end()  # type: ignore[union-attr]
    gaps, at = [text[:start]], start + len(items[0])
    if len(items) > 1:
        # Nearly always, all items are spaced alike.
        gap = _BEFORE_ITEM.match(text, at)[0]  # type: ignore[index]
        if text.startswith(joined := gap.join(items), start):
            return [*gaps, *[gap] * (len(items) - 1), text[start + len(joined) :]]
    for item in items[1:]:
        gaps.append(_BEFORE_ITEM.match(text, at)[0])  # type: ignore[index]
        at += len(gaps[-1]) + len(item)
    return [*gaps, text[at:]]


def _gaps_in_object(text: bytes, values: Sequence[Any]) -> list[bytes]:
    gaps, at = [], 0
    for value in values:
        gap = _BEFORE_VALUE.match(text, at)
        if not gap or not text.startswith(value, at := gap.end()):
            raise ValueError("a name is used twice")
        gaps.append(gap[0])
        at += len(value)
    if not _CLOSING_BRACE.fullmatch(text, at):
        raise ValueError("a name is used twice")
    return [*gaps, text[at:]]


# In these patterns the next byte always decides the way, so a match that fails takes linear time too.
_LITERAL = PYTHON_STRING.encode()
_PLAIN, _PLAIN_IN_ITEM = rb"""[^'"()\[\]{}]*""", rb"""[^'"()\[\]{},]*"""
_MAX_REPR_DEPTH = 24


def _group(depth: int) -> bytes:
    inner = _LITERAL + b"|" + _group(depth - 1) if depth > 1 else _LITERAL
    return rb"[(\[{]%s(?:(?:%s)%s)*[)\]}]" % (_PLAIN, inner, _PLAIN)


_GROUP = _group(_MAX_REPR_DEPTH)
_ITEM = rb"(%s(?:(?:%s|%s)%s)*)(,\s*|[)\]]\s*\Z)" % (_PLAIN_IN_ITEM, _LITERAL, _GROUP, _PLAIN_IN_ITEM)
# A parenthesis after a name opens a call's arguments, and any other a tuple.
_FIELD = rb"""(%s|(?=\[|(?<![\w>\]])\()%s)|['"\[]""" % (_LITERAL, _GROUP)


def split_sequence(text: bytes) -> Split:
    """The items of a list or tuple in a `repr`."""
    if not text.startswith((b"[", b"(")):
        raise ValueError("not a list")
    # Compiled when first needed, and then cached by `re`: it takes some milliseconds.
    match_item = re.compile(_ITEM, re.DOTALL).match
    items, gaps, at = [], [text[:1]], 1
    while at < len(text):
        if not (match := match_item(text, at)):
            raise ValueError("quotes or brackets do not pair up")
        item, gap = match.groups()
        if item:
            items.append(item)
            gaps.append(gap)
        elif gap.startswith(b","):
            raise ValueError("an item is empty")
        else:
            gaps[-1] += gap
        at = match.end()
    if not gaps[-1].rstrip().endswith((b"]", b")")):
        raise ValueError("the list is cut short")
    return Split(items, gaps=gaps)


def split_record(text: bytes) -> Split:
    """The strings, lists and tuples of any other `repr`, however deep in its calls and dicts."""
    fields, gaps, at = [], [], 0
    for match in re.finditer(_FIELD, text, re.DOTALL):
        if not match[1]:
            raise ValueError("quotes or brackets do not pair up")
        gaps.append(text[at : match.start()])
        fields.append(match[1])
        at = match.end()
    return Split(fields, gaps=[*gaps, text[at:]])


def split_lines(text: bytes) -> list[bytes]:
    """Each line with its end, which is a line feed or a written `\\n`."""
    # No UTF-8 text holds the byte 0xFF.
    lines = text.replace(b"\\n", b"\\n\xff").replace(b"\n", b"\n\xff").split(b"\xff")
    return lines if lines[-1] else lines[:-1]


def count_lines(text: bytes) -> int:
    ends = text.count(b"\n") + text.count(b"\\n")
    return ends if line_end(text) else ends + 1


def line_end(line: bytes) -> bytes:
    return b"\n" if line.endswith(b"\n") else b"\\n" if line.endswith(b"\\n") else b""


SPLITTERS: dict[str, Callable[[bytes], Split]] = {
    OBJECT: split_object,
    OBJECT_IN_TEXT_ORDER: split_object,
    ARRAY: split_array,
    RECORD: split_record,
    SEQUENCE: split_sequence,
}
