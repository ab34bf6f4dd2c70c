"""All the ledgers of one exporter, under a cap on memory, idleness and age."""

import threading
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Sequence

from msgspec import Struct

from freshspan import metrics
from freshspan.codecs import Found
from freshspan.codecs.base import Recall, recall_nothing
from freshspan.ledger import Ledger, Numbering
from freshspan.outline import Outline
from freshspan.owners import Owner
from freshspan.scopes import Place, Scope

#: Seconds, from any origin.
Clock = Callable[[], float]

MAX_IDLE_SECONDS = 60 * 60
#: Backends expire old traces, and with them the start of a ledger that never ends.
MAX_AGE_SECONDS = 24 * 60 * 60


class Numbered(Struct):
    """A list, entered in a ledger."""

    found: Found
    numbering: Numbering
    numbers: list[int]


class Admission(Struct):
    ledger: Ledger
    call: int
    lists: list[Numbered]


class _Held(Struct):
    memory: int
    #: The serial of the agent with which the ledger ends, if any.
    agent: int | None


class Store:
    def __init__(self, max_bytes: int, clock: Clock) -> None:
        self._max_bytes, self._clock = max_bytes, clock
        # Re-entrant, because the garbage collector can end a span, and so export one, at any point.
        self._lock = threading.RLock()
        self._owners: dict[bytes, Owner] = {}
        #: Least recently used first.
        self._held: OrderedDict[Ledger, _Held] = OrderedDict()
        self._agents: dict[int, tuple[weakref.ref[Scope], set[Ledger]]] = {}
        self._lost_agents: deque[int] = deque()
        self.memory = 0

    def __len__(self) -> int:
        return len(self._held)

    def recall(self, owner: bytes) -> Recall:
        known = self._owners.get(owner)
        return known.recall if known else recall_nothing

    def admit(self, place: Place, began: int, history: Outline | None, lists: Sequence[Found]) -> Admission:
        """Enter a call in the ledger that its history continues, or in a new one.

        With no `history` to judge by, as under the lossy window, any open ledger of the owner will do,
        and nothing is numbered.
        """
        with self._lock:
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

    def extend(self, admission: Admission, lists: Sequence[Found]) -> Admission:
        """The same call, entered with these lists instead."""
        with self._lock:
            extended = Admission(admission.ledger, admission.call, _enter(admission.ledger, lists))
            if admission.ledger in self._held:
                self._hold(admission.ledger, None)
            return extended

    def release(self, agent: Scope) -> None:
        """Forget the ledgers that an agent owns."""
        with self._lock:
            self._release(agent.serial)

    def tidy(self) -> None:
        """Forget the ledgers that are idle, or whose agent was abandoned."""
        with self._lock:
            while self._lost_agents:
                self._release(self._lost_agents.popleft())
            idle_before = self._clock() - MAX_IDLE_SECONDS
            while self._held and (oldest := next(iter(self._held))).used < idle_before:
                self._evict(oldest)

    def _release(self, serial: int) -> None:
        if serial in self._agents:
            for ledger in list(self._agents[serial][1]):
                self._drop(ledger)

    def _hold(self, ledger: Ledger, agent: Scope | None) -> None:
        before = self._held.pop(ledger, _Held(0, agent.serial if agent else None))
        after = self._held[ledger] = _Held(ledger.memory(), before.agent)
        self.memory += after.memory - before.memory
        if agent:
            if agent.serial not in self._agents:
                # For an agent that is never exported: it did not end, or fell out of a full queue.
                lost, serial = self._lost_agents, agent.serial
                self._agents[serial] = (weakref.ref(agent, lambda _: lost.append(serial)), set())
            self._agents[agent.serial][1].add(ledger)
        if after.memory > self._max_bytes:
            # Making room for it would cost every other conversation its ledger, and be in vain.
            self._held.move_to_end(ledger, last=False)
        while self.memory > self._max_bytes and self._held:
            self._evict(next(iter(self._held)))

    def _evict(self, ledger: Ledger) -> None:
        self._drop(ledger)
        metrics.totals.evicted += 1

    def _drop(self, ledger: Ledger) -> None:
        held = self._held.pop(ledger)
        self.memory -= held.memory
        owner = self._owners[ledger.owner]
        owner.remove(ledger)
        if not owner:
            self.memory -= self._owners.pop(ledger.owner).memory
        if held.agent is not None:
            _, ledgers = self._agents[held.agent]
            ledgers.remove(ledger)
            if not ledgers:
                del self._agents[held.agent]


def _enter(ledger: Ledger, lists: Sequence[Found]) -> list[Numbered]:
    entered = []
    for found in lists:
        numbering = ledger.numbering(found.address)
        entered.append(Numbered(found, numbering, numbering.enter(found.outline)))
    return entered


def _remember(ledger: Ledger, lists: Sequence[Found]) -> list[Numbered]:
    """Keep only the outlines, which spare the next call the parsing of what it repeats."""
    for found in lists:
        ledger.numbering(found.address).latest = found.outline
    return []
