"""Decide how a client's spans go to the backend, and send them.

They go in the first of these ways that is open:

1. Whole, with the very bytes that came, if there is nothing to bound and the request is not too large.
2. Bounded, in as many requests as they need.
3. Unbounded but split by size, if there is no memory to open them, or the backend cannot restore.
4. Whole after all, if the request cannot be taken apart: for its format, for memory, or for a fault of ours.
"""

from collections import Counter
from collections.abc import Callable

from google.protobuf.message import DecodeError

from freshspan.engine import Engine, Options, langfuse
from freshspan.engine.requests.request_limit import RequestLimit
from freshspan.proxy.memory import MemoryBudget, NoRoomEver, NoRoomNow, Reservation
from freshspan.proxy.metrics import Metrics
from freshspan.proxy.readback import ReadBack
from freshspan.proxy.sending import estimates, opening, sealed
from freshspan.proxy.sending.answers import Answer, Refusal
from freshspan.proxy.sending.backend import OtlpBackend
from freshspan.proxy.sending.bodies import JSON, PROTOBUF, Body, BodyBuffer
from freshspan.proxy.sending.callers import OtlpCaller
from freshspan.proxy.sending.compression import DECOMPRESSORS, decompress
from freshspan.proxy.sending.delivery import Courier
from freshspan.proxy.sending.intake import Intake
from freshspan.proxy.sending.json_bodies import json_to_protobuf
from freshspan.proxy.sending.sealed import SealedSpan
from freshspan.proxy.sending.uplink import Uplink
from freshspan.proxy.sending.worker import Worker
from freshspan.proxy.settings import Settings

#: A compressed or JSON body is about as much work as a plain one of this many times its size.
_WORK_FACTOR = 10
#: For a smaller request, memory is reserved without looking whether any of its spans will be opened.
_SMALL_BYTES = 2**20
#: By the label of the metric.
_WARNINGS = {
    "format": "a request went as it came, because its Content-Type or Content-Encoding is unknown",
    "memory": "a request went as it came, because bounding it needs more than --max-memory-bytes allows",
    "langfuse": langfuse.WARNING,
}


class Forwarder:
    """What both receivers share. Make it inside the event loop, and close its `backend`."""

    def __init__(self, settings: Settings, options: Options, memory: MemoryBudget, metrics: Metrics) -> None:
        self.settings = settings
        self.metrics = metrics
        self.engine = Engine(options, across_instances=True)
        self.backend = OtlpBackend(settings.otlp_url, settings.timeout)
        self.intake = Intake(memory)
        self.readback = ReadBack(settings, self.engine, self.backend, memory, metrics)
        self._worker = Worker()
        self._courier = Courier(settings, self.engine, self._worker, self.readback)
        self._limit = RequestLimit()

    async def send(
        self, body: Body, caller: OtlpCaller, reservation: Reservation, is_listening: Callable[[], bool]
    ) -> Answer:
        """Raises `Refusal` for bad input, and `NoRoomNow`.

        Args:
            is_listening: Tells whether the client will hear the answer.
        """
        uplink = Uplink(self.backend, self._worker, self.metrics, caller, body)
        if body.content_type not in (PROTOBUF, JSON) or body.encoding not in ("", *DECOMPRESSORS):
            self._note_unbounded("format")
            return await uplink.pass_on()
        try:
            data = await self._read(body, uplink, reservation)
            return await self._send_protobuf(data, uplink, reservation, is_listening)
        except (Refusal, NoRoomNow):
            raise
        except DecodeError:
            raise Refusal(400, "the body is not a request with spans in OTLP protobuf") from None
        except NoRoomEver:
            self._note_unbounded("memory")
        except Exception as error:
            self._note_fault(error)
        if uplink.answer_to_whole:
            return uplink.answer_to_whole
        if uplink.has_sent:
            # Even the rest could not be sent. To send the request whole would store some spans twice.
            raise Refusal.for_now("an internal error; only part of the request was delivered")
        return await uplink.pass_on()

    async def _read(self, body: Body, uplink: Uplink, reservation: Reservation) -> bytes:
        """The body as plain protobuf."""
        data = body.data
        if body.encoding:
            output = BodyBuffer(reservation, self.settings.max_body_bytes)
            data = await self._worker.run(_WORK_FACTOR * len(data), decompress, body, output)
            uplink.note_decompressed(data)
        if body.content_type == JSON:
            data = await self._worker.run(_WORK_FACTOR * len(data), json_to_protobuf, data, reservation)
        await self._worker.run(len(data), uplink.note_protobuf, data)
        return data

    async def _send_protobuf(
        self, data: bytes, uplink: Uplink, reservation: Reservation, is_listening: Callable[[], bool]
    ) -> Answer:
        search = self._limit.search(self.engine.options.max_request_bytes)

        async def export(request: bytes) -> Answer:
            answer = await uplink.export(request)
            if answer.status == 200:
                search.delivered(len(request))
            return answer

        if await self._worker.run(len(data), _goes_whole, data, search.next_size()):
            ticket = self.readback.ticket(uplink.caller)
            answer = await export(data)
            if answer.is_full_success:
                self.readback.hold_whole(ticket, data)
            if answer.status != 413 or not search.should_retry(len(data)):
                return answer

        spans = await self._worker.run(len(data), _unpack, data, reservation)
        may_open = await self._worker.run(len(data), self._may_open, data, spans, uplink.caller, reservation)
        arguments = uplink.caller, reservation, export, search, is_listening
        try:
            return await self._courier.deliver(spans, *arguments, as_they_came=not may_open)
        except Refusal:
            raise
        except Exception as error:
            self._note_fault(error)
        rest = await self._worker.run(len(data), _undelivered, spans, uplink.delivered, reservation)
        return await self._courier.deliver(rest, *arguments, as_they_came=True)

    def _may_open(
        self, data: bytes, spans: list[SealedSpan], caller: OtlpCaller, reservation: Reservation
    ) -> bool:
        """Whether the spans are to be bounded. If so, the memory for that is reserved."""
        if langfuse.is_its_url(caller.path) and langfuse.would_lose_history(self.engine.options):
            self._note_unbounded("langfuse")
            return False
        try:
            if len(data) < _SMALL_BYTES or any(opening.mentions_genai(span.encoded) for span in spans):
                reservation.add(estimates.to_open(data, _largest(spans)))
        except NoRoomEver:
            self._note_unbounded("memory")
            return False
        return True

    def _note_unbounded(self, cause: str) -> None:
        self.metrics.unbounded_requests.labels(cause).inc()
        self.engine.problems.warn(_WARNINGS[cause])

    def _note_fault(self, error: Exception) -> None:
        self.metrics.unbounded_requests.labels("fault").inc()
        self.engine.problems.unexpected("a request went as it came", error)


def _goes_whole(data: bytes, max_bytes: int) -> bool:
    if len(data) > max_bytes or opening.mentions_genai(data):
        return False
    sealed.check(data)
    return True


def _unpack(data: bytes, reservation: Reservation) -> list[SealedSpan]:
    reservation.add(estimates.to_unpack(data))
    spans = sealed.unpack(data, reservation)
    # For the request to the backend, which is small unless a span is large.
    reservation.add(_largest(spans))
    return spans


def _undelivered(
    spans: list[SealedSpan], requests: list[bytes], reservation: Reservation
) -> list[SealedSpan]:
    """The spans that these requests do not hold. They are counted, since a client may repeat an id."""
    sent = (span for request in requests for span in sealed.unpack(request, reservation))
    copies = Counter((span.trace_id, span.span_id) for span in sent)
    rest = []
    for span in spans:
        if copies[span.trace_id, span.span_id]:
            copies[span.trace_id, span.span_id] -= 1
        else:
            rest.append(span)
    return rest


def _largest(spans: list[SealedSpan]) -> int:
    return max((len(span.encoded) for span in spans), default=0)
