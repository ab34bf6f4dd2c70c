"""An OTLP/HTTP receiver on loopback, which keeps each request as it came."""

import gzip
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from freshspan.otlp.spans import spans_of
from freshspan.spans import Span


class Request(NamedTuple):
    body: bytes
    is_gzipped: bool

    def spans(self) -> list[Span]:
        body = gzip.decompress(self.body) if self.is_gzipped else self.body
        return spans_of(ExportTraceServiceRequest.FromString(body))


@contextmanager
def receiving() -> Iterator[tuple[str, list[Request]]]:
    requests: list[Request] = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            requests.append(Request(body, self.headers["Content-Encoding"] == "gzip"))
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1/traces", requests
        finally:
            server.shutdown()
