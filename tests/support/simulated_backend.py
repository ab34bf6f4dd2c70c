"""One caller's reading back, with the real engine, against a backend and a clock that are simulated."""

import asyncio
import os
from collections import Counter, deque

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import freshspan
from freshspan.engine import Engine, Options
from freshspan.proxy.memory import MemoryBudget
from freshspan.proxy.metrics import Metrics
from freshspan.proxy.readback import Ticket
from freshspan.proxy.readback.arrivals import Arrivals
from freshspan.proxy.readback.records import Sighting, SpanRecord
from freshspan.proxy.readback.rounds import Checker
from freshspan.proxy.sending import packing, sealed
from freshspan.proxy.sending.answers import Answer
from freshspan.proxy.sending.callers import OtlpCaller
from freshspan.proxy.sending.parts import Parts
from freshspan.proxy.sending.retries import Attempt, Retries
from freshspan.proxy.sending.sealed import Envelope, SealedSpan
from support.proxy_ends import encoded
from support.receivers import decode


class SimulatedBackend:
    """Like Phoenix, it queues what it acknowledges, and stores `rate` spans a second."""

    max_spans, max_conversations = 64, 96

    def __init__(self):
        self.rate = 80
        #: None stands for a span that came from elsewhere.
        self.queue = deque()
        #: By span id.
        self.stored = {}
        self.loses = lambda span: False
        self.status = 200
        #: What a question raises, if anything, and what happens while one is being answered.
        self.failure = None
        self.meanwhile = lambda: None
        #: How often each span was sent, and how many ids have been asked for.
        self.arrivals = Counter()
        self.asked = 0

    async def connect(self):
        await self.find([])
        return self

    async def export(self, spans):
        if self.status == 200:
            self.take(spans)
        return Answer(self.status)

    def take(self, spans):
        self.arrivals.update(span.span_id for span in spans)
        self.queue.extend(span for span in spans if not self.loses(span))

    def work_for_a_second(self):
        for _ in range(min(self.rate, len(self.queue))):
            if span := self.queue.popleft():
                self.stored.setdefault(span.span_id, span)

    async def find(self, records):
        if self.failure:
            raise self.failure
        self.asked += len(records)
        found = [Sighting(record, record.project) for record in records if record.span_id in self.stored]
        self.meanwhile()
        return found

    async def look_up(self, records):
        return []

    @property
    def resent(self):
        return sum(self.arrivals.values()) - len(self.arrivals)

    def delete(self, spans):
        for span in spans:
            del self.stored[id_of(span)]

    def spans(self):
        return list(decode(ExportTraceServiceRequest.FromString(packing.pack(list(self.stored.values())))))

    def incomplete(self):
        restored = freshspan.restore(self.spans(), partial=True)
        return {id_of(span) for span in restored if "freshspan.missing" in span.attributes}


class Simulation:
    def __init__(self, **options):
        self.now = 0.0
        self.backend, self.metrics, self.arrivals = SimulatedBackend(), Metrics(), Arrivals()
        self.engine = Engine(Options(window="delta", **options), self.clock, across_instances=True)
        self.checker = Checker(
            self.backend.connect, self.backend.export, self.engine, self.arrivals, self.metrics, self.clock
        )

    def clock(self):
        return self.now

    def run(self, seconds, each_second=lambda: None):
        async def rounds():
            for _ in range(seconds):
                each_second()
                self.now += 1
                self.backend.work_for_a_second()
                await self.checker.run_round()

        asyncio.run(rounds())

    def send_plain(self, count=1):
        """One request of spans that belong to no conversation. Returns their ids."""
        envelope = Envelope(b"", b"", b"")
        spans = [SealedSpan(envelope, b"", os.urandom(16), os.urandom(8)) for _ in range(count)]
        self._deliver([(span, "", ()) for span in spans])
        return [span.span_id for span in spans]

    def send(self, *spans, is_read_back=True):
        """Bound the SDK's spans into one request. Returns the attributes that the last went out with."""
        reservation = MemoryBudget(2**30).for_sending()
        parts = Parts(sealed.unpack(encoded(spans), reservation), self.engine, Attempt(Retries(), b""))
        parts.bound(
            reservation, Ticket(OtlpCaller([]), b"", is_read_back=True, finds_retries=True, deletions=0)
        )
        part = parts.next_part(2**22)
        if is_read_back:
            self._deliver(part.outgoing)
        else:
            self.backend.take([each.span for each in part.outgoing])
        parts.delivered()
        return list(decode(ExportTraceServiceRequest.FromString(part.data)))[-1].attributes

    def _deliver(self, outgoing):
        records = [SpanRecord(span.trace_id, span.span_id, pool, "shop") for span, pool, _ in outgoing]
        pairs = list(zip(records, outgoing, strict=True))
        self.backend.take([span for span, _, _ in outgoing])
        self.checker.holding.add({record: span for record, (span, _, _) in pairs}, self.now)
        self.checker.watch.add([(record, holders) for record, (_, pool, holders) in pairs if pool], self.now)

    def delete_through_the_proxy(self, spans):
        self.backend.delete(spans)
        self.engine.doubt_all()
        self.checker.note_deletion()

    def given_up(self, cause):
        return self.metrics.registry.get_sample_value(
            "freshspan_proxy_spans_given_up_total", {"cause": cause}
        )

    @property
    def held(self):
        return len(self.checker.holding)

    @property
    def is_working(self):
        return self.checker.standing.is_working(self.now)


def id_of(span):
    return span.context.span_id.to_bytes(8, "big")
