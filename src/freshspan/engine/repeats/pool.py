"""A pool numbers the pieces of text of one session or trace, and knows which have been delivered.

The invariants on which `restore` rests:

- Within a pool, a number always means the same text.
- A span leaves out only pieces that were delivered, or that it or its own request carries.
- It relies only on spans and attributes of its own level or a higher one.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from functools import lru_cache
from itertools import count
from typing import TYPE_CHECKING

from msgspec import Struct

from freshspan.engine.history import catch_ups
from freshspan.engine.lately import Lately
from freshspan.engine.repeats.extent import Extent
from freshspan.layout.attributes import new_id

if TYPE_CHECKING:
    from freshspan.engine.sharing.holders import Holder

# Bytes of memory, rounded up from what benchmarks/state.py measures.
_POOL_BYTES, _PIECE_BYTES = 1700, 240
#: Numbers come in blocks of this many. Each array gets a block of its own, so that its items have
#: consecutive numbers however it grows, and a layout can name them all as one run.
_BLOCK = 1000


class Level(IntEnum):
    """People drop chain spans or raw requests in a collector, so nothing relies on a lower level."""

    #: Any attribute of a span that is no model call.
    OTHER_SPAN = 0
    #: The raw forms of a model call, such as `input.value`.
    CALL = 1
    #: The forms of a model call that viewers read.
    VIEWED = 2


def bit_of(level: Level) -> int:
    return 1 << level


# A request carries a piece at one or more levels, which make a bit mask. That mask has two more flags.
#: The piece is part of a message, which its ledger will send again.
IN_LEDGER = 0b01000
#: Later requests must not rely on the piece.
SAME_REQUEST_ONLY = 0b10000

#: For each level, the bits of it and the higher ones.
AT_LEAST = (0b111, 0b110, 0b100)


class Delivery(Struct, frozen=True):
    """What is known of a piece's delivery. By level, as numbers of the pool's requests."""

    #: Requests before this one may leave the piece out. Then a catch-up is due.
    good_before: tuple[float, ...] = (0, 0, 0)
    #: The request that first carried it, or 0.
    first: tuple[int, ...] = (0, 0, 0)


class Piece(Struct, eq=False, gc=False):
    number: int
    digest: int
    #: The trace in which it was first seen, or 0 if that was another session's.
    trace_id: int
    delivery: Delivery = Delivery()
    #: How many other pieces deep restoring it may go.
    depth: int = 0
    #: Of a text, once they have been counted.
    lines: int = 0


class KnownString(Struct, gc=False):
    """What a long string was found to hold, so that it need not be decoded on every call."""

    style: str
    digest: int
    size: int


@dataclass(slots=True, eq=False)
class Pool:
    owner: bytes
    #: The trace whose end is its end, or None if it is a session's.
    trace_id: int | None
    #: When its first span began, by the clock of spans and marks.
    opened_at: int
    #: When it was made and last used, by the clock of eviction.
    born: float
    used: float
    #: For digests. It is secret, so that nobody can write a text that has another's digest.
    seed: int
    id: str = field(default_factory=new_id)
    #: How many requests with a span of it were delivered.
    requests: int = 0
    extent: Extent = field(default_factory=Extent)
    #: How often a delivered span of it has turned out to be lost.
    losses: int = 0
    #: The store's `unknown_deletions` when its spans were last known to be there.
    deletions_checked: int = 0
    #: For mending after a crash: its recent requests, and how many it must have had before the next mend.
    requests_lately: Lately = field(default_factory=Lately)
    next_mend: int = 0
    #: The spans of other sessions from which its own have borrowed.
    holders: tuple["Holder", ...] = ()
    #: By digest.
    pieces: dict[int, Piece] = field(default_factory=dict)
    #: By the digest of the string as written, with its quotes and escapes.
    strings: dict[int, KnownString] = field(default_factory=dict)
    # Counters and not sums, so that threads that draft at once never share a number.
    _blocks: Iterator[int] = field(default_factory=lambda: count(_BLOCK, _BLOCK))
    #: The numbers for pieces that follow no other.
    _loose: Iterator[int] = field(default_factory=lambda: iter(range(_BLOCK)))
    #: For the last item of each array so far, the numbers that are kept for the items after it.
    _following: dict[int, Iterator[int]] = field(default_factory=dict)

    def add(self, digest: int, trace_id: int, after: Piece | None) -> Piece:
        """Number a new piece. `after` is the item before it, if it is in an array."""
        numbers = self._following.pop(after.number, None) if after else self._loose
        if numbers is None or (number := next(numbers, None)) is None:
            number = next(self._blocks)
            numbers = iter(range(number + 1, number + _BLOCK))
        if after:
            self._following[number] = numbers
        else:
            self._loose = numbers
        return self.pieces.setdefault(digest, Piece(number, digest, trace_id))

    def settle(self, carried: Iterable[tuple[Piece, int]], resend: bool, now: float) -> None:
        """A request was delivered with these pieces, each at the levels in its bit mask."""
        self.requests += 1
        self.requests_lately.note(self.requests, now)
        for piece, levels in carried:
            if not levels & SAME_REQUEST_ONLY:
                piece.delivery = _delivered(piece.delivery, levels, self.requests, resend)

    def send_again(self, first_request: float) -> None:
        """Count as undelivered the pieces that this request or a later one was the first to carry."""
        for piece in list(self.pieces.values()):
            if max(piece.delivery.first) >= first_request:
                piece.delivery = Delivery()

    def memory(self) -> int:
        return _POOL_BYTES + _PIECE_BYTES * (len(self.pieces) + len(self._following) + len(self.strings))


@lru_cache(maxsize=256)
def _delivered(before: Delivery, levels: int, request: int, resend: bool) -> Delivery:
    """Cached, so that the pieces of one request share the result."""
    good_before, first = list(before.good_before), list(before.first)
    for level in Level:
        if levels & bit_of(level):
            first[level] = first[level] or request
            due = catch_ups.of_piece(first[level], request, bool(levels & IN_LEDGER)) if resend else math.inf
            for lower in range(level + 1):
                good_before[lower] = max(good_before[lower], due)
    return Delivery(tuple(good_before), tuple(first))
