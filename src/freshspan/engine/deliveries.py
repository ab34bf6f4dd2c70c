"""Keep the store true to what the backend has, as requests succeed or fail and spans are lost or deleted."""

from freshspan.engine.history.catch_ups import Resending
from freshspan.engine.repeats.pool import Pool
from freshspan.engine.requests.carried import Carried
from freshspan.engine.sharing.holders import HOLDERS_NEEDED
from freshspan.engine.store import Store


class Deliveries:
    """`Engine` explains the methods that a driver calls."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def settle(self, carried: Carried, size: int, resending: Resending) -> None:
        """A request of this size was delivered, so later spans may rely on what it carried."""
        store = self._store
        with store.lock:
            now = store.clock()
            for ledger in carried.ledgers:
                numbers = carried.numbers if carried.counts_for(ledger) else {}
                ledger.settle(numbers, now, resending, is_ahead=carried.is_ahead)
            for pool, pieces in carried.pieces.items():
                pool.settle(pieces.items() if carried.counts_for(pool) else (), resending.is_planned, now)

            watched = [pool for pool in carried.pieces if store.pool(pool.id)]
            store.crashes.note_delivery(watched if resending is Resending.ON else [], size, now)
            if carried.offerings or carried.holders:
                self._settle_sharing(carried, now)

    def _settle_sharing(self, carried: Carried, now: float) -> None:
        store = self._store
        for pool, holders in carried.holders.items():
            pool.holders += tuple(holders.difference(pool.holders))
        offerings = []
        for pool, of_pool in carried.offerings.items():
            if carried.counts_for(pool) and pool.deletions_checked == store.unknown_deletions:
                offerings += of_pool
        store.holders.add(offerings, now)
        store.keep_under_cap()

    def note_failure(self, size: int) -> None:
        """A request of this size failed, perhaps because the backend has crashed."""
        store = self._store
        with store.lock:
            may_be_crash = store.crashes.note_failure(size, store.clock())
            if may_be_crash:
                store.holders.renew_all()

    def mend(self, pool: Pool) -> None:
        """A span has joined this pool. If earlier content may be gone, make the span carry it again."""
        store = self._store
        with store.lock:
            store.crashes.mend(pool, store.ledgers_of(pool))
            if sum(holder.is_lost for holder in pool.holders) >= HOLDERS_NEEDED:
                # What its spans borrowed may now be on no span at all.
                pool.holders = ()
                self.undeliver(pool.id)

    def delivered_requests(self, pool_id: str) -> int | None:
        if pool := self._store.pool(pool_id):
            return pool.requests
        # The pool is gone, but other sessions may still borrow from its spans.
        return 0 if self._store.holders.has_holder_in(pool_id) else None

    def undeliver(self, pool_id: str) -> None:
        store = self._store
        with store.lock:
            store.holders.note_loss(pool_id)
            if pool := store.pool(pool_id):
                pool.losses += 1
                pool.send_again(0)
                for ledger in store.ledgers_of(pool):
                    ledger.owe_everything()

    def forget_pool(self, pool_id: str) -> None:
        store = self._store
        with store.lock:
            store.holders.note_loss(pool_id)
            if pool := store.pool(pool_id):
                store.drop(pool)

    def doubt_all(self) -> None:
        store = self._store
        with store.lock:
            store.unknown_deletions += 1
            store.holders.renew_all()

    def confirm_pool(self, pool_id: str) -> None:
        store = self._store
        with store.lock:
            if pool := store.pool(pool_id):
                pool.deletions_checked = store.unknown_deletions
