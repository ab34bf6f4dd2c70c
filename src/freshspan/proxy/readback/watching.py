"""Decide which of a caller's conversations to check for deletions, and what the answer means.

A conversation here is a pool, and its *sources* are the spans that its later calls may rely on. People delete
sessions and clear projects, and retention takes the oldest traces. Each of those removes the first source or
the latest, so only these two are checked, with the holders that the conversation names. After a deletion
through the proxy, all sources are counted once.
"""

import heapq
import math
from collections import Counter, OrderedDict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice

from cachetools import LRUCache

from freshspan.proxy.readback.records import Fate, SpanRecord

CHECK_SECONDS = 4
#: A conversation that has been idle this long is checked less often.
_LATELY_SECONDS, _IDLE_CHECK_SECONDS = 600, 60
#: Counting all sources only saves a whole call, so it is not worth going on with for long.
_RECOUNT_SECONDS = 30
#: Beyond this many sources, a conversation keeps only its first and its latest few.
_MAX_SOURCES, _LATEST_KEPT = 1000, 20
_MAX_HOLDERS = 24
_RECENT_SPANS = 20_000
#: The memory of a conversation and of each of its sources, rounded up.
_BYTES_PER_CONVERSATION, _BYTES_PER_SOURCE = 700, 200

#: A trace id and a span id.
SpanIds = tuple[int, int]


@dataclass(slots=True, eq=False)
class Watched:
    """One conversation."""

    pool: str
    active_at: float
    checked_at: float
    #: In the order of sending.
    sources: list[SpanRecord] = field(default_factory=list)
    holders: dict[SpanRecord, None] = field(default_factory=dict)
    #: How many delivered requests the sources came in.
    requests: int = 0
    knows_all_sources: bool = True
    #: Whether something was deleted through the proxy since it was last checked.
    is_doubted: bool = False

    def landmarks(self, *, with_latest: bool) -> list[SpanRecord]:
        """The spans that are checked. Each has been seen, so its absence is no lag."""
        first = islice(filter(_is_seen, self.sources), 1)
        latest = islice(filter(_is_seen, reversed(self.sources)), 1 if with_latest else 0)
        return list(dict.fromkeys([*first, *latest, *filter(_is_seen, self.holders)]))

    def relied_on(self) -> list[SpanRecord]:
        """What a span that was given up carried is sent again, so nothing relies on it."""
        return [*(each for each in self.sources if each.fate is not Fate.GIVEN_UP), *self.holders]

    def note_all_seen(self) -> None:
        """This includes the sources that were no longer held, and so would never be confirmed."""
        self.is_doubted = False
        for record in self.relied_on():
            record.fate = Fate.SEEN

    def has_lost_a_holder(self) -> bool:
        return any(holder.fate is Fate.GIVEN_UP for holder in self.holders)


class Watch:
    def __init__(self, *, has_holders: bool) -> None:
        #: By pool, the least recently active first.
        self._watched: OrderedDict[str, Watched] = OrderedDict()
        #: The spans that may be named as holders.
        self._recent: LRUCache[SpanIds, SpanRecord] | None = LRUCache(_RECENT_SPANS) if has_holders else None
        self._doubted: list[Watched] = []
        self._doubted_at = -math.inf
        self._next_check = -math.inf
        #: In bytes of memory.
        self.size = 0

    def __iter__(self) -> Iterator[Watched]:
        return iter(list(self._watched.values()))

    def __len__(self) -> int:
        return len(self._watched)

    def add(self, request: Iterable[tuple[SpanRecord, Collection[SpanIds]]], now: float) -> None:
        """A request was delivered with these spans, each with the holders that it names."""
        touched = set()
        for record, holders in request:
            if record.pool not in self._watched:
                self._watched[record.pool] = Watched(record.pool, now, now)
                self.size += _BYTES_PER_CONVERSATION
            watched = self._watched[record.pool]
            touched.add(watched)
            self._add_source(watched, record)
            self._add_holders(watched, holders)
        for watched in touched:
            watched.requests += 1
            watched.active_at = now
            self._watched.move_to_end(watched.pool)

    def _add_source(self, watched: Watched, record: SpanRecord) -> None:
        sources = watched.sources
        before = len(sources)
        sources.append(record)
        if len(sources) > _MAX_SOURCES:
            sources[:] = [*islice(filter(_is_seen, sources), 1), *sources[-_LATEST_KEPT:]]
            watched.knows_all_sources = False
        self.size += _BYTES_PER_SOURCE * (len(sources) - before)
        if self._recent is not None:
            ids = int.from_bytes(record.trace_id, "big"), int.from_bytes(record.span_id, "big")
            self._recent[ids] = record

    def _add_holders(self, watched: Watched, holders: Collection[SpanIds]) -> None:
        for ids in holders:
            holder = self._recent.get(ids) if self._recent else None
            if holder is None or len(watched.holders) >= _MAX_HOLDERS:
                watched.knows_all_sources = False
            else:
                watched.holders[holder] = None

    def remove(self, pool: str) -> None:
        if watched := self._watched.pop(pool, None):
            self.size -= _BYTES_PER_CONVERSATION + _BYTES_PER_SOURCE * len(watched.sources)

    def drop_idlest(self) -> None:
        self.remove(next(iter(self._watched)))

    def is_due(self, now: float) -> bool:
        return bool(self._watched) and now >= self._next_check

    def to_check(self, now: float, count: int) -> list[Watched]:
        """At most `count` conversations. Active ones have their turn most often."""

        def is_due(watched: Watched) -> bool:
            is_idle = now - watched.active_at > _LATELY_SECONDS
            return not is_idle or now - watched.checked_at >= _IDLE_CHECK_SECONDS

        def urgency(watched: Watched) -> float:
            return (now - watched.checked_at) / max(now - watched.active_at, _IDLE_CHECK_SECONDS)

        self._next_check = now + CHECK_SECONDS
        chosen = heapq.nlargest(count, filter(is_due, self._watched.values()), key=urgency)
        for watched in chosen:
            watched.checked_at = now
        return chosen

    def in_projects(self, projects: Collection[str]) -> set[Watched]:
        return {watched for watched in self if watched.sources[0].project in projects}

    def doubt_all(self, now: float) -> None:
        """Something was deleted through the proxy."""
        for watched in self:
            watched.is_doubted = True
        lately = now - _LATELY_SECONDS
        self._doubted = [each for each in self if each.knows_all_sources and each.active_at >= lately]
        self._doubted_at = now

    def to_recount(self, now: float, max_spans: int) -> list[Watched]:
        """Doubted conversations with about so many sources in all, the most recently active first."""
        if now - self._doubted_at > _RECOUNT_SECONDS:
            self._doubted.clear()
        chosen = []
        while self._doubted and max_spans > 0:
            watched = self._doubted.pop()
            if watched.pool in self._watched:
                chosen.append(watched)
                max_spans -= len(watched.sources)
        return chosen


def cleared_projects(checked: Iterable[SpanRecord], gone: Iterable[SpanRecord]) -> set[str]:
    """Those that have lost most of what was checked."""
    totals = Counter(record.project for record in checked)
    losses = Counter(record.project for record in gone)
    return {project for project, count in losses.items() if 2 * count > totals[project]}


def _is_seen(record: SpanRecord) -> bool:
    return record.fate is Fate.SEEN
