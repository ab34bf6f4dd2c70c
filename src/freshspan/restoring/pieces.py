"""The pieces that the spans of each pool give or borrow, and which copy of one to prefer."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from openinference.semconv.trace import SpanAttributes

from freshspan.restoring import swaps
from freshspan.restoring.copies import Stamp, StoredCopy, keep
from freshspan.restoring.holders import Loan, NamedHolder
from freshspan.restoring.opened import Opened
from freshspan.restoring.templates import Template, is_whole

#: People mask these two together, and often nothing else.
_RAW_VALUES = (SpanAttributes.INPUT_VALUE, SpanAttributes.OUTPUT_VALUE)


@dataclass(slots=True)
class _PoolPieces:
    #: By number, and then by the family of the attribute that gave them.
    copies: dict[int, dict[str, list[StoredCopy[Template]]]] = field(default_factory=dict)
    #: A set that keeps its order.
    loans: dict[Loan, None] = field(default_factory=dict)
    neighbour_sizes: dict[int, swaps.Sizes] = field(default_factory=dict)
    #: By a piece's number and text: when a copy in the same attribute was exported with another text.
    replaced_at: dict[tuple[int, object], Stamp] = field(default_factory=dict)

    def compare(self, number: int, one: StoredCopy[Template], other: StoredCopy[Template]) -> None:
        """If two whole copies from one attribute differ, a new mask began between them."""
        if one.content != other.content:
            older, newer = (one, other) if one.stamp < other.stamp else (other, one)
            key = (number, older.content[0])
            self.replaced_at[key] = max(newer.stamp, self.replaced_at.get(key, newer.stamp))

    def is_outdated(self, number: int, copy: StoredCopy[Template]) -> bool:
        """Whether this very text is known to have been masked since, in whichever attribute."""
        if not self.replaced_at or not copy.is_whole:
            return False
        return copy.stamp < self.replaced_at.get((number, copy.content[0]), copy.stamp)


_NO_PIECES = _PoolPieces()


class PieceIndex:
    def __init__(self) -> None:
        self._pools: dict[str, _PoolPieces] = {}

    def add(self, opened: Opened) -> None:
        if opened.pool not in self._pools:
            self._pools[opened.pool] = _PoolPieces()
        pool = self._pools[opened.pool]
        for text in opened.texts:
            if text.has_changed:
                continue
            for number, template in text.matcher.given:
                copies = pool.copies.setdefault(number, {}).setdefault(text.family, [])
                copy = StoredCopy(opened.stamp, is_whole(template), template)
                if copy.is_whole and copies and copies[-1].is_whole:
                    pool.compare(number, copy, copies[-1])
                keep(copies, copy)
            for number, sizes in text.matcher.neighbour_sizes.items():
                pool.neighbour_sizes[number] = pool.neighbour_sizes.get(number, swaps.NO_SIZES) | sizes
        for entry in opened.layout.holders:
            if entry.pieces:
                pool.loans[Loan.of(NamedHolder.of(entry), entry.pieces, entry.their_pieces)] = None

    def copies(self, pool: str, number: int, family: str) -> list[tuple[str, Template]]:
        """The copies for a hole in an attribute of this family, each with the pool that numbers its holes.

        First comes the one that a mask on that attribute would most likely have reached.
        """
        places = [(pool, number)]
        places += [(holder.pool, theirs) for holder, theirs in self._borrowed(pool, number)]
        ranked = []
        for its_pool, its_number in places:
            pieces = self._of(its_pool)
            for giver, copies in pieces.copies.get(its_number, {}).items():
                for copy in copies:
                    is_current = not pieces.is_outdated(its_number, copy)
                    rank = (is_current, _closeness(family, giver), copy.stamp, copy.is_whole)
                    ranked.append((rank, its_pool, copy.content))
        ranked.sort(key=lambda each: each[0], reverse=True)
        return [(its_pool, template) for _, its_pool, template in ranked]

    def holders(self, pool: str, number: int) -> set[NamedHolder]:
        """The spans from which the pool has borrowed this piece, whether they are at hand or not."""
        return {holder for holder, _ in self._borrowed(pool, number)}

    def neighbour_sizes(self, pool: str, number: int) -> swaps.Sizes:
        return self._of(pool).neighbour_sizes.get(number, swaps.NO_SIZES)

    def _borrowed(self, pool: str, number: int) -> Iterator[tuple[NamedHolder, int]]:
        for loan in self._of(pool).loans:
            theirs = loan.their_number(number)
            if theirs is not None:
                yield loan.holder, theirs

    def _of(self, pool: str) -> _PoolPieces:
        return self._pools.get(pool, _NO_PIECES)


def _closeness(taker: str, giver: str) -> int:
    """How likely it is that a mask which covers the one attribute covers the other."""
    if giver == taker:
        return 2
    return 1 if giver in _RAW_VALUES and taker in _RAW_VALUES else 0
