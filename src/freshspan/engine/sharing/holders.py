"""Which delivered spans hold which instructions and tools."""

import os
from collections import OrderedDict
from collections.abc import Hashable, Iterable

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from freshspan.engine.repeats.pool import Level

HOLDERS_NEEDED = 3
#: After this long a holder is replaced, so that no span relies on another session's from long before.
RENEWAL_SECONDS = 10 * 60

# Bytes of memory, rounded up from what benchmarks/state.py measures.
_HOLDER_BYTES, _OFFER_BYTES = 900, 330


class Holder(Struct, eq=False):
    """A model call that carries instructions or tools in full."""

    #: A digest of its resource and credential.
    service: bytes
    trace_id: int
    span_id: int
    pool_id: str
    #: Digests, or None where the span names none.
    session: bytes | None
    user: bytes | None
    #: Set at its delivery: which request it was in, when, and the keys of what it offers.
    request: int = 0
    delivered_at: float = 0
    keys: list[Hashable] = []
    is_lost: bool = False

    def is_independent_of(self, other: "Holder") -> bool:
        """Whether no single loss or deletion takes both."""
        if self.request == other.request or self.trace_id == other.trace_id:
            return False
        is_same_session = self.session is not None and self.session == other.session
        is_same_user = self.user is not None and self.user == other.user
        return not (is_same_session or is_same_user)


class Offer(Struct, gc=False):
    holder: Holder
    #: The piece's number in the holder's pool, or the item's in its ledger.
    number: int
    level: Level


class Offering(Struct):
    """All that one span offers, by key: a piece's digest, or an item's service, address and digest."""

    holder: Holder
    offers: dict[Hashable, Offer] = {}


class HolderTable:
    """Change it under the store's lock. `lenders` needs none, since entries are replaced and not changed."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._secret = int.from_bytes(os.urandom(8), "big")
        self._requests = 0
        self.memory = 0
        self._offers: dict[Hashable, tuple[Offer, ...]] = {}
        #: Oldest first.
        self._holders: OrderedDict[Holder, None] = OrderedDict()
        self._holders_of_pool: dict[str, set[Holder]] = {}

    def seed_for(self, service: bytes) -> int:
        """All pools of a service digest their pieces with this seed, so that digests can be compared."""
        return xxh3_64_intdigest(service, self._secret)

    def lenders(self, service: bytes, key: Hashable, level: Level) -> tuple[Offer, ...]:
        """The three offers on which an attribute of this level may rely, or none."""
        offers = self._offers.get(key, ())
        if len(offers) < HOLDERS_NEEDED:
            return ()
        is_fit = all(offer.level >= level and offer.holder.service == service for offer in offers)
        return offers if is_fit else ()

    def has_holder_in(self, pool_id: str) -> bool:
        return pool_id in self._holders_of_pool

    def add(self, offerings: Iterable[Offering], now: float) -> None:
        """One request was delivered, whose spans offer these."""
        self._requests += 1
        for offering in offerings:
            holder = offering.holder
            holder.request, holder.delivered_at = self._requests, now
            holder.keys = [key for key, offer in offering.offers.items() if self._accept(key, offer)]
            if holder.keys:
                self._holders[holder] = None
                self._holders_of_pool.setdefault(holder.pool_id, set()).add(holder)
                self.memory += _memory_of(holder)
        # Lack of room only brings a renewal forward.
        while self.memory > self._max_bytes:
            self._retire(next(iter(self._holders)))

    def renew(self, now: float) -> None:
        """Retire the holders that are too old. The next call that has their content then takes over."""
        while self._holders and now - (oldest := next(iter(self._holders))).delivered_at > RENEWAL_SECONDS:
            self._retire(oldest)

    def renew_all(self) -> None:
        for holder in list(self._holders):
            self._retire(holder)

    def note_loss(self, pool_id: str) -> None:
        """Spans of this pool were lost or deleted."""
        for holder in list(self._holders_of_pool.get(pool_id, ())):
            holder.is_lost = True
            self._retire(holder)

    def _accept(self, key: Hashable, offer: Offer) -> bool:
        others = self._offers.get(key, ())
        if len(others) == HOLDERS_NEEDED:
            # More attributes can rely on a higher level, so such an offer replaces a lower one.
            lowest = min(others, key=lambda other: other.level)
            if lowest.level >= offer.level:
                return False
            others = tuple(other for other in others if other is not lowest)
        if not all(offer.holder.is_independent_of(other.holder) for other in others):
            return False
        self._offers[key] = (*others, offer)
        return True

    def _retire(self, holder: Holder) -> None:
        del self._holders[holder]
        self.memory -= _memory_of(holder)
        of_pool = self._holders_of_pool[holder.pool_id]
        of_pool.remove(holder)
        if not of_pool:
            del self._holders_of_pool[holder.pool_id]
        for key in holder.keys:
            others = tuple(offer for offer in self._offers.get(key, ()) if offer.holder is not holder)
            if others:
                self._offers[key] = others
            else:
                self._offers.pop(key, None)
        holder.keys = []


def _memory_of(holder: Holder) -> int:
    return _HOLDER_BYTES + _OFFER_BYTES * len(holder.keys)
