"""Find out which of a caller's conversations have lost spans to a deletion, and have them start afresh."""

from collections.abc import Collection, Iterable, Sequence

from freshspan.engine import Engine
from freshspan.engine.store import Clock
from freshspan.proxy.metrics import Metrics
from freshspan.proxy.readback import watching
from freshspan.proxy.readback.asking import Asker
from freshspan.proxy.readback.holding import Holding
from freshspan.proxy.readback.records import SpanRecord
from freshspan.proxy.readback.standing import Standing
from freshspan.proxy.readback.watching import Watch, Watched

#: In one round.
_MAX_RECOUNTED_SPANS = 1000


class DeletionFinder:
    def __init__(
        self, watch: Watch, held: Holding, standing: Standing, engine: Engine, metrics: Metrics, clock: Clock
    ) -> None:
        self._watch, self._holding, self._standing = watch, held, standing
        self._engine, self._metrics, self._clock = engine, metrics, clock
        self._deletions = 0

    def note_deletion(self) -> None:
        """Something was deleted through the proxy."""
        self._deletions += 1
        self._watch.doubt_all(self._clock())

    async def check(self, asker: Asker) -> None:
        """Notice what was deleted in the backend itself."""
        if not self._watch.is_due(self._clock()):
            return
        self._prune()
        chosen = self._watch.to_check(self._clock(), asker.max_conversations)
        # Where conversations must take turns, their first spans do. Most deletions take those too.
        takes_turns = len(chosen) == asker.max_conversations
        landmarks = {watched: watched.landmarks(with_latest=not takes_turns) for watched in chosen}
        checked = list({record: None for records in landmarks.values() for record in records})
        gone = await self._absent(asker, checked)
        broken = [watched for watched, records in landmarks.items() if not gone.isdisjoint(records)]
        cleared = watching.cleared_projects(checked, gone)
        # After a deletion through the proxy, all that is held was sent later, and so was not deleted.
        if any(not watched.is_doubted for watched in broken):
            self._suspect_deletion({record.pool for record in gone}, cleared)
        for watched in chosen:
            watched.is_doubted = False
        if cleared and takes_turns:
            # There was no room to check the others, and their next calls cannot wait for their turn.
            broken += self._watch.in_projects(cleared).difference(chosen)
        pools = {watched.pool for watched in broken} | {record.pool for record in gone}
        self._forget(pools)
        self._metrics.conversations_restarted.inc(len(pools))

    def _prune(self) -> None:
        for watched in self._watch:
            if self._engine.delivered_requests(watched.pool) is None:
                self._watch.remove(watched.pool)
            elif watched.has_lost_a_holder():
                self._forget([watched.pool])

    def _suspect_deletion(self, pools: Collection[str], projects: Collection[str]) -> None:
        """Whole traces are deleted, and a trace also has spans that belong to no pool."""
        traces = {
            source.trace_id for watched in self._watch if watched.pool in pools for source in watched.sources
        }
        self._holding.suspect_deletion(lambda record: record.trace_id in traces or record.project in projects)

    async def recount(self, asker: Asker) -> None:
        """Spare the conversations that a deletion through the proxy has not touched their whole call."""
        deletions = self._deletions
        doubted = self._watch.to_recount(self._clock(), _MAX_RECOUNTED_SPANS)
        sources = {watched: watched.relied_on() for watched in doubted}
        absent = await self._absent(asker, list({each: None for some in sources.values() for each in some}))
        if deletions != self._deletions:
            return
        for watched, records in sources.items():
            if absent.isdisjoint(records) and self._knows_all_sources(watched):
                self._engine.confirm_pool(watched.pool)
                watched.note_all_seen()

    def _knows_all_sources(self, watched: Watched) -> bool:
        """Some of a conversation's requests may have gone out while nothing was read back."""
        return watched.knows_all_sources and watched.requests == self._engine.delivered_requests(watched.pool)

    async def _absent(self, asker: Asker, records: Sequence[SpanRecord]) -> set[SpanRecord]:
        """A span that has been moved to another project counts as absent."""
        if not records:
            return set()
        sightings = await asker.find(records)
        self._standing.note_answer(self._clock())
        return set(records) - {record for record, project, _ in sightings if project == record.project}

    def _forget(self, pools: Iterable[str]) -> None:
        for pool in set(pools):
            self._engine.forget_pool(pool)
            self._watch.remove(pool)
