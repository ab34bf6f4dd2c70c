"""However the backend fails, the client is told the truth and every stored span restores."""

import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import requests
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.trace.export import SpanExportResult

import freshspan
from support.backends import wait_until
from support.chat import dialogue, llm_attributes, user
from support.proxy import running_proxy
from support.proxy_ends import (
    Recorder,
    Reply,
    call_grpc,
    conversation,
    partial_success,
    post,
    scripted_backend,
)
from support.servers import free_addresses

MAX_REQUEST_BYTES = 100_000
FLAGS = ("--max-request-bytes", MAX_REQUEST_BYTES, "--no-resend")
ALL = slice(None)
KEEPS = ("first", "last", "both")
Code = grpc.StatusCode


def message_of(response):
    return Status.FromString(response.content).message


def partial_of(response):
    assert response.status_code == 200
    partial = ExportTraceServiceResponse.FromString(response.content).partial_success
    return partial.rejected_spans, partial.error_message


def large_conversation(session):
    """Bounded, it takes several requests."""
    return conversation(10, session, padding=8000)


def wait_until_idle(proxy):
    wait_until(lambda: not proxy.metric("proxy_requests_in_flight"), "the proxy to finish")


@pytest.mark.parametrize(
    ("status", "code"),
    [
        (400, Code.INVALID_ARGUMENT),
        (401, Code.UNAUTHENTICATED),
        (403, Code.PERMISSION_DENIED),
        (404, Code.UNIMPLEMENTED),
        (413, Code.RESOURCE_EXHAUSTED),
        (429, Code.UNAVAILABLE),
        (500, Code.INTERNAL),
        (503, Code.UNAVAILABLE),
    ],
)
def test_a_refusal_is_passed_on_and_settles_nothing(proxy, backend, session, status, code):
    spans = conversation(4, session)
    refusal = Reply(status, Status(message="not today").SerializeToString(), {"Retry-After": 7})
    backend.replies = [Reply(), refusal, refusal]
    assert post(proxy, spans[:1]).ok
    response = post(proxy, spans[1:2])
    assert (response.status_code, message_of(response)) == (status, "not today")
    assert response.headers["Retry-After"] == "7"
    with pytest.raises(grpc.RpcError) as raised:
        call_grpc(proxy, spans[2:3])
    assert (raised.value.code(), raised.value.details()) == (code, "not today")
    assert bool(raised.value.trailing_metadata()) == (code is Code.UNAVAILABLE)
    assert post(proxy, spans[3:]).ok
    backend.assert_holds([spans[0], spans[3]])


@pytest.mark.parametrize(("header", "seconds"), [("7", 7), ("Mon, 01 Jan 2001 00:00:00 GMT", 0)])
def test_retry_after_becomes_retry_info(proxy, backend, header, seconds):
    text = "é".encode() * 20_000
    backend.replies = [Reply(429, text, {"Retry-After": header, "Content-Type": "text/plain"})]
    with pytest.raises(grpc.RpcError) as raised:
        call_grpc(proxy, b"")
    assert raised.value.details().startswith("ééé")
    trailers, retry = dict(raised.value.trailing_metadata()), RetryInfo()
    assert Status.FromString(trailers["grpc-status-details-bin"]).details[0].Unpack(retry)
    assert retry == RetryInfo.FromString(trailers["google.rpc.retryinfo-bin"])
    assert retry.retry_delay.seconds == seconds


def test_a_partial_success_is_passed_on_and_settles_nothing(proxy, backend, session):
    spans = conversation(4, session)
    backend.replies = [Reply(), partial_success(1, "too old", slice(1, None))]
    assert post(proxy, spans[:1]).ok
    assert partial_of(post(proxy, spans[1:3])) == (1, "too old")
    assert post(proxy, spans[3:]).ok
    backend.assert_holds([spans[0], *spans[2:]])


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        (Reply(204, stores=ALL), (0, "")),
        (Reply(200, b"OK", {"Content-Type": "text/plain"}), (0, "")),
        (Reply(200, b'{"id": 1, "partialSuccess": {}}', {"Content-Type": "application/json"}), (0, "")),
        (partial_success(0, "deprecated", ALL), (0, "deprecated")),
    ],
)
def test_other_forms_of_success_settle(proxy, backend, session, reply, told):
    spans = conversation(4, session)
    backend.replies = [reply]
    assert partial_of(post(proxy, spans[:3])) == told
    assert post(proxy, spans[3:]).ok
    assert b" q1." not in backend.requests[1].data
    backend.assert_holds(spans)


def test_a_partial_success_in_json_is_read(proxy, backend, session):
    body = b'{"partialSuccess": {"rejectedSpans": "1", "errorMessage": "too old"}}'
    backend.replies = [Reply(200, body, {"Content-Type": "application/json"})]
    assert partial_of(post(proxy, conversation(2, session))) == (1, "too old")


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (Reply(307, headers={"Location": "/elsewhere"}), "redirects"),
        (Reply(302, headers={"Location": "/login"}), "redirects"),
        (Reply(200, b"<html>", {"Content-Type": "text/html"}, stores=slice(0)), "--otlp"),
        (Reply(200, b"\x0a\x7f", stores=slice(0)), "not valid OTLP"),
        (Reply(None), "no answer"),
    ],
)
def test_what_is_no_otlp_answer_is_a_bad_gateway(proxy, backend, session, reply, words):
    spans = conversation(3, session)
    backend.replies = [reply]
    response = post(proxy, spans[:2])
    assert (response.status_code, response.headers.get("Location")) == (502, None)
    assert words in message_of(response)
    assert post(proxy, spans[2:]).ok
    assert [request.path for request in backend.requests] == ["/v1/traces"] * 2
    backend.assert_holds(spans[2:])


def test_a_time_out(backend):
    spans, gate = conversation(3), threading.Event()
    backend.replies = [Reply(500, gate=gate)]
    with running_proxy(backend.url, "--timeout", 2) as proxy:
        response = post(proxy, spans[:2])
        gate.set()
        assert response.status_code == 504
        assert post(proxy, spans[2:]).ok
    backend.assert_holds(spans[2:])


def test_a_backend_that_comes_up_later():
    (address,), spans = free_addresses(1), conversation(2)
    with running_proxy(f"http://{address}") as proxy:
        proxy.wait_for(f"cannot reach http://{address}: Connection refused")
        response = post(proxy, spans[:1])
        assert (response.status_code, "Connection refused" in message_of(response)) == (502, True)
        with scripted_backend(int(address.split(":")[1])) as backend:
            assert post(proxy, spans[1:]).ok
    backend.assert_holds(spans[1:])


def test_requests_in_flight_together_do_not_rely_on_each_other(proxy, backend, session):
    spans, gate = conversation(4, session), threading.Event()
    backend.replies = [Reply(500, gate=gate)]
    with ThreadPoolExecutor() as threads:
        slow = threads.submit(post, proxy, spans[:3])
        backend.wait_for(1)
        assert post(proxy, spans[3:]).ok
        assert not slow.done()
        gate.set()
    assert slow.result().status_code == 500
    backend.assert_holds(spans[3:])


def test_the_sdks_own_retry(proxy, backend, session):
    spans = conversation(3, session)
    backend.replies = [Reply(503)]
    assert OTLPSpanExporter(f"{proxy.url}/v1/traces", timeout=60).export(spans) is SpanExportResult.SUCCESS
    backend.assert_holds(spans)


@pytest.mark.parametrize("failure", [Reply(503), Reply(504, stores=ALL), Reply(None, stores=slice(1))])
def test_a_retry_restores_whichever_copy_the_backend_keeps(proxy, backend, session, failure):
    # The history is replaced within the request, so bounding it a second time numbers it differently.
    recorder = Recorder()
    summary = [user("What has happened so far. " * 30)]
    histories = [dialogue(turn, padding=300) for turn in (3, 4)]
    histories += [summary + dialogue(turn, "later ", 300)[1:] for turn in (2, 3, 4, 5)]
    spans = [recorder.emit(llm_attributes(history, session=session)) for history in histories]
    backend.replies = [Reply(), failure]
    assert post(proxy, spans[:1]).ok
    assert not post(proxy, spans[1:4]).ok
    for batch in (spans[1:4], spans[4:5], spans[5:]):
        assert post(proxy, batch).ok
    for keeps in KEEPS:
        backend.assert_holds(spans, keeps)
    assert b"later q1." not in backend.requests[-1].data


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_a_client_that_stopped_waiting_sends_again(proxy, backend, session, protocol):
    spans, gate = conversation(5, session), threading.Event()
    backend.replies = [Reply(gate=gate)]
    with pytest.raises((requests.Timeout, grpc.RpcError)):
        (post if protocol == "http" else call_grpc)(proxy, spans[:3], timeout=1)
    backend.wait_for(1)
    # By the time that this is answered, the proxy has seen the client leave.
    proxy.metric("proxy_requests_in_flight")
    gate.set()
    wait_until_idle(proxy)
    for batch in (spans[:3], spans[3:4], spans[4:]):
        assert post(proxy, batch).ok
    for keeps in KEEPS:
        backend.assert_holds(spans, keeps)


def test_a_retry_that_overtakes_the_first_attempt(proxy, backend, session):
    spans, gate = conversation(5, session), threading.Event()
    backend.replies = [Reply(gate=gate)]
    with ThreadPoolExecutor() as threads:
        first = threads.submit(post, proxy, spans[:3])
        backend.wait_for(1)
        assert post(proxy, spans[:3]).ok
        gate.set()
    assert first.result().ok
    assert post(proxy, spans[3:]).ok
    for keeps in KEEPS:
        backend.assert_holds(spans, keeps)


def test_spans_that_are_sent_again_on_purpose_are_stored_again(proxy, backend, session):
    spans = conversation(4, session)
    assert post(proxy, spans).ok
    backend.reset()
    assert post(proxy, spans).ok
    backend.assert_holds(spans)


def test_a_proxy_that_is_killed_before_it_answers(proxy, backend, session):
    """Its client sends the call again to another proxy, and Phoenix drops that copy."""
    spans, gate = conversation(6, session), threading.Event()
    backend.replies = [Reply(), Reply(gate=gate)]
    with running_proxy(backend.url) as doomed, ThreadPoolExecutor() as threads:
        assert post(doomed, spans[:3]).ok
        cut_off = threads.submit(post, doomed, spans[3:4])
        backend.wait_for(2)
        doomed.process.kill()
        assert isinstance(cut_off.exception(), requests.ConnectionError)
    gate.set()
    wait_until(lambda: len(backend.stored()) == 4, "the first copy")
    for span in spans[3:]:
        assert post(proxy, [span]).ok
    for keeps in KEEPS:
        backend.assert_holds(spans, keeps)


def test_requests_stay_under_the_limit(proxy, backend, session):
    recorder = Recorder()
    large_call = recorder.call(30, session + "large", padding=8000)
    spans = [*large_conversation(session), large_call, *map(recorder.web_request, range(1000))]
    assert partial_of(post(proxy, spans)) == (0, "")
    assert max(len(request.data) for request in backend.requests) <= MAX_REQUEST_BYTES
    assert "freshspan.history" in {span.name for span in backend.stored()}
    backend.assert_holds(spans)


@pytest.mark.parametrize("failure", [Reply(503), Reply(504, stores=ALL), Reply(500)])
def test_a_failure_halfway(proxy, backend, session, failure):
    *spans, later = large_conversation(session)
    backend.replies = [Reply(), failure]
    response = post(proxy, spans)
    assert (response.status_code, len(backend.requests)) == (failure.status, 2)
    assert f"{len(backend.requests[0].spans)} of 9 spans were delivered" in message_of(response)
    backend.assert_holds(spans[: len(backend.stored())])
    assert partial_of(post(proxy, spans)) == (0, "")
    assert post(proxy, [later]).ok
    for keeps in KEEPS:
        backend.assert_holds([*spans, later], keeps)


def test_a_retry_that_overtakes_a_split_request(proxy, backend, session):
    *spans, later = large_conversation(session)
    gate = threading.Event()
    backend.replies = [Reply(), Reply(gate=gate)]
    with ThreadPoolExecutor() as threads:
        first = threads.submit(post, proxy, spans)
        backend.wait_for(2)
        assert partial_of(post(proxy, spans)) == (0, "")
        gate.set()
    assert first.result().status_code == 503
    assert post(proxy, [later]).ok
    for keeps in KEEPS:
        backend.assert_holds([*spans, later], keeps)


def test_retries_get_through_a_backend_that_throttles_every_second_request(proxy, backend, session):
    recorder = Recorder()
    spans = [*large_conversation(session), *map(recorder.web_request, range(1000))]
    backend.rule = lambda request: Reply(200 if len(backend.requests) % 2 else 429)
    assert any(post(proxy, spans).ok for _ in range(20))
    backend.assert_holds(spans)
    assert sum(span.name != "freshspan.history" for span in backend.stored()) == len(spans)


def test_a_part_that_is_refused_for_good_makes_a_partial_success(proxy, backend, session):
    spans = large_conversation(session)
    backend.replies = [Reply(), Reply(400, b"bad span", {"Content-Type": "text/plain"})]
    told = partial_of(post(proxy, spans))
    lost = {span.context.span_id for span in backend.requests[1].spans}
    assert told == (len(lost), "bad span")
    assert len(backend.requests) > 2
    backend.assert_holds([span for span in spans if span.context.span_id not in lost])


def test_a_call_whose_history_is_refused_is_reported_as_rejected(proxy, backend, session):
    recorder = Recorder()
    large, small = recorder.call(30, session, padding=8000), recorder.call(1, session + "small")
    backend.replies = [Reply(), Reply(400)]
    assert partial_of(post(proxy, [large, small]))[0] == 1
    assert [span.context.span_id for span in freshspan.restore(backend.stored())] == [small.context.span_id]


@pytest.mark.parametrize("is_genai", [True, False])
def test_a_backend_that_takes_less_than_the_limit(backend, is_genai):
    recorder = Recorder()
    spans = large_conversation("s") if is_genai else list(map(recorder.web_request, range(1000)))
    backend.rule = lambda request: Reply(413 if len(request.data) > 60_000 else 200)
    with running_proxy(backend.url) as proxy:
        assert partial_of(post(proxy, spans)) == (0, "")
    assert len(backend.requests[0].data) > 60_000
    backend.assert_holds(spans)
