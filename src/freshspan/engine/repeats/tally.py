"""Keep count of the pieces that one span gives to its pool, and of those that it takes from it.

A span **gives** a piece when it stores the text and its layout numbers it. It **takes** a piece when it
leaves a hole for it, which it may do only if the piece is **at hand**: delivered, or travelling in the same
request.
"""

import math
from collections.abc import Mapping, Sequence

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from freshspan.engine.repeats.pool import AT_LEAST, IN_LEDGER, SAME_REQUEST_ONLY, Level, Piece, Pool, bit_of
from freshspan.engine.repeats.rules import RepeatedText

#: A piece is made of other pieces at most this many levels deep, so that a loss does not spread far.
_MAX_PIECE_DEPTH = 6


class Checkpoint(Struct, gc=False):
    """A tally's counts just before the inside of a value is cut."""

    depth: int
    growths: int


class Tally:
    """It changes nothing in the pool but to number new pieces.

    Args:
        request: The number of the pool's request that the span will be in. With 0, no catch-up is due.
        in_request: The pieces that this request carries so far, each with a bit mask of levels.
    """

    def __init__(self, pool: Pool, request: int, in_request: Mapping[Piece, int], trace_id: int) -> None:
        self._pool, self._request, self._in_request, self._trace_id = pool, request, in_request, trace_id
        #: The number of each hole and each given piece, in the order in which their shapes end.
        self.numbers: list[int] = []
        #: The pieces that the span gives, each with a bit mask of levels.
        self.given: dict[Piece, int] = {}
        #: Whether a piece that might have been left out was seen before, but never given.
        self.has_seen_before = False
        #: How many values so far had parts that repeat beside others that may be new, as a growing state has.
        self._growths = 0
        #: How many pieces deep the holes of the current value go.
        self._depth = 0
        self.begin_text(Level.OTHER_SPAN, stands_alone=False, in_ledger=False)

    def begin_text(self, level: Level, *, stands_alone: bool, in_ledger: bool) -> None:
        """A text that `stands_alone` relies on no earlier request. One `in_ledger` is resent with that."""
        self.level = level
        self._mask = bit_of(level) | (IN_LEDGER if in_ledger else 0)
        self._must_be_good_at = math.inf if stands_alone else self._request

    # Questions

    def digest(self, text: bytes) -> int:
        return xxh3_64_intdigest(text, self._pool.seed)

    def find(self, digest: int) -> Piece | None:
        return self._pool.pieces.get(digest)

    def is_at_hand(self, piece: Piece) -> bool:
        """Whether whoever has this span can count on having the piece too."""
        if piece.delivery.good_before[self.level] > self._must_be_good_at:
            return True
        travelling = self._in_request.get(piece, 0) | self.given.get(piece, 0)
        return bool(travelling & AT_LEAST[self.level])

    def may_take(self, piece: Piece, when: RepeatedText) -> bool:
        """Whether a text may become a note, under a rule that says `when`."""
        if when is RepeatedText.GOES:
            return self.is_at_hand(piece)
        if when is RepeatedText.GOES_IF_OLD:
            return self.is_at_hand(piece) and piece.trace_id != self._trace_id
        return when is RepeatedText.GOES_IF_SHOWN and self._is_shown_and_was_raw(piece)

    def _is_shown_and_was_raw(self, piece: Piece) -> bool:
        """Whether a viewer shows it on this span, and an earlier call carried it in raw form."""
        is_shown = self.given.get(piece, 0) & bit_of(Level.VIEWED)
        was_raw = piece.delivery.first[Level.CALL] or self._in_request.get(piece, 0) & bit_of(Level.CALL)
        return bool(is_shown and was_raw)

    # Taking and giving

    def take(self, piece: Piece) -> None:
        self.numbers.append(piece.number)
        self._depth = max(self._depth, piece.depth + 1)

    def take_run(self, pieces: Sequence[Piece]) -> None:
        """Take some of an array's items, or of a text's lines."""
        for piece in pieces:
            self.take(piece)
        self.note_growth()

    def give(self, digest: int, after: Piece | None = None) -> Piece:
        """`after` is the piece before it, in an array or a text."""
        piece = self.find(digest) or self._pool.add(digest, self._trace_id, after)
        self.numbers.append(piece.number)
        self.given[piece] = self.given.get(piece, 0) | self._mask
        return piece

    # A value that is made of pieces: call `enter`, cut its inside, and then call one of the two `leave`s.

    def enter(self) -> Checkpoint:
        before = Checkpoint(self._depth, self._growths)
        self._depth = 0
        return before

    def note_growth(self) -> None:
        self._growths += 1

    def is_growing(self, before: Checkpoint) -> bool:
        """Whether the value seems to be an earlier one with more added, and so will not come again."""
        return self._growths > before.growths

    def leave(self, before: Checkpoint) -> None:
        """The value itself is no piece."""
        self._depth = max(self._depth, before.depth)

    def leave_and_give(
        self, before: Checkpoint, digest: int, after: Piece | None = None, *, same_request_only: bool = False
    ) -> Piece | None:
        """Give the value too, unless it is made of pieces too many levels deep."""
        depth = self._depth
        self.leave(before)
        if depth > _MAX_PIECE_DEPTH:
            return None
        piece = self.give(digest, after)
        piece.depth = max(piece.depth, depth)
        if same_request_only:
            self.given[piece] |= SAME_REQUEST_ONLY
        return piece
