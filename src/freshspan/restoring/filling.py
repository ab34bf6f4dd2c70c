"""Fill the holes of a span's texts with pieces. A hole that stays open gets a note."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from freshspan.layout.pieces import MAX_TEXT_BYTES, notes, quoting
from freshspan.restoring import gap_notes, swaps
from freshspan.restoring.holders import NamedHolder
from freshspan.restoring.opened import MatchedText, Opened
from freshspan.restoring.pieces import PieceIndex
from freshspan.restoring.templates import Hole, HoleKind, Quoted, Template
from freshspan.spans import Changes, Span, changed_content

#: Far more than export makes: pieces within pieces, and strings within strings.
_MAX_DEPTH = 100
#: Filled pieces are remembered from span to span until they take this much memory.
_MAX_REMEMBERED_BYTES = 32 * 2**20
_ENTRY_BYTES = 100
#: The pieces that are built on the way to one span's texts may take this much.
_MAX_BUILT_BYTES = 8 * MAX_TEXT_BYTES


class FillsTooLarge(ValueError):
    """The span would grow past the size that it may have."""


@dataclass(slots=True)
class LackingPieces:
    #: The numbers of the pieces. A run of lines is one part of a text, and counts by its first.
    parts: set[int] = field(default_factory=set)
    #: The spans that should have had any of them, or anything inside them.
    holders: set[NamedHolder] = field(default_factory=set)


@dataclass(slots=True)
class FilledSpan:
    span: Span
    #: The bytes of the texts that had holes.
    size: int = 0
    #: The texts in which gap notes now stand.
    incomplete: list[MatchedText] = field(default_factory=list)
    lacking: LackingPieces = field(default_factory=LackingPieces)


class HoleFiller:
    """It remembers the pieces that it has filled, so make a new one when the index changes."""

    def __init__(self, index: PieceIndex) -> None:
        self._index = index
        #: By the family that asked and the pool, and then by number. None for a piece that is lacking.
        self._known: dict[tuple[str, str], dict[int, bytes | None]] = {}
        #: For each of those that are lacking, by pool and number, the holders that could have helped.
        self._holders: dict[tuple[str, int], set[NamedHolder]] = {}
        self._known_bytes = 0
        #: While a text is filled: its attribute's family, and how many bytes it may have.
        self._family = ""
        self._room = 0

    def fill(self, opened: Opened, texts: Sequence[MatchedText], room: float = MAX_TEXT_BYTES) -> FilledSpan:
        """The span with these texts filled. Raises `FillsTooLarge` if they would take more than `room`."""
        if self._known_bytes > _MAX_REMEMBERED_BYTES:
            self._forget()
        filled = FilledSpan(opened.span)
        changes: Changes = {}
        for text in texts:
            if text.template is None or not text.has_holes:
                continue
            self._family = text.family
            self._room = int(min(room, MAX_TEXT_BYTES)) - filled.size
            lacking = LackingPieces()
            try:
                value = self._joined(text.template, opened.pool, lacking, 0)
            except FillsTooLarge:
                # The pieces that were under way would pass for lacking.
                self._forget()
                raise
            changes.setdefault(text.layout.event, {})[text.layout.attribute] = value.decode()
            filled.size += len(value)
            if lacking.parts:
                filled.incomplete.append(text)
                filled.lacking.parts |= lacking.parts
                filled.lacking.holders |= lacking.holders
        span = opened.span
        filled.span = span.with_content(*changed_content(span.attributes, span.events, changes))
        return filled

    def _forget(self) -> None:
        self._known.clear()
        self._holders.clear()
        self._known_bytes = 0

    def _joined(self, template: Template, pool: str, lacking: LackingPieces, depth: int) -> bytes:
        parts, size = [], 0
        for part in template:
            if isinstance(part, Hole):
                part = self._hole(part, pool, lacking, depth)
            elif isinstance(part, Quoted):
                part = quoting.quote(part.style, self._joined(part.inside, pool, lacking, depth + 1))
            parts.append(part)
            size += len(part)
            if size > self._room:
                raise FillsTooLarge
        return b"".join(parts)

    def _hole(self, hole: Hole, pool: str, lacking: LackingPieces, depth: int) -> bytes:
        known = self._known.setdefault((self._family, pool), {})
        pieces = [known.get(number) or self._piece(pool, number, depth + 1) for number in hole.numbers]
        if pieces[0] and not self._fits(hole, pool, pieces[0]):
            pieces[0] = None
        found = [piece for piece in pieces if piece]
        if sum(map(len, found)) + len(hole.separator) * len(found) > self._room:
            raise FillsTooLarge
        if len(found) == len(pieces):
            return hole.separator.join(found) + hole.separator
        numbers = [number for number, piece in zip(hole.numbers, pieces, strict=True) if not piece]
        lacking.parts.update(numbers[:1] if hole.kind is HoleKind.LINES else numbers)
        for number in numbers:
            lacking.holders.update(self._holders.get((pool, number), ()))
        return gap_notes.in_hole(hole, pieces)

    def _fits(self, hole: Hole, pool: str, piece: bytes) -> bool:
        """Whether what the hole's stub tells of its piece is true of this one."""
        if hole.kind is HoleKind.EMPTIED:
            return notes.emptied(piece) == hole.stub
        if hole.kind is HoleKind.TEXT:
            beside_piece = self._index.neighbour_sizes(pool, hole.numbers[0])
            return not swaps.is_swapped(hole.stub, hole.neighbour_sizes, piece, beside_piece)
        return True

    def _piece(self, pool: str, number: int, depth: int) -> bytes | None:
        """The most preferred copy whose own holes can all be filled."""
        known = self._known[self._family, pool]
        if number in known or depth > _MAX_DEPTH:
            return None
        # Until it is filled, a piece that leads back to it finds it lacking.
        known[number] = None
        self._known_bytes += _ENTRY_BYTES
        holders: set[NamedHolder] = set()
        for its_pool, template in self._index.copies(pool, number, self._family):
            lacking = LackingPieces()
            text = self._joined(template, its_pool, lacking, depth)
            if not lacking.parts:
                known[number] = text
                # A whole copy is the index's own object, and takes no further memory.
                self._known_bytes += 0 if text is template[0] else len(text)
                if self._known_bytes > _MAX_BUILT_BYTES:
                    raise FillsTooLarge
                return text
            holders |= lacking.holders
        holders |= self._index.holders(pool, number)
        if holders:
            self._holders[pool, number] = holders
        return None
