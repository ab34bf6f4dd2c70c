from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import click
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from freshspan.cli.sending import endpoint_option_value, send_spans
from freshspan.sources.sdk_spans import stored
from support.receivers import http_receiver
from support.rig import Rig
from support.serving import in_a_thread


def spans(count=1, size=1):
    rig = Rig()
    return [stored(rig.emit({"text": "x" * size})) for _ in range(count)]


@contextmanager
def answering(status, body=b"", headers=()):
    """Yields a server's address, and the headers of the requests that it gets."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            seen.append(self.headers)
            self.send_response(status)
            for header in (*headers, ("Content-Length", str(len(body)))):
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server, in_a_thread(server):
        yield f"http://127.0.0.1:{server.server_port}", seen


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("http://127.0.0.1:6006", "http://127.0.0.1:6006/v1/traces"),
        ("http://127.0.0.1:6006/", "http://127.0.0.1:6006/v1/traces"),
        ("https://127.0.0.1/s/team/v1/traces/", "https://127.0.0.1/s/team/v1/traces"),
    ],
)
def test_a_servers_address_means_its_address_for_traces(given, meant):
    assert endpoint_option_value(None, None, given) == meant


@pytest.mark.parametrize("given", ["", "localhost:6006", "grpc://127.0.0.1", "http://", "http://127.0.0.1:x"])
def test_other_addresses_are_refused(given):
    with pytest.raises(click.BadParameter):
        endpoint_option_value(None, None, given)


def test_requests_stay_below_what_servers_take():
    with http_receiver() as receiver:
        assert send_spans(iter(spans(5, 1_500_000)), receiver.endpoint) == len(receiver.spans) == 5

    assert max(request.ByteSize() for request in receiver.requests) < 4_000_000


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        ((401,), "(HTTP 401); set OTEL_EXPORTER_OTLP_HEADERS"),
        ((404,), "HTTP 404; OTLP is usually taken at /v1/traces"),
        ((302, b"", [("Location", "/login")]), "HTTP 302"),
        ((200, b"<html>", [("Content-Type", "text/html")]), "a web page"),
        (
            (200, ExportTraceServiceResponse(partial_success={"rejected_spans": 1}).SerializeToString()),
            "rejected 1 span",
        ),
    ],
)
def test_a_failure_names_its_cause_and_no_key(answer, said, caplog):
    with answering(*answer) as (url, seen), pytest.raises(click.ClickException) as failure:
        send_spans(spans(), url.replace("//", "//me:secret@") + "/v1/traces?key=secret")

    assert len(seen) == 1
    assert said in failure.value.message
    assert "secret" not in failure.value.message + caplog.text


@pytest.mark.parametrize("is_named", [True, False])
def test_the_phoenix_key_goes_only_to_the_server_that_it_is_for(is_named, monkeypatch):
    with answering(200) as (url, seen):
        monkeypatch.setenv("PHOENIX_API_KEY", "secret")
        monkeypatch.setenv("PHOENIX_COLLECTOR_ENDPOINT", url if is_named else "http://127.0.0.1:9")
        send_spans(spans(), f"{url}/v1/traces")

    assert seen[0]["Authorization"] == ("Bearer secret" if is_named else None)


@pytest.mark.parametrize("key", ["sec\nret", "“secret”"])
def test_a_key_that_was_pasted_badly_is_named_and_not_shown(key, monkeypatch):
    with answering(200) as (url, _), pytest.raises(click.ClickException) as failure:
        monkeypatch.setenv("PHOENIX_API_KEY", key)
        monkeypatch.setenv("PHOENIX_ENDPOINT", url)
        send_spans(spans(), f"{url}/v1/traces")

    assert "the key or a header has a character" in failure.value.message
    assert "sec" not in failure.value.message


@pytest.mark.parametrize("variable", ["OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS"])
def test_a_malformed_header_is_not_logged(variable, monkeypatch, caplog):
    monkeypatch.setenv(variable, "Authorization: Bearer secret")
    with answering(401) as (url, _), pytest.raises(click.ClickException) as failure:
        send_spans(spans(), f"{url}/v1/traces")

    assert "authorization=Bearer%20KEY" in failure.value.message
    assert "secret" not in failure.value.message + caplog.text
