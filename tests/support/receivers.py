"""OTLP receivers on loopback, over HTTP and over gRPC."""

import gzip
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as messages
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as services
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.trace import SpanContext, TraceFlags

from support.serving import in_a_thread


class Receiver:
    """`endpoint` is what to give the exporter; `requests` are the protobuf messages that arrived."""

    def __init__(self):
        self.endpoint, self.requests = None, []

    @property
    def spans(self):
        return [span for request in self.requests for span in decode(request)]


@contextmanager
def http_receiver(path="/v1/traces"):
    receiver = Receiver()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if self.headers["Content-Encoding"] == "gzip":
                body = gzip.decompress(body)
            if self.path == path:
                receiver.requests.append(messages.ExportTraceServiceRequest.FromString(body))
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        receiver.endpoint = f"http://127.0.0.1:{server.server_port}{path}"
        with in_a_thread(server):
            yield receiver


@contextmanager
def grpc_receiver():
    """With gRPC's default limit of 4 MiB a request."""
    receiver = Receiver()

    class Service(services.TraceServiceServicer):
        def Export(self, request, context):
            receiver.requests.append(request)
            return messages.ExportTraceServiceResponse()

    server = grpc.server(ThreadPoolExecutor(1))
    services.add_TraceServiceServicer_to_server(Service(), server)
    receiver.endpoint = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        yield receiver
    finally:
        server.stop(None).wait()


def decode(request):
    for resource_spans in request.resource_spans:
        resource = Resource(_attributes(resource_spans.resource.attributes))
        for span in (span for scope in resource_spans.scope_spans for span in scope.spans):
            yield ReadableSpan(
                span.name,
                _context(span.trace_id, span.span_id),
                _context(span.trace_id, span.parent_span_id) if span.parent_span_id else None,
                resource,
                _attributes(span.attributes),
                [Event(e.name, _attributes(e.attributes), e.time_unix_nano) for e in span.events],
                start_time=span.start_time_unix_nano,
                end_time=span.end_time_unix_nano,
            )


def _context(trace_id, span_id):
    ids = int.from_bytes(trace_id, "big"), int.from_bytes(span_id, "big")
    return SpanContext(*ids, False, TraceFlags(TraceFlags.SAMPLED))


def _attributes(pairs):
    return {pair.key: _value(pair.value) for pair in pairs}


def _value(value):
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return tuple(map(_value, value.array_value.values))
    if kind == "kvlist_value":
        return _attributes(value.kvlist_value.values)
    return getattr(value, kind) if kind else None
