"""A list in an attribute that is a Python `repr`: what `str(messages)` or `str(request)` gives.

The list is the whole text, or a member of the dict that the text is.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from freshspan.conventions.lists import ListKind
from freshspan.conventions.roles import repr_role
from freshspan.layout import Address
from freshspan.layout.lists.base import SpanList
from freshspan.layout.lists.json_lists import JsonArray
from freshspan.layout.lists.paths import Path
from freshspan.layout.lists.python_values import from_repr
from freshspan.layout.literals import PYTHON_STRING
from freshspan.layout.outline import OutlineBuilder

CODEC = "python"

_GAP = ", "
_TOKEN = re.compile(
    rf"""{PYTHON_STRING}|(?P<open>[\[({{])|(?P<close>[\])}}])|(?P<gap>{_GAP})|(?P<stray>['"])"""
)
#: A history span has the name in double quotes.
_LIST_MEMBER = re.compile(r"""['"](\w+)['"]: (?=\[)""")


class FoundList(NamedTuple):
    path: Path
    #: Where its opening bracket is.
    start: int
    items: list[str]


@dataclass(slots=True, eq=False)
class PythonList(JsonArray):
    def value(self, position: int) -> Any:
        return from_repr(self.item(position))


def lists_in(text: str) -> Iterator[FoundList]:
    """Raises ValueError unless the text's quotes and brackets pair up."""
    outermost = _split(text, 0)
    if text[0] == "[":
        yield FoundList((), 0, outermost)
        return
    start = 1
    for member in outermost:
        if name := _LIST_MEMBER.match(member):
            yield FoundList((name[1],), start + name.end(), _split(member, name.end()))
        start += len(member) + len(_GAP)


def read(attribute: str, text: object, path: Path, list_kind: ListKind) -> list[SpanList]:
    """The list at `path`, if there is one. Raises ValueError unless all of the text is sound."""
    if not isinstance(text, str) or not text.startswith(("[", "{")):
        return []
    # Encoding proves that OTLP can send it.
    text.encode()
    # If a name appears twice, the last one is meant.
    listed = {each.path: each for each in lists_in(text)}.get(path)
    if listed is None:
        return []
    builder, end = OutlineBuilder(), 0
    for item in listed.items:
        gap = _GAP if end else ""
        end += len(gap) + len(item)
        builder.add(item.encode(), repr_role(item))
        builder.outline.gaps.append(gap)
        builder.outline.ends.append(end)
    after_bracket = listed.start + 1 + end + 1
    address = Address(CODEC, attribute, path)
    return [PythonList(address, list_kind, builder.finish(), text, listed.start, after_bracket)]


def _split(text: str, opening: int) -> list[str]:
    """The items inside the bracket at `opening`, which must close at the end of the text."""
    items: list[str] = []
    start, depth = opening + 1, 0
    for token in _TOKEN.finditer(text, start):
        kind = token.lastgroup
        if kind == "stray":
            break
        if kind == "open":
            depth += 1
        elif kind == "close" and depth:
            depth -= 1
        elif kind and not depth:
            items.append(text[start : token.start()])
            start = token.end()
            if kind == "close":
                return _checked(items, text[opening] + text[token.start() :])
    raise ValueError("a quote or a bracket is missing")


def _checked(items: list[str], brackets: str) -> list[str]:
    if brackets not in ("[]", "{}"):
        raise ValueError("the brackets do not match, or text follows them")
    if items == [""]:
        return []
    if "" in items:
        raise ValueError("an item is empty")
    return items
