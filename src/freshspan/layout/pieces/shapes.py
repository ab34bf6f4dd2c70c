"""A shape says how one stored text splits, which of its parts are numbered pieces, and which are holes.

It counts children and lines, and holds no name, offset or content.
"""

import re
from collections.abc import Iterable
from functools import lru_cache

from msgspec import Struct

from freshspan.layout.pieces import quoting, splitting

#: A part that is stored as it came; a hole that holds a note, or `{}`; an item or lines that left no trace.
KEPT, NOTE, EMPTY, DROPPED = ".=~-"
HOLES = (NOTE, EMPTY, DROPPED)
#: Before a part that is a numbered piece.
GIVEN = "+"
#: Opens a text that is kept, with a `KEPT` for each of its lines.
GROUP = "g"
#: Closes every part that has children.
END = ")"

MAX_DEPTH = 32

_OPENERS = "".join((*splitting.SPLITTERS, splitting.LINES, GROUP, quoting.STYLES))
_TOKEN = re.compile(rf"([1-9][0-9]{{0,7}})?(\+)?(?:([.=~-])|([{_OPENERS}])(\s*,\s*)?)|\)", re.ASCII)


class Shape(Struct):
    #: One of the signs above, a way to split, or a style of quoting.
    sign: str
    #: How many siblings in a row are like this one.
    repeat: int = 1
    is_given: bool = False
    #: Of an array: the comma and space that followed each dropped item.
    separator: bytes = b""
    children: list["Shape"] = []
    #: How many piece numbers it uses, with its children and its repeats.
    numbers: int = 0


def write(opener: str, children: Iterable[str]) -> str:
    shape, latest, count = opener, "", 1
    for child in children:
        if child == latest:
            count += 1
        else:
            shape += latest if count == 1 else f"{count}{latest}"
            latest, count = child, 1
    return f"{shape}{latest}{END}" if count == 1 else f"{shape}{count}{latest}{END}"


def lines(count: int) -> str:
    return f"{GROUP}{count}{KEPT}{END}"


def has_holes(text: str) -> bool:
    return any(sign in text for sign in HOLES)


def read(text: str) -> Shape:
    """Raises ValueError unless the text is exactly one shape."""
    return _read_short(text) if len(text) < 200 else _read_long(text)


def _read(text: str) -> Shape:
    stack, at = [Shape("")], 0
    while at < len(text):
        if not (token := _TOKEN.match(text, at)) or len(stack) > MAX_DEPTH + 6:
            raise ValueError("not a shape")
        at, (repeat, given, leaf, opener, separator) = token.end(), token.groups()
        if leaf or opener:
            if given and leaf in HOLES:
                raise ValueError("a hole cannot be given")
            stack.append(Shape(leaf or opener, int(repeat or 1), bool(given), (separator or "").encode()))
        if not opener:
            if len(stack) == 1:
                raise ValueError("nothing to close")
            done = stack.pop()
            done.numbers = done.repeat * (done.numbers + (done.is_given or done.sign in HOLES))
            stack[-1].children.append(done)
            stack[-1].numbers += done.numbers
    if len(stack) != 1 or [child.repeat for child in stack[0].children] != [1]:
        raise ValueError("not one shape")
    return stack[0].children[0]


# Short shapes recur from span to span. A long one is read to check its layout, and again to use it.
_read_short, _read_long = lru_cache(maxsize=1024)(_read), lru_cache(maxsize=32)(_read)
