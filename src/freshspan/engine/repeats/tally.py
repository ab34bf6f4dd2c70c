"""Keep count of the pieces that one span gives to its pool, and of those that it takes from it.

A span **gives** a piece when it stores the text and its layout numbers it. It **takes** a piece when it
leaves a hole for it, which it may do only if the piece is **at hand**: delivered, or travelling in the same
request. Under `share_within="service"`, a piece that three holders have is at hand too, and to take it is to
borrow it.
"""

import math
from collections.abc import Mapping, Sequence

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from freshspan.engine.repeats.pool import AT_LEAST, IN_LEDGER, SAME_REQUEST_ONLY, Level, Piece, Pool, bit_of
from freshspan.engine.repeats.rules import RepeatedText, Rule
from freshspan.engine.sharing.loans import Loans

#: A piece is made of other pieces at most this many levels deep, so that a loss does not spread far.
_MAX_PIECE_DEPTH = 6


class Checkpoint(Struct, gc=False):
    """A tally's counts just before the inside of a value is cut."""

    depth: int
    growths: int
    reliances: int


class Tally:
    """It changes nothing in the pool but to number new pieces.

    Args:
        request: The number of the pool's request that the span will be in. With 0, no catch-up is due.
        in_request: The pieces that this request carries so far, each with a bit mask of levels.
        loans: Where to note what the span borrows, if it may.
    """

    def __init__(
        self, pool: Pool, request: int, in_request: Mapping[Piece, int], trace_id: int, loans: Loans | None
    ) -> None:
        self._pool, self._request, self._in_request, self._trace_id = pool, request, in_request, trace_id
        self.loans = loans
        self.known_strings = pool.strings
        #: The number of each hole and each given piece, in the order in which their shapes end.
        self.numbers: list[int] = []
        #: The pieces that the span gives or borrows, each with a bit mask of levels.
        self.given: dict[Piece, int] = {}
        #: Whether a piece that might have been left out was seen before, but never given.
        self.has_seen_before = False
        #: How many values so far had parts that repeat beside others that may be new, as a growing state has.
        self._growths = 0
        #: How many pieces deep the holes of the current value go.
        self._depth = 0

        # A span may offer to other sessions only what it needs no other span for.
        #: The pieces that it gives and that are whole with this span alone, and how often it took any other.
        self._self_contained: set[Piece] = set()
        self._reliances = 0
        #: Where it did so: the attribute's key and, if that is an array, the item's index.
        self.relying: set[tuple[str, int | None]] = set()
        #: The self-contained pieces of its instructions and tools, each with its highest level.
        self.shareable: dict[Piece, Level] = {}
        self.begin_text("", Level.OTHER_SPAN, stands_alone=False, in_ledger=False)

    def begin_text(self, key: str, level: Level, *, stands_alone: bool, in_ledger: bool) -> None:
        """A text that `stands_alone` relies on no earlier request.

        A text that is `in_ledger` is sent again by its ledger's catch-ups, so the pool need not do that.
        """
        self.level, self._key = level, key
        #: The cutter sets this while it is in an item of an attribute that is an array.
        self.item: int | None = None
        self._mask = bit_of(level) | (IN_LEDGER if in_ledger else 0)
        self._needed_for_request = math.inf if stands_alone else self._request

    # Questions

    def digest(self, text: bytes) -> int:
        return xxh3_64_intdigest(text, self._pool.seed)

    def find(self, digest: int) -> Piece | None:
        """The piece with this digest, if the pool has seen it or it can be borrowed."""
        piece = self._pool.pieces.get(digest)
        if piece is None and self.loans and self.loans.lenders(digest, self.level):
            return self._pool.add(digest, trace_id=0, after=None)
        return piece

    def is_at_hand(self, piece: Piece) -> bool:
        """Whether whoever has this span can count on having the piece too."""
        return self._is_in_pool(piece) or bool(self.loans and self.loans.lenders(piece.digest, self.level))

    def _is_in_pool(self, piece: Piece) -> bool:
        if piece.delivery.good_before[self.level] > self._needed_for_request:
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

    def take(self, piece: Piece, size: int) -> None:
        self.numbers.append(piece.number)
        self._depth = max(self._depth, piece.depth + 1)
        if piece not in self._self_contained:
            self._reliances += 1
            self.relying.add((self._key, self.item))
        if self.loans and not self._is_in_pool(piece):
            self.loans.borrow(piece.number, self.loans.lenders(piece.digest, self.level), size)
            self.given[piece] = self.given.get(piece, 0) | self._mask

    def take_run(self, pieces: Sequence[Piece | None], texts: Sequence[bytes]) -> None:
        """Take some of an array's items, or of a text's groups of lines."""
        for piece, text in zip(pieces, texts, strict=True):
            assert piece, "only pieces that are at hand are taken"
            self.take(piece, len(text))
        self.note_growth()

    def give(self, digest: int, rule: Rule, after: Piece | None = None) -> Piece:
        """Give a text that has no holes. `after` is the piece before it, in an array or a text."""
        piece = self._give(digest, after)
        self._note_self_contained(piece, rule)
        return piece

    def _note_self_contained(self, piece: Piece, rule: Rule) -> None:
        self._self_contained.add(piece)
        if rule.is_shareable:
            # Texts are cut from the highest level down.
            self.shareable.setdefault(piece, self.level)

    def _give(self, digest: int, after: Piece | None) -> Piece:
        piece = self._pool.pieces.get(digest) or self._pool.add(digest, self._trace_id, after)
        self.numbers.append(piece.number)
        self.given[piece] = self.given.get(piece, 0) | self._mask
        return piece

    # A value that is made of pieces: call `enter`, cut its inside, and then call one of the two `leave`s.

    def enter(self) -> Checkpoint:
        before = Checkpoint(self._depth, self._growths, self._reliances)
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
        self,
        before: Checkpoint,
        digest: int,
        rule: Rule,
        after: Piece | None = None,
        *,
        same_request_only: bool = False,
    ) -> Piece | None:
        """Give the value too, unless it is made of pieces too many levels deep."""
        depth = self._depth
        self.leave(before)
        if depth > _MAX_PIECE_DEPTH:
            return None
        piece = self._give(digest, after)
        piece.depth = max(piece.depth, depth)
        if same_request_only:
            self.given[piece] |= SAME_REQUEST_ONLY
        if self._reliances == before.reliances:
            self._note_self_contained(piece, rule)
        return piece
