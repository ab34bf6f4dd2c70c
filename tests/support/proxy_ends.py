"""Both ends of the proxy: clients that speak OTLP directly, and a backend that can be told to fail."""

import gzip
import re
import socket
import struct
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import grpc
import requests
from h2.connection import H2Connection
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import freshspan
from freshspan.otlp.json_messages import parse_json
from support.chat import dialogue, llm_attributes
from support.receivers import decode
from support.rig import assert_same
from support.serving import in_a_thread

PROTOBUF = "application/x-protobuf"
#: Where the proxy asks what a backend is, and what it has stored. The scripted one takes no note of that.
QUESTIONS = re.compile(r"/graphql|/api/(v3/)?traces|/\.well-known/")


class Recorder:
    """A stock tracer, with no limit on attributes, and the spans that it has ended.

    Those that it emits ended five seconds ago, as if they had waited in a batch processor.
    """

    def __init__(self, resource=None):
        self._sink = InMemorySpanExporter()
        provider = TracerProvider(
            resource=Resource({"service.name": "shop", **(resource or {})}),
            span_limits=SpanLimits(max_span_attributes=10**6),
            shutdown_on_exit=False,
        )
        provider.add_span_processor(SimpleSpanProcessor(self._sink))
        self.tracer = provider.get_tracer("test")

    @property
    def spans(self):
        return list(self._sink.get_finished_spans())

    def emit(self, attributes, name="call"):
        ended = time.time_ns() - 5 * 10**9
        self.tracer.start_span(name, attributes=attributes, start_time=ended - 1000).end(ended)
        return self.spans[-1]

    def call(self, turn, session="s", padding=300):
        return self.emit(llm_attributes(dialogue(turn, f"{session} ", padding), session=session))

    def web_request(self, number=0):
        return self.emit({"http.request.method": "GET", "url.path": f"/orders/{number}" + "/x" * 100}, "GET")


def conversation(turns, session="s", padding=300, resource=None):
    recorder = Recorder(resource)
    return [recorder.call(turn, session, padding) for turn in range(1, turns + 1)]


def encoded(spans):
    return spans if isinstance(spans, bytes) else encode_spans(spans).SerializeToString()


def post(proxy, spans, headers=None, path="/v1/traces", timeout=60):
    headers = {"Content-Type": PROTOBUF, **(headers or {})}
    return requests.post(
        proxy.url + path, encoded(spans), headers=headers, timeout=timeout, allow_redirects=False
    )


def call_grpc(proxy, spans, service="trace.v1.TraceService", timeout=60, **more):
    with grpc.insecure_channel(proxy.grpc_address) as channel:
        export = channel.unary_unary(f"/opentelemetry.proto.collector.{service}/Export")
        return ExportTraceServiceResponse.FromString(export(encoded(spans), timeout=timeout, **more))


@contextmanager
def stalled_grpc_export(address, announced=1_000_000):
    """An export that announces a message of that size, sends 10 kB of it, and then nothing."""
    host, port = address.split(":")
    client = H2Connection()
    client.initiate_connection()
    headers = {
        ":method": "POST",
        ":scheme": "http",
        ":path": "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
        ":authority": address,
        "content-type": "application/grpc",
        "te": "trailers",
    }
    client.send_headers(1, list(headers.items()))
    client.send_data(1, struct.pack(">?I", False, announced) + bytes(10_000))
    with socket.create_connection((host, int(port)), timeout=60) as connection:
        connection.sendall(client.data_to_send())
        yield


class Reply(NamedTuple):
    """What the backend does with a request. With status None, it hangs up."""

    status: int | None = 200
    body: bytes = b""
    headers: dict = {}  # noqa: RUF012
    #: Which of the request's spans it stores. By default, all after a 200 and none otherwise.
    stores: slice | None = None
    #: It stores and answers only once this is set.
    gate: threading.Event | None = None


def partial_success(rejected, message, stores):
    response = ExportTraceServiceResponse(
        partial_success={"rejected_spans": rejected, "error_message": message}
    )
    return Reply(200, response.SerializeToString(), stores=stores)


class Received(NamedTuple):
    path: str
    headers: object
    raw: bytes

    @property
    def data(self):
        return gzip.decompress(self.raw) if self.headers["Content-Encoding"] == "gzip" else self.raw

    @property
    def message(self):
        if self.headers["Content-Type"] == "application/json":
            return parse_json(self.data, ExportTraceServiceRequest)
        return ExportTraceServiceRequest.FromString(self.data)

    @property
    def spans(self):
        return list(decode(self.message))


class ScriptedBackend:
    """Each request takes the first of `replies`. When there is none, `rule(request)` decides."""

    def __init__(self):
        self.url, self.arrivals = None, threading.Condition()
        self.reset()

    def reset(self):
        self.requests, self.replies, self._stored, self.rule = [], [], [], lambda request: Reply()

    def stored(self, keeps="both"):
        """Of two spans with one id, real backends keep the "first", the "last" or "both"."""
        spans = [span for request, which in self._stored for span in request.spans[which]]
        if keeps == "both":
            return spans
        return list({span.context.span_id: span for span in spans[:: -1 if keeps == "first" else 1]}.values())

    def assert_holds(self, originals, keeps="both"):
        restored = freshspan.restore(self.stored(keeps))
        assert {span.context.span_id for span in restored} == {span.context.span_id for span in originals}
        assert_same(restored, originals)

    def wait_for(self, count):
        with self.arrivals:
            assert self.arrivals.wait_for(lambda: len(self.requests) >= count, 60)

    def take(self, request):
        with self.arrivals:
            self.requests.append(request)
            reply = self.replies.pop(0) if self.replies else self.rule(request)
            self.arrivals.notify_all()
        if reply.gate:
            reply.gate.wait(60)
        if reply.stores or reply.status == 200:
            self._stored.append((request, reply.stores or slice(None)))
        return reply


@contextmanager
def scripted_backend(port=0, tls=None):
    backend = ScriptedBackend()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            # Node's exporters send chunks.
            while self.headers["Transfer-Encoding"] and (size := int(self.rfile.readline(), 16)):
                body += self.rfile.read(size + 2)[:size]
            if QUESTIONS.search(self.path):
                reply = Reply(404)
            else:
                reply = backend.take(Received(self.path, self.headers, body))
            if reply.status is None:
                return
            # The proxy may have stopped waiting.
            with suppress(ConnectionError):
                self.send_response(reply.status)
                defaults = {"Content-Type": PROTOBUF, "Content-Length": len(reply.body)}
                for name, value in (defaults | reply.headers).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(reply.body)

        do_GET = do_OPTIONS = do_POST

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 256

    with Server(("127.0.0.1", port), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        backend.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        with in_a_thread(server):
            yield backend
