"""A link between the proxy and a backend, which records requests and can lose them after a 200."""

import gzip
from collections import Counter
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from support.receivers import decode
from support.serving import in_a_thread


class Link:
    def __init__(self):
        self.url = None
        #: The uncompressed body of each export, lost or not, and the path of each other request.
        self.exports, self.questions = [], []
        #: Given an export's number, counted from 1.
        self.loses = lambda number: False
        #: If set, the status with which all but exports are answered.
        self.refusal = None

    @property
    def exported_bytes(self):
        return sum(map(len, self.exports))

    def spans(self):
        return [span for body in self.exports for span in decode(ExportTraceServiceRequest.FromString(body))]

    def sent_twice(self):
        counts = Counter(span.context.span_id for span in self.spans())
        return [span_id for span_id, count in counts.items() if count > 1]


@contextmanager
def link_to(url, otlp_url=None):
    link = Link()

    def answer(request, body):
        target = url
        if request.path.endswith("/v1/traces") and request.command == "POST":
            target = otlp_url or url
            is_zipped = request.headers["Content-Encoding"] == "gzip"
            link.exports.append(gzip.decompress(body) if is_zipped else body)
            if link.loses(len(link.exports)):
                return 200, "application/x-protobuf", b""
        else:
            link.questions.append(request.path)
            if link.refusal:
                return link.refusal, "text/plain", b""
        headers = {name: value for name, value in request.headers.items() if name.lower() != "host"}
        headers["Accept-Encoding"] = "identity"
        try:
            reply = requests.request(
                request.command, target + request.path, data=body, headers=headers, timeout=120
            )
        except requests.RequestException:
            return 502, "text/plain", b""
        return reply.status_code, reply.headers.get("Content-Type", "text/plain"), reply.content

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            status, media_type, body = answer(self, self.rfile.read(int(self.headers["Content-Length"] or 0)))
            with suppress(ConnectionError):
                self.send_response(status)
                self.send_header("Content-Type", media_type)
                self.send_header("Content-Length", len(body))
                self.end_headers()
                self.wfile.write(body)

        do_GET = do_DELETE = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        link.url = f"http://127.0.0.1:{server.server_port}"
        with in_a_thread(server):
            yield link
