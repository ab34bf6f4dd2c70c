"""Find the lists inside JSON text, and where each of their items ends.

The standard library's scanner does the parsing, because it says where a value ends and can start
anywhere. So a stretch that is known to repeat the last call is stepped over unread.
"""

import json
import re
import sys
from array import array
from itertools import chain
from typing import Any

from xxhash import xxh3_64_intdigest

from freshspan.conventions.lists import ListKind
from freshspan.conventions.roles import OPAQUE, named_role, role_of
from freshspan.layout import Address
from freshspan.layout.lists.base import Recall, SpanList
from freshspan.layout.lists.json_lists import JsonArray, JsonSingle
from freshspan.layout.lists.paths import Node, Path
from freshspan.layout.literals import JSON_STRING
from freshspan.layout.outline import OutlineBuilder, PrefixHasher

CODEC, SINGLE_CODEC = "json", "json-one"

#: Deeper text might parse here and overflow the stack of whoever restores it.
_MAX_DEPTH = 500
_WIDE = "w" if sys.version_info >= (3, 13) else "u"

_W = r"[ \t\r\n]*"
_SPACE = re.compile(_W)
_COMMA = re.compile(f"{_W},{_W}")
_FIRST_NAME, _NEXT_NAME = (re.compile(f"{comma}{_W}({JSON_STRING}){_W}:{_W}") for comma in ("", f"{_W},"))
_FIRST_ITEM = re.compile(rf"{_W}(?![ \t\r\n\]])")
_BATCH = re.compile(rf'\[{_W}\[{_W}(?:"(\w{{1,16}})")?')
_CONTAINER = re.compile(rf"{_W}[\[{{]")

_SEED = hash(__name__) % 2**64
_LONG, _MAX_SOUND_VALUES = 512, 1024
#: The length and digest of long values that have been parsed, by the hash of their first characters.
_sound_values: dict[int, tuple[int, int]] = {}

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
        if node is not None:
            opening = self._text[at]
            if opening == "[":
                if 0 in node.children and (node.kind is None or self._is_batch(at)):
                    return self._first_item(at, node.children[0], path)
                if node.kind:
                    return self._array(at, node.kind, path)
            elif opening in '"{' and node.kind and node.takes_single:
                return self._single(at, node.kind, path)
            elif opening == "{" and node.children:
                return self._object(at, node, path)
        return self._skip(at)

    def _skip(self, at: int) -> int:
        """Step over a value that holds no list. A long one, such as the tools, is parsed only once."""
        text = self._text
        if text[at] not in "[{" or len(text) - at < _LONG:
            return self._parse(at)[1]
        opening = hash(text[at : at + _LONG // 4])
        length, digest = _sound_values.get(opening, (0, 0))
        if length and xxh3_64_intdigest(self._characters[at : at + length], _SEED) == digest:
            return at + length
        end = self._parse(at)[1]
        if end - at >= _LONG:
            if len(_sound_values) >= _MAX_SOUND_VALUES:
                _sound_values.clear()
            _sound_values[opening] = end - at, xxh3_64_intdigest(self._characters[at:end], _SEED)
        return end

    def _parse(self, at: int) -> tuple[Any, int, bytes]:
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
        at = start + 1
        while gap := (_FIRST_ITEM if at == start + 1 else _COMMA).match(self._text, at):
            at = self.value(gap.end(), node if at == start + 1 else None, (*path, 0))
        return self._close(at, "]")

    def _array(self, start: int, list_kind: ListKind, path: Path) -> int:
        text, inside, address = self._text, start + 1, Address(CODEC, self._attribute, path)
        builder = OutlineBuilder(self._recall(address), TextHasher(self._characters, inside))
        outline, has_roles = builder.outline, list_kind is ListKind.HISTORY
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
        if self._text[at] != bracket and self._text[at := _skip_space(self._text, at)] != bracket:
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
    """The text in units of one character each, which takes a third of the time of UTF-8."""
    if text.isascii():
        return memoryview(text.encode())
    if len(wide := array(_WIDE, text)) == len(text):
        return memoryview(wide)
    # Before Python 3.13, an array on Windows needs two units for some characters.
    return memoryview(text.encode("utf-32-le", "surrogatepass")).cast("I")


def _check_depth(value: Any) -> None:
    level = [] if type(value) is str else [value]
    for _ in range(_MAX_DEPTH):
        inner = chain.from_iterable(outer.values() if type(outer) is dict else outer for outer in level)
        level = [value for value in inner if type(value) in (dict, list)]
        if not level:
            return
    raise RecursionError("nested too deeply")
