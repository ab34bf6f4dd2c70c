"""Loopback servers that answer as told, for what the real Phoenix and Jaeger cannot be made to do."""

import io
import json
import re
from contextlib import contextmanager, suppress
from datetime import datetime, timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from freshspan.sources import write_spans
from support.serving import in_a_thread


class Request(NamedTuple):
    path: str
    query: dict
    headers: dict


@contextmanager
def serving(answer):
    """`answer(request)` gives a status, a body (bytes, or JSON) and optionally headers."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            headers = {name.lower(): value for name, value in self.headers.items()}
            server.requests.append(request := Request(url.path, dict(parse_qsl(url.query)), headers))
            status, body, *more = answer(request)
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            with suppress(OSError):
                self.send_response(status)
                for name, value in {"Content-Length": len(body), **dict(*more)}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}", []
        with in_a_thread(server):
            yield server


def jaeger_v3(spans, most=10_000, store="memory"):
    """Jaeger's API v3 as query_service.proto and its HTTP gateway define it, with no older search.

    Whatever the search depth, it returns at most `most` traces. "cassandra" leaves out both ends of the time
    range, and stops at three matching spans for each trace asked for. "elasticsearch" matches patterns.
    """

    def error(status, message):
        return status, {"error": {"httpCode": status, "message": message}}

    def result(trace_ids):
        write_spans((span for span in spans if span.context.trace_id in trace_ids), text := io.StringIO())
        groups = [json.loads(line)["resourceSpans"][0] for line in text.getvalue().splitlines()]
        return (200, {"result": {"resourceSpans": groups}}) if groups else error(404, "No traces found")

    def microseconds(text):
        moment = datetime.strptime(text, "%Y-%m-%dT%H:%M:%S.%fZ").replace(tzinfo=timezone.utc)
        return round(moment.timestamp() * 1e6)

    def answer(request):
        path, query = request.path, request.query
        if path == "/api/v3/services":
            return 200, {"services": sorted({span.resource.attributes["service.name"] for span in spans})}
        if path.startswith("/api/v3/traces/"):
            return result({int(path.rpartition("/")[2], 16)})
        if path != "/api/v3/traces":
            return 404, b"404 page not found"
        low, high = microseconds(query["query.startTimeMin"]), microseconds(query["query.startTimeMax"])
        if low >= high:
            return error(400, "query.startTimeMin must be before query.startTimeMax")
        wanted = json.loads(query.get("query.attributes", "{}"))
        depth = int(query["query.searchDepth"])
        if store == "cassandra":
            low, high = low + 1, high - 1
        try:
            matches = [
                span.context.trace_id
                for span in sorted(spans, key=lambda span: -span.start_time)
                if low <= span.start_time // 1000 <= high
                and span.resource.attributes["service.name"] == query["query.serviceName"]
                and all(key in span.attributes and has(span.attributes[key], v) for key, v in wanted.items())
            ]
        except re.error:
            return error(500, "all shards failed")
        rows = matches[: 3 * depth] if store == "cassandra" else matches
        return result(set(list(dict.fromkeys(rows))[: min(depth, most)]))

    def has(value, wanted):
        return re.fullmatch(wanted, value) if store == "elasticsearch" else value == wanted

    return answer
