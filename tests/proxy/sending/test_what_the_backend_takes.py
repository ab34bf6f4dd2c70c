"""What the backend would have taken is never refused for good, and nothing goes unbounded in silence."""

import gzip
import json
import random

import pytest
import requests
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from phoenix.otel import register

from freshspan.otlp.json_messages import to_json
from support.chat import dialogue, llm_attributes
from support.proxy import running_proxy
from support.proxy_ends import Recorder, Reply, call_grpc, conversation, encoded, post

MAX_MEMORY_BYTES, MAX_REQUEST_BYTES = 10_000_000, 1_000_000
FLAGS = ("--max-memory-bytes", MAX_MEMORY_BYTES, "--max-request-bytes", MAX_REQUEST_BYTES)
JSON = {"Content-Type": "application/json"}


def unbounded(proxy, cause):
    return proxy.metric(f'proxy_unbounded_requests_total{{cause="{cause}"}}')


def is_bounded(backend):
    return any("freshspan.layout" in span.attributes for span in backend.stored())


def embeddings(count):
    recorder, vector = Recorder(), [random.random() for _ in range(1536)]
    vectors = {f"embedding.embeddings.{number}.embedding.vector": vector for number in range(10)}
    return [recorder.emit({"openinference.span.kind": "EMBEDDING", **vectors}) for _ in range(count)]


def test_embeddings_of_a_fifteenth_of_the_cap_fit_in_it(proxy, backend):
    spans, before = embeddings(4), unbounded(proxy, "memory")
    assert len(encoded(spans)) > MAX_MEMORY_BYTES / 15
    assert post(proxy, spans).ok
    assert unbounded(proxy, "memory") == before
    backend.assert_holds(spans)


def test_spans_that_cannot_be_opened_within_the_cap_still_keep_to_the_request_limit(proxy, backend):
    spans, before = embeddings(10), unbounded(proxy, "memory")
    assert post(proxy, spans).ok
    assert unbounded(proxy, "memory") == before + 1
    assert len(backend.requests) == 2
    assert max(len(request.data) for request in backend.requests) <= MAX_REQUEST_BYTES
    backend.assert_holds(spans)
    assert "went as it came, because bounding it needs more than --max-memory-bytes" in proxy.output


def with_scopes(scopes, **resource):
    request = ExportTraceServiceRequest(resource_spans=[{"scope_spans": scopes, **resource}])
    return request.SerializeToString()


MANY_SCOPES = [{"schema_url": str(number), "spans": [{"name": "a"}]} for number in range(1000)]
MANY_SCOPES.append({"spans": [{"attributes": [{"key": "llm.system"}]}]})
TOO_MUCH_TO_TAKE_APART = {
    "empty resources": (b"\x0a\x00" * 600_000, {}),
    "empty spans in JSON": (
        b'{"resourceSpans": [{"scopeSpans": [{"spans": [%b{}]}]}]}' % (b"{}," * 300_000),
        JSON,
    ),
    "a large resource with many scopes": (with_scopes(MANY_SCOPES, schema_url="x" * 100_000), {}),
    "a body over the whole cap": (with_scopes([], schema_url="x" * (MAX_MEMORY_BYTES + 1)), {}),
    "one that grows over it": (
        gzip.compress(with_scopes([], schema_url="x" * (MAX_MEMORY_BYTES + 1))),
        {"Content-Encoding": "gzip"},
    ),
}


@pytest.mark.parametrize("name", TOO_MUCH_TO_TAKE_APART)
def test_a_request_that_cannot_be_taken_apart_within_the_cap_goes_whole(proxy, backend, name):
    body, headers = TOO_MUCH_TO_TAKE_APART[name]
    assert post(proxy, body, headers).ok
    (request,) = backend.requests
    assert request.raw == body
    assert {name: request.headers[name] for name in headers} == headers
    assert proxy.metric("proxy_reserved_bytes") == 0


def test_a_grpc_message_over_the_whole_cap_goes_whole(proxy, backend):
    body, _ = TOO_MUCH_TO_TAKE_APART["a body over the whole cap"]
    call_grpc(proxy, body)
    assert [request.raw for request in backend.requests] == [body]


@pytest.mark.parametrize("headers", [{"Content-Encoding": "br"}, {"Content-Type": "application/protobuf"}])
def test_the_backend_decides_on_a_format_that_the_proxy_does_not_know(proxy, backend, headers):
    before = unbounded(proxy, "format")
    backend.replies = [Reply(415)]
    assert [post(proxy, b"spans", headers).status_code for _ in range(2)] == [415, 200]
    assert backend.requests[-1].raw == b"spans"
    assert {name: backend.requests[-1].headers[name] for name in headers} == headers
    assert unbounded(proxy, "format") == before + 2
    assert proxy.output.count("Content-Type or Content-Encoding is unknown") == 1


@pytest.mark.parametrize("oddity", ["none", "snake_case", "NaN"])
def test_a_large_json_request_is_read_like_a_small_one(backend, oddity):
    spans = conversation(40, "a", resource={"region": "eu"}) + conversation(40, "b") + embeddings(1)
    text = json.dumps(to_json(encode_spans(spans)))
    if oddity == "snake_case":
        text = text.replace("resourceSpans", "resource_spans").replace("scopeSpans", "scope_spans")
    elif oddity == "NaN":
        text = '{"unknown": NaN, ' + text[1:]
    assert len(text) > 1_000_000
    with running_proxy(backend.url) as proxy:
        assert post(proxy, text.encode(), JSON).ok
        assert post(proxy, text[:-1].encode(), JSON).status_code == 400
        assert proxy.metric("proxy_bytes_in_total") == len(encoded(spans))
    assert is_bounded(backend)
    backend.assert_holds(spans)


@pytest.mark.parametrize("path", ["/s/team/v1/traces", "/v1/traces/v1/traces", "/a%2Fb/v1/traces/"])
def test_a_path_that_only_ends_in_the_usual_one_is_bounded_and_kept(proxy, backend, session, path):
    spans = conversation(4, session)
    assert post(proxy, spans, path=f"{path}?key=1").ok
    assert [request.path for request in backend.requests] == [f"{path}?key=1"]
    assert is_bounded(backend)
    backend.assert_holds(spans)


def test_nothing_crosses_a_path(proxy, backend, session):
    first, second = conversation(2, session)
    assert post(proxy, [first], path="/s/one/v1/traces").ok
    assert post(proxy, [second], path="/s/two/v1/traces").ok
    assert [span.attributes["freshspan.freshness"] for span in backend.stored()] == ["fresh", "fresh"]


def test_such_a_path_stays_below_the_backends_prefix(backend):
    with running_proxy(f"{backend.url}/base") as proxy:
        assert post(proxy, b"", path="/s/v1/traces").ok
        assert post(proxy, b"", path="/base/s/v1/traces").ok
        assert post(proxy, b"", path="/..%2Fs/v1/traces").status_code == 400
    assert [request.path for request in backend.requests] == ["/base/s/v1/traces"] * 2


def test_a_get_of_such_a_path_is_a_readers(proxy, backend):
    backend.replies = [Reply(200, b"listed")]
    assert requests.get(f"{proxy.url}/v1/projects/v1/traces", timeout=60).content == b"listed"


@pytest.mark.parametrize(
    ("address", "path"), [("/api/public/otel", "/v1/traces"), ("", "/api/public/otel/v1/traces")]
)
@pytest.mark.parametrize("window", ["delta", "lossy"])
def test_langfuse_gets_whole_spans_unless_the_window_is_lossy(backend, address, path, window):
    spans = conversation(6)
    with running_proxy(backend.url + address, "--window", window) as proxy:
        for batch in (spans[:3], spans[3:]):
            assert post(proxy, batch, path=path).ok
        assert proxy.output.count("bound for Langfuse") == (window == "delta")
    assert {request.path for request in backend.requests} == {"/api/public/otel/v1/traces"}
    is_whole = [request.data for request in backend.requests] == [encoded(spans[:3]), encoded(spans[3:])]
    assert is_whole == (window == "delta")


def test_the_recipe_for_phoenix_otel_reaches_the_proxy_whatever_the_variables_say(
    proxy, backend, session, monkeypatch
):
    monkeypatch.setenv("PHOENIX_COLLECTOR_ENDPOINT", backend.url)
    provider = register(
        endpoint=f"{proxy.url}/v1/traces",
        protocol="http/protobuf",
        set_global_tracer_provider=False,
        verbose=False,
    )
    for turn in range(1, 4):
        attributes = llm_attributes(dialogue(turn, padding=300), session=session)
        provider.get_tracer("test").start_span("call", attributes=attributes).end()
    provider.shutdown()
    assert [span.attributes["freshspan.freshness"] for span in backend.stored()] == [
        "fresh",
        "stale",
        "stale",
    ]
