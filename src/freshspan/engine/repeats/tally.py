"""Which pieces one span gives to its pool, and which it takes from it."""

import math
from collections.abc import Mapping, Sequence

from freshspan.engine.repeats.pool import AT_LEAST, IN_LEDGER, PASSING, Level, Piece, Pool

#: A piece is made of other pieces at most this many levels deep, so that a loss does not spread far.
_MAX_PIECE_DEPTH = 6
_CALL, _VIEWED = int(Level.CALL), AT_LEAST[Level.VIEWED]


class Tally:
    """It changes nothing in the pool but to number new pieces.

    Args:
        request: The number of the pool's request that the span will be in. With 0, no catch-up is due.
        in_request: The pieces that this request carries so far, each with a bit mask of levels.
    """

    def __init__(self, pool: Pool, request: int, in_request: Mapping[Piece, int], trace_id: int) -> None:
        self._pool, self._request, self._in_request, self._trace_id = pool, request, in_request, trace_id
        self.find, self.seed, self.literals = pool.pieces.get, pool.seed, pool.literals
        self.reset()

    def reset(self) -> None:
        #: The number of each hole and each given piece, in the order in which their shapes end.
        self.numbers: list[int] = []
        #: The pieces that the span gives, each with a bit mask of levels.
        self.given: dict[Piece, int] = {}
        #: Whether a piece that might have been left out was seen before, but never given.
        self.has_seen_before = False
        #: How many values so far had parts that repeat beside others that may be new, as a growing state has.
        self.growths = self._depth = 0

    def begin_text(self, level: int, stands_alone: bool, in_ledger: bool) -> None:
        """A text that `stands_alone` relies on no earlier request."""
        self.level, self._mask = level, 1 << level | IN_LEDGER * in_ledger
        self._due_by = math.inf if stands_alone else self._request

    def is_at_hand(self, piece: Piece) -> bool:
        """Whether whoever has this span can count on having the piece too."""
        return (
            piece.delivery.good_before[self.level] > self._due_by
            or (self._in_request.get(piece, 0) | self.given.get(piece, 0)) & AT_LEAST[self.level] > 0
        )

    def are_at_hand(self, pieces: Sequence[Piece | None]) -> list[bool]:
        level, due_by, enough, in_request = (
            self.level,
            self._due_by,
            AT_LEAST[self.level],
            self._in_request.get,
        )
        # The first two tests settle the usual cases without a call for each piece.
        return [
            piece is not None
            and (
                piece.delivery.good_before[level] > due_by
                or in_request(piece, 0) & enough > 0
                or self.is_at_hand(piece)
            )
            for piece in pieces
        ]

    def is_shown_and_was_raw(self, piece: Piece) -> bool:
        """Whether a viewer shows it on this span, and an earlier call carried it in raw form."""
        return self.given.get(piece, 0) & _VIEWED > 0 and (
            piece.delivery.first[_CALL] > 0 or self._in_request.get(piece, 0) >> _CALL & 1 > 0
        )

    def is_of_this_trace(self, piece: Piece) -> bool:
        return piece.trace_id == self._trace_id

    def take(self, piece: Piece) -> None:
        self.numbers.append(piece.number)
        if piece.depth >= self._depth:
            self._depth = piece.depth + 1

    def drop(self, pieces: Sequence[Piece]) -> None:
        self.numbers += [piece.number for piece in pieces]
        self._depth = max(self._depth, max([piece.depth for piece in pieces]) + 1)
        self.growths += 1

    def give(self, digest: int, after: Piece | None = None) -> Piece:
        """`after` is the piece before it, in an array or a text."""
        piece = self.find(digest) or self._pool.add(digest, self._trace_id, after)
        self.numbers.append(piece.number)
        self.given[piece] = self.given.get(piece, 0) | self._mask
        return piece

    def enter(self) -> int:
        """Before the inside of a value is cut. Pass the result to `leave`."""
        outer_depth, self._depth = self._depth, 0
        return outer_depth

    def leave(
        self, outer_depth: int, digest: int | None, after: Piece | None = None, is_passing: bool = False
    ) -> Piece | None:
        """Give the value with this digest, unless it is made of pieces too many levels deep.

        One that `is_passing`, such as a text that grows, will not come again for a catch-up to mend its
        loss. So only its own request may rely on it.
        """
        if (depth := self._depth) < outer_depth:
            self._depth = outer_depth
        if digest is None or depth > _MAX_PIECE_DEPTH:
            return None
        piece = self.give(digest, after)
        if depth > piece.depth:
            piece.depth = depth
        if is_passing:
            self.given[piece] |= PASSING
        return piece
