"""Reading back through the command, before a stand-in for Jaeger."""

import json
import signal
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
import requests

from support.backends import hex_id, wait_until
from support.proxy import running_proxy
from support.proxy_ends import Recorder, Reply, conversation, post, scripted_backend
from support.serving import in_a_thread


class QueryService:
    """Answers for the spans that `backend` has stored."""

    def __init__(self, backend):
        self.backend, self.url = backend, None
        #: The path and headers of each request.
        self.questions = []
        self.takes_several_ids, self.is_behind, self.redirect = True, False, None

    def answer(self, request):
        self.questions.append((request.path, request.headers))
        url = urlsplit(request.path)
        if self.redirect:
            return 307, {}
        if url.path.startswith("/api/traces/"):
            wanted = [url.path.rpartition("/")[2]]
        elif url.path == "/api/traces" and self.takes_several_ids:
            wanted = parse_qs(url.query)["traceID"]
        else:
            return 404, {}
        stored = [] if self.is_behind else self.backend.stored()
        traces = {trace_id: self._spans(stored, int(trace_id, 16)) for trace_id in wanted}
        data = [{"spans": spans} for spans in traces.values() if spans]
        errors = [{"msg": "trace not found"} for spans in traces.values() if not spans]
        return 200 if data or len(wanted) > 1 else 404, {"data": data or None, "errors": errors or None}

    def _spans(self, stored, trace_id):
        return [
            {
                "traceID": f"{trace_id:x}",
                "spanID": hex_id(span),
                "tags": [{"key": key, "value": value} for key, value in span.attributes.items()],
            }
            for span in stored
            if span.context.trace_id == trace_id
        ]


@contextmanager
def jaeger_and_proxy(*flags):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers["Content-Length"] or 0))
            status, reply = (200, {}) if self.command == "DELETE" else jaeger.answer(self)
            self.send_response(status)
            self.send_header("Location", jaeger.redirect or "")
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        do_POST = do_DELETE = do_GET

        def log_message(self, *_):
            pass

    with scripted_backend() as backend, ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        jaeger = QueryService(backend)
        jaeger.url = f"http://127.0.0.1:{server.server_port}"
        flags = ("--otlp", backend.url, "--window", "delta", *flags)
        with in_a_thread(server), running_proxy(jaeger.url, *flags) as proxy:
            yield jaeger, proxy


def send_each(proxy, spans, headers=None):
    for span in spans:
        assert post(proxy, [span], headers).ok


def wait_until_confirmed(proxy, count):
    wait_until(lambda: proxy.metric("proxy_spans_confirmed_total") >= count, f"{count} confirmed spans")


def has_catch_ups(backend):
    """Whether the conversation's second question went out twice."""
    return sum(b" q2." in request.data for request in backend.requests) > 1


@pytest.mark.parametrize("takes_several_ids", [True, False])
def test_spans_are_confirmed_and_need_no_catch_ups(takes_several_ids):
    spans = [Recorder().web_request(), *conversation(10)]
    with jaeger_and_proxy() as (jaeger, proxy):
        jaeger.takes_several_ids = takes_several_ids
        send_each(proxy, spans[:1])
        wait_until_confirmed(proxy, 1)
        send_each(proxy, spans[1:])
        wait_until_confirmed(proxy, 11)
        assert proxy.metric("proxy_spans_held") == 0
        assert "catch-ups" not in proxy.output
    assert not has_catch_ups(jaeger.backend)


def test_only_a_callers_first_spans_are_taken_for_retries_by_their_age():
    first, later = conversation(5, "first")[3:], conversation(5, "later")[3:]
    with jaeger_and_proxy() as (jaeger, proxy):
        send_each(proxy, first)
        wait_until_confirmed(proxy, 2)
        send_each(proxy, later)
    assert [b" q1." in request.data for request in jaeger.backend.requests] == [True, True, True, False]


def test_no_resend_holds_and_asks_nothing():
    with jaeger_and_proxy("--no-resend") as (jaeger, proxy):
        send_each(proxy, conversation(10))
        assert proxy.metric("proxy_spans_held") == 0
    assert not any(path.startswith(("/graphql", "/api")) for path, _ in jaeger.questions)
    assert not has_catch_ups(jaeger.backend)


def test_nothing_is_asked_for_a_caller_whose_spans_are_refused():
    with jaeger_and_proxy() as (jaeger, proxy):
        jaeger.backend.replies = [Reply(401)]
        assert post(proxy, conversation(1), {"Authorization": "bad key"}).status_code == 401
        send_each(proxy, conversation(1))
        wait_until_confirmed(proxy, 1)
    assert not any(headers["Authorization"] for _, headers in jaeger.questions)


def test_each_caller_asks_and_resends_with_its_own_credentials():
    mine, theirs = conversation(1, "mine"), conversation(1, "theirs")
    with jaeger_and_proxy("--timeout", 30) as (jaeger, proxy):
        jaeger.backend.replies = [Reply(stores=slice(0))]
        assert post(proxy, mine, {"Authorization": "my key"}, "/v1/traces?tenant=me").ok
        assert post(proxy, theirs, {"Authorization": "their key"}).ok
        wait_until_confirmed(proxy, 1)
        proxy.process.send_signal(signal.SIGTERM)
        assert proxy.process.wait(60) == 0
        assert "key" not in proxy.output
    jaeger.backend.assert_holds(mine + theirs)
    first, _, again = jaeger.backend.requests
    assert (again.data, again.path) == (first.data, "/v1/traces?tenant=me")
    assert again.headers["Authorization"] == "my key"
    for (span,), key in ((mine, "my key"), (theirs, "their key")):
        asked = [pair for pair in jaeger.questions if f"{span.context.trace_id:032x}" in pair[0]]
        assert {(headers["Authorization"], "tenant=me" in path) for path, headers in asked} == {
            (key, key == "my key")
        }


def test_a_redirect_is_not_followed_and_leaves_catch_ups_on():
    with jaeger_and_proxy() as (jaeger, proxy):
        jaeger.redirect = f"{jaeger.url}/login"
        send_each(proxy, conversation(10), {"Authorization": "my key"})
        proxy.wait_for("catch-ups are on")
    assert not any("login" in path for path, _ in jaeger.questions)
    assert has_catch_ups(jaeger.backend)


def test_a_backend_that_never_shows_a_span_delays_the_exit_only_by_the_time_out():
    with jaeger_and_proxy("--timeout", 3) as (jaeger, proxy):
        send_each(proxy, conversation(1))
        wait_until_confirmed(proxy, 1)
        jaeger.is_behind = True
        send_each(proxy, [Recorder().web_request(number) for number in range(20)])
        proxy.process.send_signal(signal.SIGTERM)
        assert proxy.process.wait(30) == 0
        assert "stopped before the backend had shown" in proxy.output


def test_full_memory_refuses_no_client_and_turns_catch_ups_on():
    cap, recorder = 8_000_000, Recorder()
    with jaeger_and_proxy("--max-memory-bytes", cap) as (jaeger, proxy):
        jaeger.is_behind = True
        send_each(proxy, [recorder.emit({"padding": "." * 200_000}) for _ in range(30)])
        full = proxy.metric('proxy_memory_bytes{use="held_spans"}')
        assert cap / 3 < full <= cap / 2
        assert proxy.metric('proxy_spans_given_up_total{cause="memory"}') >= 10
        # This request needs memory that held spans have.
        send_each(proxy, [recorder.emit({"padding": "." * 5_000_000})])
        assert proxy.metric('proxy_memory_bytes{use="held_spans"}') < cap - 5_000_000
        send_each(proxy, conversation(10))
        assert proxy.output.count("catch-ups are on") == 1
    assert has_catch_ups(jaeger.backend)


@pytest.mark.parametrize("flags", [(), ("--no-resend",)])
def test_the_call_after_a_deletion_is_whole(flags):
    spans = conversation(6)
    with jaeger_and_proxy(*flags) as (jaeger, proxy):
        jaeger.is_behind = True
        send_each(proxy, spans[:3])
        jaeger.backend.reset()
        assert requests.delete(f"{proxy.url}/v1/projects/shop", timeout=60).ok
        assert proxy.metric("proxy_spans_held") == 0
        send_each(proxy, spans[3:])
    jaeger.backend.assert_holds(spans[3:])
