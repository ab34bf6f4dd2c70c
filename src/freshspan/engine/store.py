"""All the ledgers and pools of one engine, under a cap on memory, idleness and age."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from msgspec import Struct

from freshspan.engine.counters import totals
from freshspan.engine.crashes import CrashWatch
from freshspan.engine.history.ledger import Admission, Ledger, NumberedList
from freshspan.engine.history.owner import Owner
from freshspan.engine.owners.places import Place
from freshspan.engine.repeats.pool import Pool
from freshspan.engine.sharing.holders import HolderTable
from freshspan.layout.lists import SpanList
from freshspan.layout.lists.base import Recall, recall_nothing
from freshspan.layout.outline import Outline

#: Seconds, from any origin.
Clock = Callable[[], float]

MAX_IDLE_SECONDS = 60 * 60
#: Backends expire old traces, and with them the start of a ledger that never ends.
MAX_AGE_SECONDS = 24 * 60 * 60
#: How many pools of one owner a new span may join. Only marks and crowding give an owner more than one.
_POOLS_PER_OWNER = 4
#: The most of the memory that the holders of shared instructions and tools may take.
_HOLDERS_SHARE = 1 / 4


class _Held(Struct):
    memory: int
    #: For a ledger, the id of the agent with which it ends, if any.
    agent: Hashable | None = None


class Store:
    def __init__(self, max_bytes: int, clock: Clock) -> None:
        self._max_bytes, self.clock = max_bytes, clock
        # Re-entrant, because the garbage collector can end a span, and so export one, at any point.
        self.lock = threading.RLock()
        self._owners: dict[bytes, Owner] = {}
        #: By their owner, the one that a call used last first.
        self._pools: dict[bytes, tuple[Pool, ...]] = {}
        self._pools_by_id: dict[str, Pool] = {}
        #: Least recently used first. A pool stands after its ledgers.
        self._held: OrderedDict[Ledger | Pool, _Held] = OrderedDict()
        self._ledgers_of_agent: dict[Hashable, set[Ledger]] = {}
        self._ledgers_of_pool: dict[Pool, set[Ledger]] = {}
        #: Of the traces that have not ended.
        self._pools_of_trace: dict[int, set[Pool]] = {}
        self.crashes = CrashWatch()
        self.holders = HolderTable(int(max_bytes * _HOLDERS_SHARE))
        #: How often spans were deleted without our knowing which.
        self.unknown_deletions = 0
        self.memory = 0

    def __len__(self) -> int:
        """How many ledgers it holds."""
        return len(self._held) - len(self._ledgers_of_pool)

    def pool(self, pool_id: str) -> Pool | None:
        return self._pools_by_id.get(pool_id)

    def ledgers_of(self, pool: Pool) -> set[Ledger]:
        return self._ledgers_of_pool.get(pool, set())

    def recall(self, owner: bytes) -> Recall:
        known = self._owners.get(owner)
        return known.recall if known else recall_nothing

    def admit(
        self, place: Place, began: int, history: Outline | None, lists: Sequence[SpanList]
    ) -> Admission:
        """Enter a call in the ledger that its history continues, or in a new one.

        With no `history` to judge by, as under the lossy window, any open ledger of the owner will do,
        and nothing is numbered.
        """
        with self.lock:
            now = self.clock()
            owner = self._owners.get(place.owner) or Owner()

            def is_open(ledger: Ledger) -> bool:
                is_active = now - ledger.used <= MAX_IDLE_SECONDS
                return is_active and self._is_open(ledger.pool, now) and place.epoch.holds(ledger.opened_at)

            if history is None:
                ledger = next(filter(is_open, owner.recent), None)
            else:
                ledger = owner.find(history, is_open, with_last=place.is_root)
            if ledger is None:
                pool = self._open_pool(place, began, now, for_new_ledger=True)
                pool.extent.ledgers += 1
                ledger = Ledger(place.owner, pool, began, now)
            self._use_pool(ledger.pool, now)

            index_before = owner.memory
            owner.use(ledger)
            self.memory += owner.memory - index_before
            self._owners[place.owner] = owner
            ledger.used = now
            ledger.latest = history or ledger.latest
            ledger.calls += 1
            numbered = _enter(ledger, lists) if history else _remember(ledger, lists)
            admission = Admission(ledger, ledger.calls, numbered)
            self._hold(ledger, place.agent)
            return admission

    def join_pool(self, place: Place, began: int) -> Pool:
        """The pool of a span that has no ledger."""
        with self.lock:
            now = self.clock()
            pool = self._open_pool(place, began, now, for_new_ledger=False)
            self._use_pool(pool, now)
            self._held.move_to_end(pool)
            return pool

    def account(self, pool: Pool) -> None:
        """Note that a span of the pool was drafted, which may have numbered new pieces."""
        with self.lock:
            if pool in self._held:
                self._resize(pool)
                self._make_room(pool)

    def extend(self, admission: Admission, lists: Sequence[SpanList]) -> Admission:
        """The same call, entered with these lists instead."""
        with self.lock:
            extended = Admission(admission.ledger, admission.call, _enter(admission.ledger, lists))
            if admission.ledger in self._held:
                self._hold(admission.ledger, None)
            return extended

    def release(self, agent: Hashable) -> None:
        """Forget the ledgers that an agent owns."""
        with self.lock:
            for ledger in list(self._ledgers_of_agent.get(agent, ())):
                self._drop_ledger(ledger)

    def end_trace(self, trace_id: int) -> None:
        """Forget the trace's own pools, each as soon as no ledger needs it."""
        if trace_id not in self._pools_of_trace:
            return
        with self.lock:
            for pool in self._pools_of_trace.pop(trace_id, ()):
                if not self._ledgers_of_pool[pool]:
                    self._drop_pool(pool)

    def tidy(self) -> None:
        """Forget what is idle."""
        with self.lock:
            now = self.clock()
            self.holders.renew(now)
            idle_before = now - MAX_IDLE_SECONDS
            while self._held and (oldest := next(iter(self._held))).used < idle_before:
                self._evict(oldest)

    def _is_open(self, pool: Pool, now: float) -> bool:
        """Whether further spans may rely on the pool's."""
        is_young = now - pool.born <= MAX_AGE_SECONDS and now - pool.used <= MAX_IDLE_SECONDS
        return is_young and pool.deletions_checked == self.unknown_deletions and not pool.extent.is_full

    def _use_pool(self, pool: Pool, now: float) -> None:
        pool.used = now
        known = self._pools.get(pool.owner, ())
        if known[:1] != (pool,):
            others = [other for other in known if other is not pool]
            self._pools[pool.owner] = (pool, *others[: _POOLS_PER_OWNER - 1])

    def _open_pool(self, place: Place, began: int, now: float, *, for_new_ledger: bool) -> Pool:
        for pool in self._pools.get(place.pool_owner, ()):
            has_room = not (for_new_ledger and pool.extent.is_crowded)
            if has_room and self._is_open(pool, now) and place.epoch.holds(pool.opened_at):
                return pool
        seed = self.holders.seed_for(place.service or place.pool_owner)
        pool = Pool(
            place.pool_owner,
            place.pool_trace,
            began,
            now,
            now,
            seed,
            deletions_checked=self.unknown_deletions,
        )
        self._pools_by_id[pool.id] = pool
        self._ledgers_of_pool[pool], self._held[pool] = set(), _Held(0)
        if pool.trace_id is not None:
            self._pools_of_trace.setdefault(pool.trace_id, set()).add(pool)
        self._resize(pool)
        return pool

    def _hold(self, ledger: Ledger, agent: Hashable | None) -> None:
        if ledger not in self._held:
            self._held[ledger] = _Held(0, agent)
            self._ledgers_of_pool[ledger.pool].add(ledger)
            if agent is not None:
                self._ledgers_of_agent.setdefault(agent, set()).add(ledger)
        self._held.move_to_end(ledger)
        self._held.move_to_end(ledger.pool)
        self._resize(ledger)
        self._make_room(ledger)

    def _resize(self, grown: Ledger | Pool) -> None:
        held, memory = self._held[grown], grown.memory()
        self.memory += memory - held.memory
        held.memory = memory

    def _make_room(self, grown: Ledger | Pool) -> None:
        if self._held[grown].memory > self._max_bytes // (2 if isinstance(grown, Pool) else 1):
            # Making room for it would cost every other conversation its ledger, and be in vain.
            self._evict(grown)
        self.keep_under_cap()

    def keep_under_cap(self) -> None:
        while self.memory + self.holders.memory > self._max_bytes and self._held:
            self._evict(next(iter(self._held)))

    def _evict(self, victim: Ledger | Pool) -> None:
        ledgers_before = len(self)
        self.drop(victim)
        totals.evicted += ledgers_before - len(self)

    def drop(self, victim: Ledger | Pool) -> None:
        if isinstance(victim, Ledger):
            self._drop_ledger(victim)
            return
        for ledger in list(self._ledgers_of_pool[victim]):
            self._drop_ledger(ledger)
        # The pool of a trace that has ended goes with its last ledger.
        if victim in self._held:
            self._drop_pool(victim)

    def _drop_ledger(self, ledger: Ledger) -> None:
        held, owner, pool = self._held.pop(ledger), self._owners[ledger.owner], ledger.pool
        self.memory -= held.memory
        owner.remove(ledger)
        if not owner:
            self.memory -= self._owners.pop(ledger.owner).memory
        _discard(self._ledgers_of_agent, held.agent, ledger)
        self._ledgers_of_pool[pool].remove(ledger)
        is_trace_over = pool.trace_id is not None and pool not in self._pools_of_trace.get(pool.trace_id, ())
        if is_trace_over and not self._ledgers_of_pool[pool]:
            self._drop_pool(pool)

    def _drop_pool(self, pool: Pool) -> None:
        self.memory -= self._held.pop(pool).memory
        del self._ledgers_of_pool[pool]
        del self._pools_by_id[pool.id]
        self.crashes.forget(pool)
        _discard(self._pools_of_trace, pool.trace_id, pool)
        if others := tuple(other for other in self._pools.pop(pool.owner, ()) if other is not pool):
            self._pools[pool.owner] = others


def _discard(groups: dict[Any, set[Any]], key: object, member: object) -> None:
    if key in groups:
        groups[key].discard(member)
        if not groups[key]:
            del groups[key]


def _enter(ledger: Ledger, lists: Sequence[SpanList]) -> list[NumberedList]:
    entered = []
    for found in lists:
        numbering = ledger.numbering(found.address)
        entered.append(NumberedList(found, numbering, numbering.enter(found.outline)))
    return entered


def _remember(ledger: Ledger, lists: Sequence[SpanList]) -> list[NumberedList]:
    """Keep only the outlines, which spare the next call the parsing of what it repeats."""
    for found in lists:
        ledger.numbering(found.address).latest = found.outline
    return []
