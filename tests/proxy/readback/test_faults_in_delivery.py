"""Wherever the proxy's own code fails on the way of a request, each span still goes out once."""

import asyncio
import socket
from functools import wraps
from itertools import count

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import freshspan
from freshspan.engine import Batch, Engine, Options
from freshspan.engine.requests.request_limit import RequestLimit
from freshspan.proxy.memory import MemoryBudget
from freshspan.proxy.metrics import Metrics
from freshspan.proxy.readback import ReadBack
from freshspan.proxy.readback.holding import Holding
from freshspan.proxy.readback.watching import Watch
from freshspan.proxy.sending import opening, packing, parts, sealed
from freshspan.proxy.sending.answers import Answer
from freshspan.proxy.sending.backend import OtlpBackend
from freshspan.proxy.sending.callers import OtlpCaller
from freshspan.proxy.sending.delivery import Courier
from freshspan.proxy.sending.retries import Attempt
from freshspan.proxy.sending.worker import Worker
from freshspan.proxy.settings import ListenAddress, Settings
from support.proxy_ends import Recorder, conversation, encoded
from support.receivers import decode
from support.rig import assert_same

pytestmark = pytest.mark.swallows_a_fault

MAX_REQUEST_BYTES = 40_000
ONCE_A_REQUEST = [(opening, "open_genai"), (parts, "_widening"), (Attempt, "groups"), (Engine, "batch")]
ONCE_A_PART = [
    (Batch, "next_request"),
    (Batch, "delivered"),
    (Attempt, "note_request"),
    (parts, "message_of"),
    (parts, "holders_of"),
    (packing, "pack"),
    (Holding, "add"),
    (Watch, "add"),
]


@pytest.fixture(scope="module")
def backend_url():
    """It never answers a question, so spans stay held."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


def fail_at(monkeypatch, owner, name, failing):
    original, calls = getattr(owner, name), count(1)

    @wraps(original)
    def faulty(*arguments, **options):
        if next(calls) == failing:
            raise RuntimeError
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, faulty)


async def deliver(url, spans, statuses):
    """The answer, and the spans that the backend took. It answers with `statuses`, and then with 200."""
    settings = Settings(url, url, ListenAddress("127.0.0.1", 0), None, needs_grpc=False)
    engine, memory, backend = Engine(Options(window="delta")), MemoryBudget(2**28), OtlpBackend(url, 30)
    taken = []

    async def export(data):
        status = statuses.pop(0) if statuses else 200
        if status == 200:
            taken.extend(decode(ExportTraceServiceRequest.FromString(data)))
        return Answer(status)

    async with ReadBack(settings, engine, backend, memory, Metrics()) as readback:
        reservation, search = memory.for_sending(), RequestLimit().search(MAX_REQUEST_BYTES)
        unpacked = sealed.unpack(encoded(spans), reservation)
        courier = Courier(settings, engine, Worker(), readback)
        answer = await courier.deliver(unpacked, OtlpCaller([]), reservation, export, search, lambda: True)
    await backend.close()
    return answer, taken


def traffic():
    recorder = Recorder()
    return conversation(12, padding=2000) + [recorder.web_request(number) for number in range(200)]


def assert_each_once(taken, spans):
    assert sorted(span.context.span_id for span in taken) == sorted(span.context.span_id for span in spans)
    assert_same(freshspan.restore(taken), spans)


@pytest.mark.parametrize(
    ("step", "failing"),
    [(step, 1) for step in ONCE_A_REQUEST] + [(step, failing) for step in ONCE_A_PART for failing in (1, 2)],
    ids=lambda value: f"{value[0].__name__}.{value[1]}" if isinstance(value, tuple) else None,
)
def test_a_fault_at_any_step(monkeypatch, backend_url, step, failing):
    spans = traffic()
    fail_at(monkeypatch, *step, failing)
    answer, taken = asyncio.run(deliver(backend_url, spans, []))
    assert answer.is_full_success
    assert_each_once(taken, spans)


def test_a_fault_in_making_a_part_smaller(monkeypatch, backend_url):
    spans = traffic()
    fail_at(monkeypatch, Batch, "try_again", 1)
    answer, taken = asyncio.run(deliver(backend_url, spans, [413]))
    assert answer.is_full_success
    assert_each_once(taken, spans)


def test_a_fault_in_giving_a_part_up(monkeypatch, backend_url):
    spans = traffic()
    fail_at(monkeypatch, Batch, "failed", 1)
    answer, taken = asyncio.run(deliver(backend_url, spans, [400]))
    assert 0 < answer.rejected == len(spans) - len({span.context.span_id for span in taken})
    assert_same(freshspan.restore(taken), spans)
