"""Bound a client's spans, deliver them part by part, and make one answer of the backend's."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from freshspan.engine import Engine
from freshspan.engine.requests.request_limit import Search
from freshspan.proxy.memory import Reservation
from freshspan.proxy.readback import ReadBack
from freshspan.proxy.sending.answers import Answer, Refusal
from freshspan.proxy.sending.callers import OtlpCaller
from freshspan.proxy.sending.parts import Part, Parts
from freshspan.proxy.sending.retries import Attempt, Retries
from freshspan.proxy.sending.sealed import SealedSpan
from freshspan.proxy.sending.worker import Worker
from freshspan.proxy.settings import Settings

#: Sends one encoded request to the backend.
Export = Callable[[bytes], Awaitable[Answer]]

#: These blame what a request holds, so the client's other spans may still get through.
_CONTENT_REFUSALS = (400, 413, 422)


class Courier:
    """Takes the spans of each client's request to the backend."""

    def __init__(self, settings: Settings, engine: Engine, worker: Worker, readback: ReadBack) -> None:
        self._settings = settings
        self._engine = engine
        self._worker = worker
        self._readback = readback
        self._retries = Retries()

    async def deliver(
        self,
        spans: list[SealedSpan],
        caller: OtlpCaller,
        reservation: Reservation,
        export: Export,
        search: Search,
        is_listening: Callable[[], bool],
        as_they_came: bool = False,
    ) -> Answer:
        """Send the spans in as many requests as they need, one at a time, since each may rely on the last.

        Args:
            is_listening: Tells whether the client will hear the answer.
            as_they_came: Whether to leave the spans unbounded, and not read them back.
        """
        ticket = None if as_they_came else self._readback.ticket(caller)
        size = sum(len(span.encoded) for span in spans)
        attempt = Attempt(self._retries, caller.credential(self._settings.neutral_headers))
        delivered, due = attempt.sort_out(spans)
        progress = _Progress(len(spans), delivered)
        is_acknowledged = False
        try:
            parts = Parts(due, self._engine, attempt)
            if ticket:
                await self._worker.run(size, parts.bound, reservation, ticket)
            while parts and not progress.is_final:
                if attempt.is_overtaken:
                    raise Refusal.for_now("a retry of this request has taken over")
                part = await self._worker.run(size, parts.next_part, search.next_size())
                answer = await export(part.data)
                if ticket and answer.is_full_success:
                    self._readback.hold(ticket, part.outgoing)
                _settle(part, answer, parts, search, attempt, progress)
            answer = progress.answer()
            is_acknowledged = answer.status == 200 and is_listening()
            return answer
        finally:
            attempt.finish(progress.delivered, is_acknowledged=is_acknowledged)


def _settle(
    part: Part, answer: Answer, parts: Parts, search: Search, attempt: Attempt, progress: "_Progress"
) -> None:
    if 400 <= answer.status < 500:
        attempt.withdraw_request()
    if answer.status == 413 and search.should_retry(len(part.data)):
        parts.try_again()
        return
    progress.add(answer, part.spans)
    if not answer.is_full_success:
        parts.failed(may_be_crash=answer.status >= 500)
        return
    parts.delivered()
    if parts:
        # The client may stop waiting, and retry, before the other parts are through.
        attempt.note_unacknowledged(part.spans)


def _is_final(answer: Answer) -> bool:
    """Whether the backend has failed in a way that would fail the other parts too."""
    return answer.status not in (200, *_CONTENT_REFUSALS)


def _gravity(answer: Answer) -> tuple[bool, ...]:
    return _is_final(answer), not answer.is_full_success, bool(answer.message)


class _Progress:
    """What has become of a client's spans."""

    def __init__(self, total: int, delivered: list[SealedSpan]) -> None:
        self.delivered = delivered
        self.is_final = False
        self._total, self._accepted = total, len(delivered)
        #: The answer that explains most.
        self._telling = Answer()

    def add(self, answer: Answer, spans: list[SealedSpan]) -> None:
        self.is_final = _is_final(answer)
        self._telling = max(answer, self._telling, key=_gravity)
        if answer.status == 200:
            self._accepted += max(len(spans) - max(answer.rejected, 0), 0)
        if answer.is_full_success:
            self.delivered += spans

    def answer(self) -> Answer:
        telling = self._telling
        if self.is_final and self._accepted:
            note = f"{self._accepted} of {self._total} spans were delivered before this"
            return replace(telling, message=f"{telling.message} ({note})")
        if self.is_final or (telling.status != 200 and not self._accepted):
            return telling
        return replace(telling, status=200, rejected=self._total - self._accepted)
