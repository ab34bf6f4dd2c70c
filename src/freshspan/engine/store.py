"""All the ledgers of one exporter, under a cap on memory, idleness and age."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence

from msgspec import Struct

from freshspan.engine.counters import totals
from freshspan.engine.drafting import Carried
from freshspan.engine.ledger import Admission, Ledger, NumberedList
from freshspan.engine.owners import Owner
from freshspan.engine.places import Place
from freshspan.layout.lists import SpanList
from freshspan.layout.lists.base import Recall, recall_nothing
from freshspan.layout.outline import Outline

#: Seconds, from any origin.
Clock = Callable[[], float]

MAX_IDLE_SECONDS = 60 * 60
#: Backends expire old traces, and with them the start of a ledger that never ends.
MAX_AGE_SECONDS = 24 * 60 * 60


class _Held(Struct):
    memory: int
    #: The id of the agent with which the ledger ends, if any.
    agent: Hashable | None


class Store:
    def __init__(self, max_bytes: int, clock: Clock) -> None:
        self._max_bytes, self._clock = max_bytes, clock
        # Re-entrant, because the garbage collector can end a span, and so export one, at any point.
        self.lock = threading.RLock()
        self._owners: dict[bytes, Owner] = {}
        #: Least recently used first.
        self._held: OrderedDict[Ledger, _Held] = OrderedDict()
        self._agents: dict[Hashable, set[Ledger]] = {}
        self.memory = 0

    def __len__(self) -> int:
        return len(self._held)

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
            now = self._clock()
            owner = self._owners.get(place.owner) or Owner()

            def is_open(ledger: Ledger) -> bool:
                is_young = now - ledger.born <= MAX_AGE_SECONDS and now - ledger.used <= MAX_IDLE_SECONDS
                return is_young and place.epoch.holds(ledger.opened_at)

            if history is None:
                ledger = next(filter(is_open, owner.recent), None)
            else:
                ledger = owner.find(history, is_open, with_last=place.is_root)
            ledger = ledger or Ledger(place.owner, began, now, now)
            index_before = owner.memory
            owner.use(ledger)
            self.memory += owner.memory - index_before
            self._owners[place.owner] = owner
            ledger.used, ledger.latest = now, history or ledger.latest
            ledger.calls += 1
            admission = Admission(ledger, ledger.calls, (_enter if history else _remember)(ledger, lists))
            self._hold(ledger, place.agent)
            return admission

    def extend(self, admission: Admission, lists: Sequence[SpanList]) -> Admission:
        """The same call, entered with these lists instead."""
        with self.lock:
            extended = Admission(admission.ledger, admission.call, _enter(admission.ledger, lists))
            if admission.ledger in self._held:
                self._hold(admission.ledger, None)
            return extended

    def settle(self, carried: Carried, resend: bool) -> None:
        with self.lock:
            for ledger in carried.ledgers:
                ledger.settle(carried.numbers, resend=resend, is_ahead=carried.is_ahead)

    def release(self, agent: Hashable) -> None:
        """Forget the ledgers that an agent owns."""
        with self.lock:
            for ledger in list(self._agents.get(agent, ())):
                self._drop(ledger)

    def tidy(self) -> None:
        """Forget the ledgers that are idle."""
        with self.lock:
            idle_before = self._clock() - MAX_IDLE_SECONDS
            while self._held and (oldest := next(iter(self._held))).used < idle_before:
                self._evict(oldest)

    def _hold(self, ledger: Ledger, agent: Hashable | None) -> None:
        before = self._held.pop(ledger, _Held(0, agent))
        after = self._held[ledger] = _Held(ledger.memory(), before.agent)
        self.memory += after.memory - before.memory
        if agent is not None:
            self._agents.setdefault(agent, set()).add(ledger)
        if after.memory > self._max_bytes:
            # Making room for it would cost every other conversation its ledger, and be in vain.
            self._held.move_to_end(ledger, last=False)
        while self.memory > self._max_bytes and self._held:
            self._evict(next(iter(self._held)))

    def _evict(self, ledger: Ledger) -> None:
        self._drop(ledger)
        totals.evicted += 1

    def _drop(self, ledger: Ledger) -> None:
        held = self._held.pop(ledger)
        self.memory -= held.memory
        owner = self._owners[ledger.owner]
        owner.remove(ledger)
        if not owner:
            self.memory -= self._owners.pop(ledger.owner).memory
        if held.agent is not None:
            ledgers = self._agents[held.agent]
            ledgers.remove(ledger)
            if not ledgers:
                del self._agents[held.agent]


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
