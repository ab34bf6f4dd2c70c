"""Read a client's request, and send it on whole or have its spans bounded."""

import gzip
from collections.abc import Callable

from google.protobuf.message import DecodeError

from freshspan.engine import Engine, Options
from freshspan.engine.requests.request_limit import RequestLimit
from freshspan.proxy.memory import MemoryBudget, Reservation
from freshspan.proxy.metrics import UNKNOWN_PROJECT, Metrics
from freshspan.proxy.readback import ReadBack
from freshspan.proxy.sending import opening, sealed
from freshspan.proxy.sending.answers import Answer, Refusal
from freshspan.proxy.sending.backend import OtlpBackend
from freshspan.proxy.sending.bodies import PROTOBUF, Body, as_protobuf
from freshspan.proxy.sending.callers import OtlpCaller
from freshspan.proxy.sending.delivery import Courier
from freshspan.proxy.sending.intake import Intake
from freshspan.proxy.sending.worker import Worker
from freshspan.proxy.settings import Settings


class Forwarder:
    """What both receivers share. Make it inside the event loop, and close its `backend`."""

    def __init__(self, settings: Settings, options: Options, memory: MemoryBudget, metrics: Metrics) -> None:
        self.settings = settings
        self.engine = Engine(options, across_instances=True)
        self.backend = OtlpBackend(settings.otlp_url, settings.timeout)
        self.intake = Intake(memory)
        self.metrics = metrics
        self.worker = Worker()
        self.readback = ReadBack(settings, self.engine, self.backend, memory, metrics)
        self.courier = Courier(settings, self.engine, self.worker, self.readback)
        self._limit = RequestLimit()

    async def send(
        self, body: Body, caller: OtlpCaller, reservation: Reservation, is_listening: Callable[[], bool]
    ) -> Answer:
        """Raises `Refusal` for bad input. `is_listening` tells whether the client will hear the answer."""
        data = as_protobuf(body, reservation, self.settings.max_body_bytes)
        search = self._limit.search(self.engine.options.max_request_bytes)
        goes_whole = len(data) <= search.next_size() and not opening.mentions_genai(data)
        try:
            if goes_whole:
                sealed.check(data)
            spans = [] if goes_whole else sealed.unpack(data, reservation)
        except DecodeError:
            raise Refusal(400, "the body is not a request with spans in OTLP protobuf") from None
        self.metrics.bytes_in.labels(UNKNOWN_PROJECT).inc(len(data))

        async def export(request: bytes) -> Answer:
            self.metrics.bytes_out.labels(UNKNOWN_PROJECT).inc(len(request))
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

        return await self.courier.deliver(spans, caller, reservation, export, search, is_listening)
