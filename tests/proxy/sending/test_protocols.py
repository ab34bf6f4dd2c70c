"""What goes in by each protocol comes out bounded, and all else comes out as it came."""

import gzip
import zlib

import grpc
import pytest
import requests
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpExporter
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.sdk.trace.export import SpanExportResult

from freshspan.otlp.json_messages import dumps, to_json
from support.chat import dialogue, llm_attributes
from support.proxy_ends import (
    PROTOBUF,
    Recorder,
    Reply,
    call_grpc,
    conversation,
    encoded,
    partial_success,
    post,
)
from support.rig import Rig

#: Field 1000 with the number 7.
UNKNOWN_FIELD = b"\xc0\x3e\x07"
JSON = {"Content-Type": "application/json; charset=utf-8"}


def freshness(spans):
    return "".join(span.attributes["freshspan.freshness"][0] for span in spans)


def as_json(spans):
    return dumps(to_json(encode_spans(spans))).encode()


@pytest.mark.parametrize("compression", ["NoCompression", "Gzip", "Deflate"])
@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_the_sdks_exporters(proxy, backend, session, protocol, compression):
    if protocol == "http":
        exporter = HttpExporter(f"{proxy.url}/v1/traces", compression=Compression[compression], timeout=60)
    else:
        exporter = GrpcExporter(
            proxy.grpc_address, True, compression=grpc.Compression[compression], timeout=60
        )
    spans = conversation(6, session)
    for batch in (spans[:1], spans[1:2], spans[2:]):
        assert exporter.export(batch) is SpanExportResult.SUCCESS
    exporter.shutdown()
    assert freshness(backend.stored()) == "fsssss"
    assert len(backend.requests[-1].data) < len(encoded(spans[2:])) / 2
    backend.assert_holds(spans)
    encoding = None if compression == "NoCompression" else "gzip"
    assert {request.headers["Content-Encoding"] for request in backend.requests} == {encoding}


def test_json_is_answered_in_json_and_forwarded_as_protobuf(proxy, backend, session):
    spans = conversation(3, session)
    response = post(proxy, as_json(spans[:1]), JSON)
    assert (response.headers["Content-Type"], response.json()) == ("application/json", {})
    assert post(proxy, gzip.compress(as_json(spans[1:])), JSON | {"Content-Encoding": "gzip"}).ok
    assert {request.headers["Content-Type"] for request in backend.requests} == {PROTOBUF}
    assert freshness(backend.stored()) == "fss"
    backend.assert_holds(spans)

    backend.replies = [partial_success(1, "too old", slice(0))]
    response = post(proxy, as_json([Recorder().web_request()]), JSON)
    assert response.json() == {"partialSuccess": {"rejectedSpans": "1", "errorMessage": "too old"}}


def test_a_chunked_body_of_several_gzip_streams(proxy, backend, session):
    spans = conversation(2, session)
    chunks = (gzip.compress(encoded([span])) for span in spans)
    headers = {"Content-Type": PROTOBUF, "Content-Encoding": "gzip"}
    assert requests.post(f"{proxy.url}/v1/traces", chunks, headers=headers, timeout=60).ok
    backend.assert_holds(spans)


def test_a_request_with_no_genai_span_keeps_its_very_bytes(proxy, backend):
    recorder = Recorder()
    data = encoded([recorder.web_request(number) for number in range(5)])
    zipped = gzip.compress(data)
    assert post(proxy, data).ok
    assert post(proxy, zipped, {"Content-Encoding": "gzip"}).ok
    assert post(proxy, zlib.compress(data), {"Content-Encoding": "deflate"}).ok
    assert post(proxy, b"").ok
    assert [request.raw for request in backend.requests[:2]] == [data, zipped]
    assert [request.data for request in backend.requests[2:]] == [data, b""]


def test_other_spans_share_a_request_with_bounded_ones(proxy, backend, session):
    recorder = Recorder()
    for turn in range(1, 5):
        recorder.web_request(turn)
        recorder.call(turn, session)
    assert post(proxy, recorder.spans).ok
    assert len(backend.requests) == 1
    backend.assert_holds(recorder.spans)


def test_a_call_has_the_session_of_an_ancestor_that_is_not_genai(proxy, backend, session):
    recorder = Recorder()
    start = recorder.tracer.start_as_current_span
    for turn in range(1, 4):
        with start("POST /chat", attributes={"session.id": session}), start("handler"):
            recorder.emit(llm_attributes(dialogue(turn, padding=300)))
        assert post(proxy, recorder.spans[-3:]).ok
    assert freshness(span for span in backend.stored() if span.name == "call") == "fss"
    backend.assert_holds(recorder.spans)


def test_a_mark_on_a_span_that_is_not_genai_is_seen(proxy, backend, session):
    recorder = Recorder()
    assert post(proxy, [recorder.call(1, session), recorder.call(2, session)]).ok
    with recorder.tracer.start_as_current_span("summarise", attributes={"session.id": session}) as span:
        span.add_event("Compaction")
    assert post(proxy, recorder.spans[-1:]).ok
    recorder.tracer.start_span(
        "call", attributes=llm_attributes(dialogue(3, f"{session} ", 300), session=session)
    ).end()
    assert post(proxy, recorder.spans[-1:]).ok
    assert freshness(span for span in backend.stored() if span.name == "call") == "fsf"


def test_unknown_fields_survive_at_every_level(proxy, backend, session):
    recorder = Recorder()
    request = encode_spans([recorder.call(1, session), recorder.call(2, session), recorder.web_request()])

    def parts(message):
        yield message
        for resource in message.resource_spans:
            (scope,) = resource.scope_spans
            yield from (resource, resource.resource, scope, scope.scope, *scope.spans)

    for part in parts(request):
        part.MergeFromString(UNKNOWN_FIELD)
    assert post(proxy, request.SerializeToString()).ok
    assert freshness(backend.stored()[:2]) == "fs"
    assert all(
        part.SerializeToString().endswith(UNKNOWN_FIELD) for part in parts(backend.requests[0].message)
    )


def test_spans_that_cannot_be_read_go_as_they_came_and_spoil_no_others(proxy, backend, session):
    request = encode_spans(conversation(6, session))
    _, bad_text, bad_id, bad_json, *_ = request.resource_spans[0].scope_spans[0].spans
    bad_text.name = "half an emoji: ???"
    bad_id.trace_id += b"too long"
    del bad_json.attributes[1:]
    bad_json.attributes.add(key="gen_ai.input.messages", value={"string_value": '[{"role": "us'})

    def spoiled(message):
        # What JavaScript's protobuf writes for a string that was cut in the middle of a surrogate pair.
        return message.SerializeToString().replace(b"???", b"\xed\xa0\xbd")

    assert post(proxy, spoiled(request)).ok
    (sent,) = backend.requests
    assert all(spoiled(span) in sent.data for span in (bad_text, bad_id, bad_json))
    assert sent.data.count(b"stale") == 2


def test_a_bounded_span_is_not_bounded_again(proxy, backend, session):
    rig = Rig()
    for turn in range(1, 5):
        rig.call(dialogue(turn, padding=300), session=session)
    assert post(proxy, rig.spans).ok
    assert backend.requests[0].message == encode_spans(rig.spans)


@pytest.mark.parametrize("signal", ["logs", "metrics"])
def test_logs_and_metrics_pass_unchanged_over_http(proxy, backend, signal):
    body, reply = gzip.compress(b'{"resourceLogs": []}'), b'{"partialSuccess": {"rejectedLogRecords": "2"}}'
    backend.replies = [
        Reply(200, reply, {"Content-Type": "application/json"}),
        Reply(429, b"", {"Retry-After": 3}),
    ]
    headers = {"Content-Type": "application/json", "Content-Encoding": "gzip", "Authorization": "key"}
    assert post(proxy, body, headers, f"/v1/{signal}").content == reply
    (request,) = backend.requests
    assert (request.path, request.raw) == (f"/v1/{signal}", body)
    assert {name: request.headers[name] for name in headers} == headers
    refused = post(proxy, body, headers, f"/v1/{signal}")
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "3")


@pytest.mark.parametrize("service", ["logs.v1.LogsService", "metrics.v1.MetricsService"])
def test_logs_and_metrics_pass_unchanged_over_grpc(proxy, backend, service):
    data = ExportLogsServiceRequest(resource_logs=[{"schema_url": "x" * 1000}]).SerializeToString()
    backend.replies = [partial_success(2, "too old", slice(0))]
    response = call_grpc(proxy, data, service, compression=grpc.Compression.Gzip)
    assert response.SerializeToString() == partial_success(2, "too old", None).body
    (request,) = backend.requests
    assert (request.path, request.data) == (f"/v1/{service.split('.')[0]}", data)


def test_the_backend_says_whether_a_browser_may_send(proxy, backend):
    backend.replies = [Reply(204, headers={"Access-Control-Allow-Origin": "https://shop.example"})]
    response = requests.options(
        f"{proxy.url}/v1/traces", headers={"Origin": "https://shop.example"}, timeout=60
    )
    assert response.headers["Access-Control-Allow-Origin"] == backend.requests[0].headers["Origin"]


def test_any_other_request_reaches_the_backend_as_it_came(proxy, backend):
    body = gzip.compress(b"an upload")
    backend.replies = [Reply(201, b"made")]
    response = post(proxy, body, {"Content-Encoding": "gzip"}, "/v1/datasets/upload?sync=true")
    assert (response.status_code, response.content) == (201, b"made")
    assert [(each.path, each.raw) for each in backend.requests] == [("/v1/datasets/upload?sync=true", body)]
