"""Match a stored text against its shape: what is there, where its holes are, and which pieces it gives."""

from collections.abc import Iterator, Sequence
from itertools import islice

from msgspec import Struct

from freshspan.layout.pieces import notes, quoting, splitting
from freshspan.layout.pieces.shapes import DROPPED, EMPTY, GROUP, KEPT, NOTE, Shape


class Hole(Struct):
    """Pieces in a row, each followed by `separator`. `stub` is what stands there while any is lacking."""

    numbers: Sequence[int]
    stub: bytes
    separator: bytes = b""


class Quoted(Struct):
    style: str
    inside: "Template"


#: The parts of a text in order. A text without holes is a single `bytes`.
Template = list[bytes | Hole | Quoted]


class Matcher:
    """Matches one text. Every method raises ValueError where the text no longer fits its shape."""

    def __init__(self, numbers: Sequence[int]) -> None:
        self._numbers: Iterator[int] = iter(numbers)
        self._holes = 0
        self.given: list[tuple[int, Template]] = []
        #: Of the holes that leave no note: whether there is any, and whether any is inside a string.
        self.has_silent_hole = self.has_silent_hole_in_string = False

    def match(self, text: bytes, shape: Shape, in_string: bool = False) -> Template:
        holes, sign = self._holes, shape.sign
        template: Template = []
        if sign in (NOTE, EMPTY):
            if not (notes.is_note(text) if sign == NOTE else text in notes.EMPTY_VALUES):
                raise ValueError("a hole has changed")
            template.append(self._hole(1, text, b"", is_silent=sign == EMPTY, in_string=in_string))
        elif sign in quoting.STYLES:
            if [child.repeat for child in shape.children] != [1]:
                raise ValueError("a string holds one text")
            template.append(Quoted(sign, self.match(quoting.unquote(sign, text), shape.children[0], True)))
        elif sign == splitting.LINES:
            template = self._lines(text, shape)
        elif sign in splitting.SPLITTERS:
            template = self._children(text, shape, in_string)
        elif sign == GROUP:
            if splitting.count_lines(text) != sum(line.repeat for line in shape.children):
                raise ValueError("the count of lines has changed")
        elif sign != KEPT:
            raise ValueError("this part cannot stand here")
        if self._holes == holes:
            template = [text]
        if shape.is_given:
            self.given.append((next(self._numbers), template))
        return template

    def _children(self, text: bytes, shape: Shape, in_string: bool) -> Template:
        split = splitting.SPLITTERS[shape.sign](text)
        if sum(child.repeat for child in shape.children if child.sign != DROPPED) != len(split.children):
            raise ValueError("the count of items has changed")
        holes, at, positions = self._holes, 0, split.shape_order(shape.sign)
        #: For each child that is not simply kept: the dropped items before it, and then the child itself.
        changed: dict[int, Template] = {}
        for child in shape.children:
            if child.sign == DROPPED:
                if at == len(split.children):
                    raise ValueError("the last item is never dropped")
                hole = self._hole(child.repeat, b"", shape.separator, is_silent=True, in_string=in_string)
                changed.setdefault(at, []).append(hole)
                continue
            if child.sign != KEPT or child.is_given or at in changed:
                for each in positions[at : at + child.repeat]:
                    matched = self.match(bytes(split.children[each]), child, in_string)
                    changed[each] = changed.get(each, []) + matched
            at += child.repeat
        if self._holes == holes:
            return [text]
        first, *gaps = split.gaps_in(text)
        template: Template = [first]
        for at, gap in enumerate(gaps):
            template += changed.get(at) or [bytes(split.children[at])]
            template.append(gap)
        return template

    def _lines(self, text: bytes, shape: Shape) -> Template:
        lines, at = splitting.split_lines(text), 0
        template: Template = []
        for child in shape.children:
            if child.sign == DROPPED and template and isinstance(noted := template[-1], Hole):
                noted.numbers = [*noted.numbers, *islice(self._numbers, child.repeat)]
                continue
            count = sum(line.repeat for line in child.children) if child.sign == GROUP else 1
            if child.sign not in (GROUP, NOTE) or not count or at + count * child.repeat > len(lines):
                raise ValueError("the count of lines has changed")
            for _ in range(child.repeat):
                group, at = b"".join(lines[at : at + count]), at + count
                if child.sign == GROUP:
                    template += self.match(group, Shape(KEPT, is_given=child.is_given))
                elif notes.is_note(group.removesuffix(splitting.line_end(group))):
                    template.append(self._hole(1, group, b"", is_silent=False, in_string=False))
                else:
                    raise ValueError("a hole has changed")
        if at != len(lines):
            raise ValueError("the count of lines has changed")
        return template

    def _hole(self, count: int, stub: bytes, separator: bytes, *, is_silent: bool, in_string: bool) -> Hole:
        self._holes += 1
        self.has_silent_hole |= is_silent
        self.has_silent_hole_in_string |= is_silent and in_string
        return Hole(list(islice(self._numbers, count)), stub, separator)


def is_whole(template: Template) -> bool:
    return len(template) == 1 and type(template[0]) is bytes
