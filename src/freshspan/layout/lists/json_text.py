"""Find the lists inside JSON text, and where each of their items ends.

The standard library's scanner does the parsing, because it says where a value ends and can start
anywhere. So a stretch that is known to repeat the last call is stepped over unread.
"""

import json
import re
import sys
from itertools import chain
from typing import Any

from freshspan.conventions.lists import ListKind
from freshspan.conventions.roles import OPAQUE, named_role, role_of
from freshspan.layout import Address
from freshspan.layout.lists import known_values
from freshspan.layout.lists.base import Recall, SpanList
from freshspan.layout.lists.json_lists import JsonArray, JsonSingle
from freshspan.layout.lists.paths import Node, Path
from freshspan.layout.literals import JSON_STRING
from freshspan.layout.outline import OutlineBuilder, PrefixHasher

CODEC, SINGLE_CODEC = "json", "json-one"

#: Deeper text might parse here and overflow the stack of whoever restores it.
_MAX_DEPTH = 500

_WHITE = r"[ \t\r\n]*"
_SPACE = re.compile(_WHITE)
_COMMA = re.compile(f"{_WHITE},{_WHITE}")
#: What stands before a member's value, with the name as group 1.
_FIRST_NAME = re.compile(f"{_WHITE}({JSON_STRING}){_WHITE}:{_WHITE}")
_NEXT_NAME = re.compile(f"{_WHITE},{_FIRST_NAME.pattern}")
#: The space before an array's first item. It does not match in an empty array.
_FIRST_ITEM = re.compile(rf"{_WHITE}(?![ \t\r\n\]])")
#: The start of an array of arrays, with the first inner item as group 1 if that could be a role.
_BATCH = re.compile(rf'\[{_WHITE}\[{_WHITE}(?:"(\w{{1,16}})")?')
_CONTAINER = re.compile(rf"{_WHITE}[\[{{]")

# Numbers stay text: nothing reads them, and `int` refuses very long ones.
_decode = json.JSONDecoder(parse_int=str, parse_float=str, strict=False).raw_decode


def looks_like_json(text: str) -> bool:
    return _CONTAINER.match(text) is not None


def read(attribute: str, text: str, paths: Node, recall: Recall) -> list[SpanList]:
    """The lists at `paths`. Raises ValueError or RecursionError unless all of the text is sound."""
    walk = _Walk(attribute, text, recall)
    try:
        end = walk.value(_skip_space(text, 0), paths, ())
    except IndexError:
        raise ValueError("the JSON ends early") from None
    if _skip_space(text, end) != len(text):
        raise ValueError("text follows the JSON")
    return walk.found


def _skip_space(text: str, at: int) -> int:
    return _SPACE.match(text, at).end()  # type: ignore[union-attr]


class _Walk:
    """One pass over a text. Each method takes the offset of a value, and returns the offset after it."""

    def __init__(self, attribute: str, text: str, recall: Recall) -> None:
        self.found: list[SpanList] = []
        self._attribute, self._text, self._recall = attribute, text, recall
        self._characters = characters_of(text)

    def value(self, at: int, node: Node | None, path: Path) -> int:
        if node is None:
            return self._skip(at)
        opening = self._text[at]
        if opening == "[" and 0 in node.children and (node.kind is None or self._is_batch(at)):
            return self._first_item(at, node.children[0], path)
        if opening == "[" and node.kind:
            return self._array(at, node.kind, path)
        if opening in '"{' and node.kind and node.takes_single:
            return self._single(at, node.kind, path)
        if opening == "{" and node.children:
            return self._object(at, node, path)
        return self._skip(at)

    def _skip(self, at: int) -> int:
        """Step over a value that holds no list."""
        text = self._text
        may_be_long = text[at] in "[{" and len(text) - at >= known_values.MIN_LENGTH
        if may_be_long and (known_end := known_values.end_of(text, self._characters, at)):
            return known_end
        _, end, _ = self._parse(at)
        if may_be_long and end - at >= known_values.MIN_LENGTH:
            known_values.remember(text, self._characters, at, end)
        return end

    def _parse(self, at: int) -> tuple[Any, int, bytes]:
        """The value, the offset after it, and its text in UTF-8."""
        value, end = _decode(self._text, at)
        # Encoding also proves that OTLP can send it.
        content = self._text[at:end].encode()
        if end - at > 2 * _MAX_DEPTH and content.count(b"[") + content.count(b"{") > _MAX_DEPTH:
            _check_depth(value)
        return value, end, content

    def _is_batch(self, at: int) -> bool:
        """An array of arrays is a batch of histories, unless those are (role, text) pairs."""
        match = _BATCH.match(self._text, at)
        return match is not None and named_role(match[1]) == OPAQUE

    def _object(self, start: int, node: Node, path: Path) -> int:
        text, at = self._text, start + 1
        seen: set[str] = set()
        while member := (_NEXT_NAME if seen else _FIRST_NAME).match(text, at):
            name = member[1][1:-1]
            if "\\" in name or not name.isascii():
                name = self._parse(member.start(1))[0]
            inner = (*path, name)
            if name in seen:
                # Of two members with one name the last counts, as it does for a parser.
                self.found = [found for found in self.found if found.address.path[: len(inner)] != inner]
            seen.add(name)
            at = self.value(member.end(), node.member(name), inner)
        return self._close(at, "}")

    def _first_item(self, start: int, node: Node, path: Path) -> int:
        """Look for lists in an array's first item, and step over the others."""
        at = start + 1
        if gap := _FIRST_ITEM.match(self._text, at):
            at = self.value(gap.end(), node, (*path, 0))
            while gap := _COMMA.match(self._text, at):
                at = self._skip(gap.end())
        return self._close(at, "]")

    def _array(self, start: int, list_kind: ListKind, path: Path) -> int:
        text = self._text
        inside = start + 1
        address = Address(CODEC, self._attribute, path)
        builder = OutlineBuilder(self._recall(address), TextHasher(self._characters, inside))
        outline = builder.outline
        has_roles = list_kind is ListKind.HISTORY
        # The outline already has the items that repeat the last call's.
        at = inside + outline.end
        while gap := (_FIRST_ITEM if at == inside else _COMMA).match(text, at):
            value, at, content = self._parse(gap.end())
            builder.add(content, role_of(value) if has_roles else OPAQUE)
            outline.ends.append(at - inside)
            outline.gaps.append(sys.intern(gap[0]))
        end = self._close(at, "]")
        self.found.append(JsonArray(address, list_kind, builder.finish(), text, start, end))
        return end

    def _close(self, at: int, bracket: str) -> int:
        at = _skip_space(self._text, at)
        if self._text[at] != bracket:
            raise ValueError("a comma or a bracket is missing")
        return at + 1

    def _single(self, start: int, list_kind: ListKind, path: Path) -> int:
        value, end, content = self._parse(start)
        builder = OutlineBuilder()
        if value:
            builder.add(content, OPAQUE)
        address = Address(SINGLE_CODEC, self._attribute, path)
        self.found.append(JsonSingle(address, list_kind, builder.finish(), self._text, start, end))
        return end


class TextHasher(PrefixHasher):
    __slots__ = ("_characters",)

    def __init__(self, characters: memoryview, start: int) -> None:
        PrefixHasher.__init__(self)
        self._characters = characters[start:]

    def stretch(self, start: int, end: int) -> memoryview:
        return self._characters[start:end]


def characters_of(text: str) -> memoryview:
    """The text in units of one character each, so that its offsets hold. A slice of this copies nothing."""
    if text.isascii():
        return memoryview(text.encode())
    return memoryview(text.encode("utf-32-le", "surrogatepass")).cast("I")


def _check_depth(value: Any) -> None:
    level = [] if type(value) is str else [value]
    for _ in range(_MAX_DEPTH):
        inner = chain.from_iterable(outer.values() if type(outer) is dict else outer for outer in level)
        level = [value for value in inner if type(value) in (dict, list)]
        if not level:
            return
    raise RecursionError("nested too deeply")
