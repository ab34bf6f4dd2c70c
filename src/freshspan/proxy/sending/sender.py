"""Bound a client's spans, deliver them, and make one answer of the backend's."""

import gzip
from collections.abc import Awaitable, Callable
from dataclasses import replace

from google.protobuf.message import DecodeError

from freshspan.engine import Engine, Options
from freshspan.engine.requests.request_limit import RequestLimit, Search
from freshspan.proxy.admission import Admission, Reservation
from freshspan.proxy.metrics import Metrics
from freshspan.proxy.sending import sealed
from freshspan.proxy.sending.answers import Answer, Refusal
from freshspan.proxy.sending.backend import Backend
from freshspan.proxy.sending.bodies import PROTOBUF, Body, as_protobuf
from freshspan.proxy.sending.callers import Caller
from freshspan.proxy.sending.parts import Parts
from freshspan.proxy.sending.retries import Attempt, Retries
from freshspan.proxy.sending.sealed import SealedSpan
from freshspan.proxy.settings import Settings

#: These blame what a request holds, so the client's other spans may still get through.
_CONTENT_REFUSALS = (400, 413, 422)


class Sender:
    """What both receivers share. Make it inside the event loop, and close its `backend`."""

    def __init__(self, settings: Settings, options: Options) -> None:
        self.settings = settings
        self.engine = Engine(options, across_instances=True)
        self.backend = Backend(settings.otlp_url, settings.timeout)
        self.admission = Admission(settings.max_memory_bytes)
        self.metrics = Metrics()
        self._limit, self._retries = RequestLimit(), Retries()

    async def send(
        self, body: Body, caller: Caller, reservation: Reservation, is_listening: Callable[[], bool]
    ) -> Answer:
        """Raises `Refusal` for bad input. `is_listening` tells whether the client will hear the answer."""
        data = as_protobuf(body, reservation, self.settings.max_body_bytes)
        search = self._limit.search(self.engine.options.max_request_bytes)
        goes_whole = len(data) <= search.next_size() and not sealed.mentions_genai(data)
        try:
            if goes_whole:
                sealed.check(data)
            spans = [] if goes_whole else sealed.unpack(data, reservation)
        except DecodeError:
            raise Refusal(400, "the body is not a request with spans in OTLP protobuf") from None
        self.metrics.bytes_in += len(data)

        async def export(request: bytes) -> Answer:
            self.metrics.bytes_out += len(request)
            if request is data and body.content_type == PROTOBUF and body.encoding != "deflate":
                outgoing = body
            else:
                outgoing = (
                    Body(gzip.compress(request, 1), encoding="gzip") if body.encoding else Body(request)
                )
            answer = await self.backend.export("traces", caller, outgoing)
            if answer.status == 200:
                search.delivered(len(request))
            return answer

        if goes_whole:
            answer = await export(data)
            if answer.status != 413 or not search.should_retry(len(data)):
                return answer
            spans = sealed.unpack(data, reservation)

        attempt = Attempt(self._retries, caller.credential(self.settings.neutral_headers))
        delivered, due = attempt.sort_out(spans)
        outcome = _Outcome(len(spans), delivered)
        is_acknowledged = False
        try:
            parts = Parts(due, self.engine, attempt, reservation)
            await _deliver(parts, export, search, attempt, outcome)
            answer = outcome.answer()
            is_acknowledged = answer.status == 200 and is_listening()
            return answer
        finally:
            attempt.finish(outcome.delivered, is_acknowledged=is_acknowledged)


async def _deliver(
    parts: Parts,
    export: Callable[[bytes], Awaitable[Answer]],
    search: Search,
    attempt: Attempt,
    outcome: "_Outcome",
) -> None:
    """One part at a time, since each may rely on those before it."""
    while parts and not outcome.is_final:
        if attempt.is_overtaken:
            raise Refusal.for_now("a retry of this request has taken over")
        part = parts.next_part(search.next_size())
        answer = await export(part.data)
        if 400 <= answer.status < 500:
            attempt.withdraw_request()
        if answer.status == 413 and search.should_retry(len(part.data)):
            parts.try_again()
            continue
        outcome.add(answer, part.spans)
        if answer.is_full_success:
            parts.delivered()
            if parts:
                # The client may stop waiting, and retry, before the other parts are through.
                attempt.note_unacknowledged(part.spans)
        elif not outcome.is_final:
            parts.failed()


def _is_final(answer: Answer) -> bool:
    """Whether the backend has failed in a way that would fail the other parts too."""
    return answer.status not in (200, *_CONTENT_REFUSALS)


def _gravity(answer: Answer) -> tuple[bool, ...]:
    return _is_final(answer), not answer.is_full_success, bool(answer.message)


class _Outcome:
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
