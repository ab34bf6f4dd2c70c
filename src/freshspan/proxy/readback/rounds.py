"""One caller's rounds of asking: confirm what has appeared, resend what is lost, and notice deletions."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence

from freshspan.engine import Engine
from freshspan.engine.store import Clock
from freshspan.proxy.metrics import Metrics
from freshspan.proxy.readback import holding, watching
from freshspan.proxy.readback.arrivals import Arrivals
from freshspan.proxy.readback.asking import Asker, CannotRead, NoAnswer
from freshspan.proxy.readback.holding import HeldRequest, Holding
from freshspan.proxy.readback.records import Fate, Sighting, SpanRecord
from freshspan.proxy.readback.standing import Standing
from freshspan.proxy.readback.watching import Watch, Watched
from freshspan.proxy.sending.answers import RETRYABLE, Answer
from freshspan.proxy.sending.sealed import SealedSpan

#: Limits on one round, so that a large backlog neither floods the backend nor holds up the other checks.
_MAX_QUESTIONS = 20
_MAX_RESENT_SPANS = 500
_MAX_RECOUNTED_SPANS = 1000
_REQUESTS_LOOKED_UP = 3

_CATCH_UPS_ARE_ON = "so lost spans go unnoticed, and catch-ups are on"


class Checker:
    """It does no I/O of its own, and must be used from one thread.

    Args:
        connect: Finds out what the backend is. Raises `NoAnswer`.
        export: Sends spans to the backend, as the caller did.
    """

    def __init__(
        self,
        connect: Callable[[], Awaitable[Asker]],
        export: Callable[[Sequence[SealedSpan]], Awaitable[Answer]],
        engine: Engine,
        arrivals: Arrivals,
        metrics: Metrics,
        clock: Clock,
    ) -> None:
        self._connect, self._export = connect, export
        self._engine, self._metrics, self._clock = engine, metrics, clock
        self._asker: Asker | None = None
        self._deletions = 0
        self.standing = Standing()
        self.holding = Holding(arrivals)
        self.watch = Watch(has_holders=engine.options.share_within == "service")

    async def run_round(self) -> None:
        """Never raises."""
        if self.standing.is_paused(self._clock()):
            return
        try:
            await self._ask()
        except NoAnswer as error:
            self._note_failure(error)
        except Exception as error:
            self._engine.problems.unexpected("spans were not read back", error)
            self.standing.note_silence(self._clock())
        if self.standing.is_paused(self._clock()):
            self._let_go()

    async def _ask(self) -> None:
        if self._asker is None or not self.standing.has_answered:
            self._asker = await self._connect()
            self.standing.note_answer(self._clock())
            return
        await self._recount(self._asker)
        await self._confirm(self._asker)
        await self._check_conversations(self._asker)
        await self._mend(self._asker)

    def note_deletion(self) -> None:
        """Something was deleted through the proxy, perhaps spans that have not been seen yet."""
        self._deletions += 1
        self.count_given_up("deleted", self.holding.drop_all())
        self.watch.doubt_all(self._clock())

    def note_crowding(self, count: int) -> None:
        """So many spans were let go for lack of memory."""
        self.standing.note_crowding(self._clock())
        self.count_given_up("memory", count)
        self._engine.problems.warn(f"--max-memory-bytes is too small to hold all spans, {_CATCH_UPS_ARE_ON}")

    def _let_go(self) -> None:
        dropped = self.holding.drop_all()
        # Where the backend could never be read, as is normal for many, nothing has gone wrong.
        self.count_given_up("unreadable", dropped if self._asker else 0)
        while self.watch:
            self.watch.drop_idlest()

    def _note_failure(self, error: NoAnswer) -> None:
        now, warn = self._clock(), self._engine.problems.warn
        if isinstance(error, CannotRead):
            self.standing.note_refusal(now)
        else:
            self.standing.note_silence(now)
        if self.standing.is_silent(now):
            warn(f"the backend does not say which spans it has, {_CATCH_UPS_ARE_ON}")
        elif isinstance(error, CannotRead) and self.standing.is_paused(now):
            warn(f"the backend is not Phoenix or Jaeger, or a sender's key may not read, {_CATCH_UPS_ARE_ON}")

    async def _find(self, asker: Asker, records: Sequence[SpanRecord]) -> list[Sighting]:
        if not records:
            return []
        sightings = await asker.find(records)
        self.standing.note_answer(self._clock())
        return sightings

    # Held spans

    async def _confirm(self, asker: Asker) -> None:
        """Ask for held spans for as long as that pays."""
        began = self._clock()
        for _ in range(_MAX_QUESTIONS):
            asked = self.holding.to_ask(began, asker.max_spans)
            sightings = await self._find(asker, asked)
            self._note_sightings(asked, sightings)
            if 3 * len(sightings) <= len(asked):
                break
        if strays := self.holding.to_look_up(self._clock(), _REQUESTS_LOOKED_UP):
            self._note_sightings((), await asker.look_up(strays))

    def _note_sightings(self, asked: Iterable[SpanRecord], sightings: Iterable[Sighting]) -> None:
        now = self._clock()
        sightings = [each for each in sightings if each.record in self.holding]
        ours = [each for each in sightings if each.is_our_copy]
        displaced = [each.record for each in sightings if not each.is_our_copy]
        # Another copy may have been there for long, so it says nothing of the backend's progress.
        self.holding.remove(displaced)
        self._undeliver("other_copy", displaced)
        completed = self.holding.note_answer(asked, (each.record for each in ours), now)
        self.standing.note_shown(completed, now)
        for record, project, _ in ours:
            record.fate = Fate.SEEN
            record.project = project
        self._metrics.spans_confirmed.inc(len(ours))

    async def _mend(self, asker: Asker) -> None:
        suspects, room = [], _MAX_RESENT_SPANS
        for request in self._overdue():
            suspects.append(request)
            room -= len(request.spans)
            if room <= 0:
                break
        if not suspects:
            return
        # One last look. If it shows anything new, the backend may only be behind after all.
        asked = holding.spans_of(suspects)
        self._note_sightings(asked, await self._find(asker, asked))
        self._note_sightings((), await asker.look_up(holding.spans_of(suspects)))
        still_overdue = set(self._overdue())
        for request in suspects:
            if request in still_overdue and not await self._mend_request(request):
                break

    def _overdue(self) -> Iterable[HeldRequest]:
        return self.holding.overdue(self._clock(), self.standing.answering_since)

    async def _mend_request(self, request: HeldRequest) -> bool:
        """Returns whether to go on with other requests."""
        now = self._clock()
        self._drop_deleted(self.holding.suspected_deleted(request))
        if not request.spans:
            return True
        if request.tries == 2:
            self.standing.note_vain(len(request.spans) / request.total, now)
        if self.standing.is_paused(now):
            self._engine.problems.warn(f"the backend shows little of what it is sent, {_CATCH_UPS_ARE_ON}")
            return False
        if holding.is_hopeless(request, now):
            records = list(request.spans)
            self.holding.remove(records)
            self._undeliver("never_stored", records)
            self._engine.problems.warn("the backend acknowledged a span but never stored it; see its own log")
            return True
        spans = list(request.spans.values())
        answer = await self._export(spans)
        was_taken = answer.status not in RETRYABLE
        self.holding.note_resent(request, self._clock(), was_taken=was_taken)
        if was_taken:
            self._metrics.spans_resent.inc(len(spans))
        return was_taken

    def _undeliver(self, cause: str, records: Collection[SpanRecord]) -> None:
        for record in records:
            record.fate = Fate.GIVEN_UP
        for pool in {record.pool for record in records if record.pool}:
            self._engine.undeliver(pool)
        self.count_given_up(cause, len(records))

    def _drop_deleted(self, records: Collection[SpanRecord]) -> None:
        self.holding.remove(records)
        for record in records:
            record.fate = Fate.GIVEN_UP
        self._forget(record.pool for record in records)
        self.count_given_up("deleted", len(records))

    def count_given_up(self, cause: str, count: int) -> None:
        if count:
            self._metrics.spans_given_up.labels(cause).inc(count)

    # Deletions

    async def _check_conversations(self, asker: Asker) -> None:
        if not self.watch.is_due(self._clock()):
            return
        for watched in self.watch:
            if self._engine.delivered_requests(watched.pool) is None:
                self.watch.remove(watched.pool)
            elif watched.has_lost_a_holder():
                self._forget([watched.pool])
        chosen = self.watch.to_check(self._clock(), asker.max_conversations)
        landmarks = {watched: watched.landmarks() for watched in chosen}
        checked = list({record: None for records in landmarks.values() for record in records})
        gone = await self._absent(asker, checked)
        broken = [watched for watched, records in landmarks.items() if not gone.isdisjoint(records)]
        cleared = watching.cleared_projects(checked, gone)
        # After a deletion through the proxy, all that is held was sent later, and so was not deleted.
        if any(not watched.is_doubted for watched in broken):
            self._suspect_deletion({record.pool for record in gone}, cleared)
        for watched in chosen:
            watched.is_doubted = False
        if cleared and len(chosen) == asker.max_conversations:
            # There was no room to check the others, and their next calls cannot wait for their turn.
            broken += self.watch.in_projects(cleared).difference(chosen)
        pools = {watched.pool for watched in broken} | {record.pool for record in gone}
        self._forget(pools)
        self._metrics.conversations_restarted.inc(len(pools))

    def _suspect_deletion(self, pools: Collection[str], projects: Collection[str]) -> None:
        """Whole traces are deleted, and a trace also has spans that belong to no pool."""
        traces = {
            source.trace_id for watched in self.watch if watched.pool in pools for source in watched.sources
        }
        self.holding.suspect_deletion(lambda record: record.trace_id in traces or record.project in projects)

    async def _recount(self, asker: Asker) -> None:
        """Spare the conversations that a deletion through the proxy has not touched their whole call."""
        deletions = self._deletions
        doubted = self.watch.to_recount(self._clock(), _MAX_RECOUNTED_SPANS)
        sources = {watched: watched.relied_on() for watched in doubted}
        absent = await self._absent(asker, list({each: None for some in sources.values() for each in some}))
        if deletions != self._deletions:
            return
        for watched, records in sources.items():
            if absent.isdisjoint(records) and self._knows_all_sources(watched):
                self._engine.confirm_pool(watched.pool)

    def _knows_all_sources(self, watched: Watched) -> bool:
        """Some of a conversation's requests may have gone out while nothing was read back."""
        return watched.requests == self._engine.delivered_requests(watched.pool)

    async def _absent(self, asker: Asker, records: Sequence[SpanRecord]) -> set[SpanRecord]:
        """A span that has been moved to another project counts as absent."""
        sightings = await self._find(asker, records)
        return set(records) - {record for record, project, _ in sightings if project == record.project}

    def _forget(self, pools: Iterable[str]) -> None:
        for pool in set(pools):
            self._engine.forget_pool(pool)
            self.watch.remove(pool)
