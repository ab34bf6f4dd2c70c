"""Confirm a caller's held spans as they appear, and send the lost ones again."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from functools import partial

from freshspan.engine import Engine
from freshspan.engine.store import Clock
from freshspan.proxy.metrics import Metrics
from freshspan.proxy.readback import holding
from freshspan.proxy.readback.asking import Asker
from freshspan.proxy.readback.holding import HeldRequest, Holding
from freshspan.proxy.readback.records import Fate, Sighting, SpanRecord
from freshspan.proxy.readback.standing import CATCH_UPS_ARE_ON, Standing
from freshspan.proxy.sending.answers import RETRYABLE, Answer
from freshspan.proxy.sending.sealed import SealedSpan

#: Limits on one round, so that a large backlog neither floods the backend nor holds up the other checks.
_MAX_QUESTIONS = 20
_MAX_RESENT_SPANS = 500
_REQUESTS_LOOKED_UP = 3

#: Sends spans to the backend, as the caller did.
Resend = Callable[[Sequence[SealedSpan]], Awaitable[Answer]]


class Mender:
    def __init__(
        self,
        held: Holding,
        standing: Standing,
        export: Resend,
        engine: Engine,
        metrics: Metrics,
        clock: Clock,
    ) -> None:
        self._holding, self._standing, self._export = held, standing, export
        self._engine, self._metrics, self._clock = engine, metrics, clock

    async def confirm(self, asker: Asker, began: float) -> None:
        """Ask for the spans that were due when the round began."""
        await self._sweep(asker, partial(self._holding.oldest, began, asker.max_spans))
        await self._sweep(asker, partial(self._holding.others, began, asker.max_spans // 2))
        if strays := self._holding.to_look_up(self._clock(), _REQUESTS_LOOKED_UP):
            self._note_sightings((), await asker.look_up(strays))

    async def _sweep(self, asker: Asker, choose: Callable[[], list[SpanRecord]]) -> None:
        """Go on only while half of the spans are there, so that a lagging backend is asked little."""
        for _ in range(_MAX_QUESTIONS):
            asked = choose()
            if not asked:
                break
            sightings = await asker.find(asked)
            self._standing.note_answer(self._clock())
            self._note_sightings(asked, sightings)
            if 2 * len(sightings) < len(asked):
                break

    def _note_sightings(self, asked: Iterable[SpanRecord], sightings: Iterable[Sighting]) -> None:
        now = self._clock()
        sightings = [each for each in sightings if each.record in self._holding]
        ours = [each for each in sightings if each.is_our_copy]
        displaced = [each.record for each in sightings if not each.is_our_copy]
        # Another copy may have been there for long, so it says nothing of the backend's progress.
        self._holding.remove(displaced)
        self._undeliver("other_copy", displaced)
        completed = self._holding.note_answer(asked, (each.record for each in ours), now)
        self._standing.note_shown(completed, now)
        for record, project, _ in ours:
            record.fate = Fate.SEEN
            record.project = project
        self._metrics.spans_confirmed.inc(len(ours))

    async def mend(self, asker: Asker, began: float) -> None:
        """Send lost spans again, or give them up.

        They are judged as of when the round began. If it has taken long, spans may have appeared since.
        """
        suspects, room = [], _MAX_RESENT_SPANS
        for request in self._overdue(began):
            suspects.append(request)
            room -= len(request.spans)
            if room <= 0:
                break
        if not suspects:
            return
        # One last look. If it shows anything new, the backend may only be behind after all.
        asked = holding.spans_of(suspects)
        self._note_sightings(asked, await asker.find(asked))
        self._note_sightings((), await asker.look_up(holding.spans_of(suspects)))
        still_overdue = set(self._overdue(began))
        for request in suspects:
            if request in still_overdue and not await self._mend_request(request):
                break

    def _overdue(self, now: float) -> Iterable[HeldRequest]:
        return self._holding.overdue(now, self._standing.answering_since)

    async def _mend_request(self, request: HeldRequest) -> bool:
        """Returns whether to go on with other requests."""
        self._drop_deleted(self._holding.suspected_deleted(request))
        if not request.spans:
            return True
        if holding.is_hopeless(request, self._clock()):
            records = list(request.spans)
            self._holding.remove(records)
            self._undeliver("never_stored", records)
            self._engine.problems.warn("the backend acknowledged a span but never stored it; see its own log")
            return True
        return await self._resend(request)

    async def _resend(self, request: HeldRequest) -> bool:
        spans = list(request.spans.values())
        # If the backend has been silent since, it may just have crashed again.
        was_in_vain = request.tries == 2 and self._standing.answering_since <= request.last_sent
        answer = await self._export(spans)
        now, was_taken = self._clock(), answer.status not in RETRYABLE
        self._holding.note_resent(request, now, was_taken=was_taken)
        if not was_taken:
            return False
        self._metrics.spans_resent.inc(len(spans))
        if was_in_vain:
            self._standing.note_vain(len(spans) / request.total, now)
        if self._standing.is_paused(now):
            self._engine.problems.warn(f"the backend shows little of what it is sent, {CATCH_UPS_ARE_ON}")
            return False
        return True

    def _undeliver(self, cause: str, records: Collection[SpanRecord]) -> None:
        for record in records:
            record.fate = Fate.GIVEN_UP
        for pool in {record.pool for record in records if record.pool}:
            self._engine.undeliver(pool)
        self.count_given_up(cause, len(records))

    def _drop_deleted(self, records: Collection[SpanRecord]) -> None:
        self._holding.remove(records)
        for record in records:
            record.fate = Fate.GIVEN_UP
        for pool in {record.pool for record in records if record.pool}:
            self._engine.forget_pool(pool)
        self.count_given_up("deleted", len(records))

    def count_given_up(self, cause: str, count: int) -> None:
        if count:
            self._metrics.spans_given_up.labels(cause).inc(count)
