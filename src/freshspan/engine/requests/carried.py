"""What a span or a request carries, which counts as delivered once that request has succeeded."""

from msgspec import Struct

from freshspan.engine.history.ledger import Ledger, Numbering
from freshspan.engine.repeats.pool import Piece, Pool
from freshspan.engine.sharing.holders import Holder, Offering


class Carried(Struct):
    ledgers: set[Ledger] = set()
    #: Of each list, the numbers that were due.
    numbers: dict[Numbering, set[int]] = {}
    #: The pieces given, each with a bit mask of levels.
    pieces: dict[Pool, dict[Piece, int]] = {}
    #: Each pool's `losses` when its first span here was drafted. After a further loss, these spans may
    #: rely on content that never arrived, and so settle nothing.
    losses_known: dict[Pool, int] = {}
    #: What its spans offer to other sessions, and the holders from which each pool's spans borrow.
    offerings: dict[Pool, list[Offering]] = {}
    holders: dict[Pool, set[Holder]] = {}
    #: Whether these are messages that go ahead of their call.
    is_ahead: bool = False
    #: Those for which the request settles nothing, as the backend may hold its spans in another form already.
    maybe_duplicated: set[Ledger | Pool] = set()

    def add(self, more: "Carried") -> None:
        self.ledgers |= more.ledgers
        self.maybe_duplicated |= more.maybe_duplicated
        self.is_ahead = more.is_ahead
        for pool, offerings in more.offerings.items():
            self.offerings.setdefault(pool, []).extend(offerings)
        for pool, holders in more.holders.items():
            self.holders.setdefault(pool, set()).update(holders)
        for numbering, numbers in more.numbers.items():
            self.numbers.setdefault(numbering, set()).update(numbers)
        for pool, pieces in more.pieces.items():
            levels = self.pieces.setdefault(pool, {})
            for piece, mask in pieces.items():
                levels[piece] = levels.get(piece, 0) | mask

    def counts_for(self, whose: Ledger | Pool) -> bool:
        """Whether what it carries of this ledger or pool may count as delivered."""
        pool = whose.pool if isinstance(whose, Ledger) else whose
        return whose not in self.maybe_duplicated and self.losses_known.get(pool, pool.losses) == pool.losses


#: Never added to.
NOTHING = Carried()
