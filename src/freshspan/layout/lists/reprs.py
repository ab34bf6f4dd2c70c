"""A list inside a Python `repr` that is a string in JSON text: `{"ev": "Setup(input=[..., ...])"}`.

Instrumentors write this for an argument that JSON cannot hold. Layout 1 cut such lists, and `show`
reads them.
"""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from freshspan.conventions.lists import ListKind
from freshspan.conventions.roles import repr_role
from freshspan.layout import Address, ListLayout
from freshspan.layout.lists import json_text
from freshspan.layout.lists.base import Recall, SpanList, recall_nothing
from freshspan.layout.lists.json_lists import JsonArray, JsonSingle
from freshspan.layout.lists.paths import Path, tree
from freshspan.layout.outline import OutlineBuilder

CODEC = "repr"

# Python's string literals as JSON escapes them: `\\` is a backslash, and `\"` a double quote.
_ESCAPE = r"\\\\(?:\\.|[^\\])"
_SINGLE_QUOTED = rf"'[^'\\]*(?:(?:{_ESCAPE}|\\[^\\])[^'\\]*)*'"
_DOUBLE_QUOTED = rf'\\"[^\\]*(?:(?:{_ESCAPE}|\\[^\\"])[^\\]*)*\\"'
_LITERAL = f"{_SINGLE_QUOTED}|{_DOUBLE_QUOTED}"
# Which list is meant. Stored spans are read by this rule too, so it is part of the format.
_OPENING = re.compile(rf'"(?:\w+\()?(?:\w+=(?:{_LITERAL}|\w+), )*(?:input|messages)=[\[(]')
_TOKEN = re.compile(rf"""{_LITERAL}|(?P<open>[\[({{])|(?P<close>[\])}}])|(?P<gap>, )|(?P<stray>['"])""")
_GAP = ", "


@dataclass(slots=True, eq=False)
class ReprList(JsonArray):
    def value(self, position: int) -> str:
        return str(json.loads(f'"{self.item(position)}"', strict=False))

    def _render(self, items: Sequence[str], original: ListLayout | None = None) -> str:
        return self.text[self.start] + _GAP.join(items) + self.text[self.end - 1]


def read(attribute: str, text: object, paths: Iterable[Path], recall: Recall) -> list[SpanList]:
    """The lists in the strings at `paths`. Raises as `json_text.read` does."""
    if not isinstance(text, str) or not json_text.looks_like_json(text):
        return []
    wanted = tree((path, ListKind.SHOWN) for path in paths if f'"{path[-1]}"' in text)
    found: list[SpanList] = []
    for string in json_text.read(attribute, text, wanted, recall_nothing) if wanted.children else ():
        if isinstance(string, JsonSingle) and (opening := _OPENING.match(text, string.start, string.end)):
            address = Address(CODEC, attribute, string.address.path)
            found += _list(address, text, opening.end(), string.end - 1, recall)
    return found


def _list(address: Address, text: str, inside: int, limit: int, recall: Recall) -> list[ReprList]:
    """The list whose first item starts at `inside`, or none if its quotes or brackets do not pair up."""
    builder = OutlineBuilder(recall(address), json_text.TextHasher(json_text.characters_of(text), inside))
    outline = builder.outline
    # The outline already has the items that repeat the last call's, unless the last of them has grown.
    known_end = inside + outline.end if outline.ends else None
    if known_end and not text.startswith((_GAP, "]", ")", "}"), known_end, limit):
        return _list(address, text, inside, limit, recall_nothing)
    start = known_end or inside
    depth = 0
    for token in _TOKEN.finditer(text, start, limit):
        kind = token.lastgroup
        if kind == "stray":
            return []
        if kind == "open":
            depth += 1
        elif kind == "close" and depth:
            depth -= 1
        elif kind in ("gap", "close") and not depth:
            item = text[start : token.start()]
            if item:
                builder.add(item.encode(), repr_role(item))
                outline.gaps.append(_GAP if outline.ends else "")
                outline.ends.append(token.start() - inside)
            elif start != known_end and (kind == "gap" or outline.ends):
                return []
            if kind == "close":
                return [ReprList(address, ListKind.HISTORY, builder.finish(), text, inside - 1, token.end())]
            start = token.end()
    return []
