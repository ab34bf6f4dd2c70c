"""The stock processor and freshspan, with default settings, send the same traffic to a bad backend."""

import asyncio
import logging
import math
import multiprocessing
import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GRPCExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HTTPExporter
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as messages
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as services
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

import freshspan
from support.chat import dialogue, llm_attributes, user
from support.receivers import decode
from support.serving import in_a_thread
from support.stage import AGENT

# Traffic. Each returns how many spans it ended, and calls `flush` where an application would.


def conversations(tracer, flush, turns=25, sessions=8, padding=1000):
    for turn in range(1, turns + 1):
        for session in range(sessions):
            history = dialogue(turn, f"topic{session}", padding)
            tracer.start_span("call", attributes=llm_attributes(history, session=f"s{session}")).end()
        time.sleep(0.2)
        if turn % 3 == 0:
            flush()
    return turns * sessions


def lone_calls(tracer, count, size, per_second=math.inf):
    """Calls that share nothing, so that bounding cannot shrink them."""
    began = time.monotonic()
    for number in range(count):
        tracer.start_span("call", attributes=llm_attributes([user(random.randbytes(size // 4).hex())])).end()
        time.sleep(max(began + number / per_second - time.monotonic(), 0))
    return count


def two_large_batches(tracer, flush):
    """8 MB at a flush, and as much at the shutdown."""
    first = lone_calls(tracer, 400, 20_000)
    flush()
    return first + lone_calls(tracer, 400, 20_000)


def steady_stream(tracer, _):
    return lone_calls(tracer, 6000, 20_000, per_second=400)


def short_chats(tracer, _, customers=3000):
    chance = random.Random(1)

    async def chat(number):
        with tracer.start_as_current_span("agent", attributes={**AGENT, "session.id": str(number)}):
            for turn in (1, 2, 3):
                with tracer.start_as_current_span("call", attributes=llm_attributes(dialogue(turn, number))):
                    await asyncio.sleep(2 * chance.random())

    async def everyone():
        await asyncio.gather(*map(chat, range(customers)))

    asyncio.run(everyone())
    return 4 * customers


@dataclass
class Scenario:
    traffic: Callable
    #: Given the request's number and the seconds since the start: "ok", "error", "busy" or "hang".
    answer: Callable = lambda number, seconds: "ok"
    latency: float = 0
    max_bytes: int = 2**27


SCENARIOS = {
    "healthy": Scenario(conversations),
    "brief-outage": Scenario(conversations, lambda _, seconds: "error" if 1.5 < seconds < 3.5 else "ok"),
    "flaky": Scenario(conversations, lambda number, _: "ok" if number % 4 else "error"),
    "down": Scenario(two_large_batches, lambda *_: "error"),
    "overloaded": Scenario(two_large_batches, lambda *_: "busy"),
    "hung": Scenario(two_large_batches, lambda *_: "hang"),
    "slow-flush": Scenario(two_large_batches, latency=2),
    "slow-after-an-error": Scenario(steady_stream, lambda number, _: "ok" if number > 1 else "error", 1.5),
    "limit-4-MiB": Scenario(two_large_batches, max_bytes=2**22),
    "limit-1-MiB": Scenario(two_large_batches, max_bytes=2**20),
    "limit-100-kB": Scenario(conversations, max_bytes=100_000),
    "burst": Scenario(short_chats, latency=0.02),
}


class Backend:
    def __init__(self, scenario):
        self.scenario, self.began, self.stopped = scenario, 0.0, threading.Event()
        self.requests, self.stored = 0, []

    def receive(self, body):
        self.requests += 1
        answer = self.scenario.answer(self.requests, time.monotonic() - self.began)
        self.stopped.wait(None if answer == "hang" else self.scenario.latency)
        if len(body) > self.scenario.max_bytes:
            return "too large"
        if answer == "ok":
            self.stored.append(body)
        return answer

    def delivered(self):
        """How many spans arrived. It fails unless every one of them restores."""
        requests = map(messages.ExportTraceServiceRequest.FromString, self.stored)
        spans = freshspan.restore(span for request in requests for span in decode(request))
        return len({span.context.span_id for span in spans})


@contextmanager
def over_http(backend):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            answer = backend.receive(self.rfile.read(int(self.headers["Content-Length"])))
            with suppress(ConnectionError):
                self.send_response({"ok": 200, "too large": 413, "busy": 503}.get(answer, 500))
                self.send_header("Content-Length", "0")
                self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, in_a_thread(server):
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1/traces"
        finally:
            backend.stopped.set()


@contextmanager
def over_grpc(backend):
    """The server itself refuses what is too large, so such requests are not counted."""

    class Service(services.TraceServiceServicer):
        def Export(self, request, context):
            if (answer := backend.receive(request.SerializeToString())) != "ok":
                context.abort(
                    grpc.StatusCode.UNAVAILABLE if answer == "busy" else grpc.StatusCode.INTERNAL, ""
                )
            return messages.ExportTraceServiceResponse()

    limit = [("grpc.max_receive_message_length", backend.scenario.max_bytes)]
    server = grpc.server(ThreadPoolExecutor(8), options=limit)
    services.add_TraceServiceServicer_to_server(Service(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"http://127.0.0.1:{port}"
    finally:
        backend.stopped.set()
        server.stop(None).wait()


TRANSPORTS = {"http": (over_http, HTTPExporter), "grpc": (over_grpc, GRPCExporter)}


@dataclass
class Outcome:
    ended: int
    #: The seconds that the application spent in flushes and the shutdown.
    blocked: float
    delivered: int
    requests: int


def application(processor, name, transport, endpoint, ready, report):
    logging.disable(logging.CRITICAL)
    provider, waits = TracerProvider(shutdown_on_exit=False), []
    provider.add_span_processor(processor(TRANSPORTS[transport][1](endpoint=endpoint)))

    def timed(step=provider.force_flush):
        began = time.monotonic()
        step()
        waits.append(time.monotonic() - began)

    ready.wait()
    ended = SCENARIOS[name].traffic(provider.get_tracer("soak"), timed)
    timed(provider.shutdown)
    report.put((ended, sum(waits)))


def run(name, transport):
    """The outcome for the stock processor, and for freshspan's."""
    processes, sides = multiprocessing.get_context("spawn"), []
    ready = processes.Barrier(3, timeout=120)
    with ExitStack() as stack:
        for processor in (BatchSpanProcessor, freshspan.FreshnessSpanProcessor):
            backend, report = Backend(SCENARIOS[name]), processes.Queue()
            endpoint = stack.enter_context(TRANSPORTS[transport][0](backend))
            process = processes.Process(
                target=application, args=(processor, name, transport, endpoint, ready, report)
            )
            process.start()
            stack.callback(process.kill)
            sides.append((backend, report))
        ready.wait()
        for backend, _ in sides:
            backend.began = time.monotonic()
        reports = [report.get(timeout=600) for _, report in sides]
    return [
        Outcome(*reported, backend.delivered(), backend.requests)
        for reported, (backend, _) in zip(reports, sides, strict=True)
    ]
