"""Match a stored text against its shape: what is there, where its holes are, and which pieces it gives."""

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from itertools import islice

from msgspec import Struct

from freshspan.layout.pieces import notes, quoting, splitting
from freshspan.layout.pieces.shapes import DROPPED, EMPTY, GROUP, KEPT, NOTE, Shape
from freshspan.restoring import swaps


class HoleKind(Enum):
    #: A note stands for one text.
    TEXT = auto()
    #: A note stands for one or more groups of lines.
    LINES = auto()
    #: `{}` or `[]` stands for an object or an array.
    EMPTIED = auto()
    #: Nothing stands for one or more items of an array.
    ITEMS = auto()


class Hole(Struct):
    """The place of one piece, or of several in a row."""

    kind: HoleKind
    numbers: list[int]
    #: What the stored text has there.
    stub: bytes = b""
    #: Of items: what followed each, and the first byte of the item after them, which tells their type.
    separator: bytes = b""
    next_item_begins: bytes = b""
    #: Of a text in an object of layout 2.
    neighbour_sizes: swaps.Sizes = swaps.NO_SIZES


class Quoted(Struct):
    """A string literal whose text has holes."""

    style: str
    inside: "Template"


#: The parts of a text in order. A text without holes is a single `bytes`.
Template = list[bytes | Hole | Quoted]


def is_whole(template: Template) -> bool:
    return len(template) == 1 and type(template[0]) is bytes


class Matcher:
    """Matches one text. Every method raises ValueError where the text no longer fits its shape."""

    def __init__(self, numbers: Sequence[int]) -> None:
        self._numbers: Iterator[int] = iter(numbers)
        self._holes: list[Hole] = []
        #: The pieces that the text gives, each with its number.
        self.given: list[tuple[int, Template]] = []
        #: By number, for those that are strings in an object of layout 2.
        self.neighbour_sizes: dict[int, swaps.Sizes] = {}
        #: Of the holes that leave no note: whether there is any, and whether any is inside a string.
        self.has_silent_hole = False
        self.has_silent_hole_in_string = False

    def match(self, text: bytes, shape: Shape, in_string: bool = False) -> Template:
        holes_before = len(self._holes)
        template = self._parts(text, shape, in_string)
        if len(self._holes) == holes_before:
            template = [text]
        if shape.is_given:
            self.given.append((next(self._numbers), template))
        return template

    def _parts(self, text: bytes, shape: Shape, in_string: bool) -> Template:
        sign = shape.sign
        if sign == KEPT:
            return [text]
        if sign == GROUP and splitting.count_lines(text) == _line_count(shape):
            return [text]
        if sign == NOTE and notes.is_note(text):
            return [self._hole(HoleKind.TEXT, 1, text, in_string)]
        if sign == EMPTY and text in notes.EMPTY_VALUES:
            return [self._hole(HoleKind.EMPTIED, 1, text, in_string)]
        if sign in quoting.STYLES and [child.repeat for child in shape.children] == [1]:
            inside = self.match(quoting.unquote(sign, text), shape.children[0], in_string=True)
            return [Quoted(sign, inside)]
        if sign == splitting.LINES:
            return self._lines(text, shape)
        if sign in splitting.SPLITTERS:
            return self._children(text, shape, in_string)
        raise ValueError("the text has changed")

    def _children(self, text: bytes, shape: Shape, in_string: bool) -> Template:
        """The members of an object, the items of an array, or the fields of a `repr`."""
        split = splitting.SPLITTERS[shape.sign](text)
        if sum(child.repeat for child in shape.children if child.sign != DROPPED) != len(split.children):
            raise ValueError("the count of children has changed")
        positions = split.shape_order(shape.sign)
        neighbours = swaps.neighbours_in(split) if shape.sign == splitting.OBJECT_IN_TEXT_ORDER else None
        holes_before = len(self._holes)
        #: By position: the hole of the items that were dropped before a child, and the child itself.
        dropped: dict[int, Template] = {}
        matched: dict[int, Template] = {}
        at = 0
        for child in shape.children:
            if child.sign == DROPPED:
                if at == len(split.children) or split.names:
                    raise ValueError("only an item before the last is ever dropped")
                hole = self._hole(HoleKind.ITEMS, child.repeat, b"", in_string)
                hole.separator = shape.separator
                hole.next_item_begins = bytes(memoryview(split.children[at])[:1])
                dropped.setdefault(at, []).append(hole)
                continue
            if child.sign != KEPT or child.is_given:
                for each in positions[at : at + child.repeat]:
                    matched[each] = self.match(bytes(split.children[each]), child, in_string)
                    if neighbours and child.sign in quoting.STYLES:
                        self._note_neighbours(child.children[0], neighbours)
            at += child.repeat
        if len(self._holes) == holes_before:
            return [text]
        first_gap, *gaps = split.gaps_in(text)
        template: Template = [first_gap]
        for at, gap in enumerate(gaps):
            template += dropped.get(at, ())
            template += matched.get(at) or [bytes(split.children[at])]
            template.append(gap)
        return template

    def _note_neighbours(self, inside: Shape, neighbours: swaps.Neighbours) -> None:
        """For the string that was matched last, whose text has the shape `inside`."""
        if inside.sign == NOTE:
            self._holes[-1].neighbour_sizes = neighbours.noted
        elif inside.is_given:
            number, (text, *_) = self.given[-1]
            own_size = {notes.note(len(text))} if isinstance(text, bytes) else set()
            self.neighbour_sizes[number] = neighbours.texts - own_size

    def _lines(self, text: bytes, shape: Shape) -> Template:
        lines = splitting.split_lines(text)
        template: Template = []
        at = 0
        for child in shape.children:
            if child.sign == DROPPED and template and isinstance(noted := template[-1], Hole):
                # One note stands for these groups too.
                noted.numbers += islice(self._numbers, child.repeat)
                continue
            count = _line_count(child) if child.sign == GROUP else 1
            if child.sign not in (GROUP, NOTE) or not count or at + count * child.repeat > len(lines):
                raise ValueError("the count of lines has changed")
            for _ in range(child.repeat):
                template.append(self._group(b"".join(lines[at : at + count]), child))
                at += count
        if at != len(lines):
            raise ValueError("the count of lines has changed")
        return template

    def _group(self, lines: bytes, shape: Shape) -> bytes | Hole:
        if shape.sign == GROUP:
            if shape.is_given:
                self.given.append((next(self._numbers), [lines]))
            return lines
        if not notes.is_note(lines.removesuffix(splitting.line_end(lines))):
            raise ValueError("a hole has changed")
        return self._hole(HoleKind.LINES, 1, lines, in_string=False)

    def _hole(self, kind: HoleKind, count: int, stub: bytes, in_string: bool) -> Hole:
        if kind in (HoleKind.EMPTIED, HoleKind.ITEMS):
            self.has_silent_hole = True
            self.has_silent_hole_in_string |= in_string
        hole = Hole(kind, list(islice(self._numbers, count)), stub)
        self._holes.append(hole)
        return hole


def _line_count(group: Shape) -> int:
    return sum(line.repeat for line in group.children)
