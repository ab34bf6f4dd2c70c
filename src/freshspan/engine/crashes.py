"""After a failed export, send again what was delivered shortly before it.

A backend such as Phoenix answers before it stores, and loses its queue when it crashes. Where nobody can ask
it what it has, a failed export is the one sign of that. So each conversation that had a delivery shortly
before the failure is suspect, and its next call carries that content again.
"""

from collections.abc import Iterable

from freshspan.engine.history.ledger import Ledger
from freshspan.engine.lately import PERIOD_SECONDS, Lately
from freshspan.engine.repeats.pool import Pool
from freshspan.engine.requests.request_limit import MIN_BYTES

#: A conversation is mended at most once in this many of its requests. Otherwise a backend that keeps
#: failing would get every history again and again, just when it can least take that.
_REQUESTS_BETWEEN_MENDS = 8


class CrashWatch:
    """Use it under the store's lock."""

    def __init__(self) -> None:
        self._largest_delivered = MIN_BYTES
        #: The pools with a delivery since the last failure, and the time of their latest one.
        self._delivered_at: dict[Pool, float] = {}
        #: The same for the pools that are still to be mended.
        self._suspects: dict[Pool, float] = {}

    def note_delivery(self, pools: Iterable[Pool], size: int, now: float) -> None:
        self._largest_delivered = max(self._largest_delivered, size)
        for pool in pools:
            self._delivered_at[pool] = now

    def note_failure(self, size: int, now: float) -> bool:
        """Whether this failure may be a crash. A request larger than any before may just be too large."""
        if size > self._largest_delivered:
            return False
        for pool, delivered_at in self._delivered_at.items():
            if now - delivered_at < 2 * PERIOD_SECONDS:
                self._suspects[pool] = delivered_at
        self._delivered_at = {}
        return True

    def mend(self, pool: Pool, ledgers: Iterable[Ledger]) -> None:
        """If the pool is suspect, make its next spans carry again what a crash may have taken."""
        if pool not in self._suspects or pool.requests < pool.next_mend:
            return
        delivered_at = self._suspects.pop(pool)
        pool.next_mend = pool.requests + _REQUESTS_BETWEEN_MENDS
        first_recent_request = pool.requests_lately.lowest(as_of=delivered_at)
        pool.send_again(first_recent_request)
        # Starting these records anew means that no further failure sends the same messages once more.
        pool.requests_lately = Lately()
        for ledger in ledgers:
            for numbering in ledger.lists.values():
                first_recent_number = numbering.delivered_lately.lowest(as_of=delivered_at)
                numbering.send_again(first_recent_number)
                numbering.delivered_lately = Lately()

    def forget(self, pool: Pool) -> None:
        self._delivered_at.pop(pool, None)
        self._suspects.pop(pool, None)
