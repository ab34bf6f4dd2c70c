"""Credentials pass through and divide the state. The workers of one service do not."""

import pytest

from support.chat import dialogue, llm_attributes
from support.proxy_ends import Recorder, Reply, call_grpc, conversation, post

FLAGS = ("--neutral-header", "X-Attempt")


def ledgers(backend):
    return len({span.attributes["freshspan.ledger"] for span in backend.stored()})


@pytest.mark.parametrize("name", ["Authorization", "api_key", "X-Scope-OrgID", "Cookie", "X-Never-Heard-Of"])
def test_nothing_crosses_a_header_that_may_name_a_tenant(proxy, backend, session, name):
    for span, value in zip(conversation(4, session), "abab", strict=True):
        assert post(proxy, [span], {name: value}).ok
    assert [request.headers[name] for request in backend.requests] == list("abab")
    first, second, third, fourth = (span.attributes["freshspan.ledger"] for span in backend.stored())
    assert first == third != second == fourth


def test_nothing_crosses_a_query(proxy, backend, session):
    paths = ["/v1/traces?key=a%2Fb", "/v1/traces?key=c"]
    for span, path in zip(conversation(2, session), paths, strict=True):
        assert post(proxy, [span], path=path).ok
    assert [request.path for request in backend.requests] == paths
    assert ledgers(backend) == 2


@pytest.mark.parametrize(
    "name", ["User-Agent", "traceparent", "X-Request-ID", "X-Forwarded-For", "x-attempt"]
)
def test_a_neutral_header_divides_nothing(proxy, backend, session, name):
    for span, value in zip(conversation(2, session), "ab", strict=True):
        assert post(proxy, [span], {name: value}).ok
    assert [request.headers[name] for request in backend.requests] == ["a", "b"]
    assert ledgers(backend) == 1


def test_grpc_metadata_is_the_same_as_headers(proxy, backend, session):
    first, second, third = conversation(3, session)
    assert post(proxy, [first], {"Authorization": "a"}).ok
    call_grpc(proxy, [second], metadata=[("authorization", "a")])
    assert ledgers(backend) == 1
    call_grpc(proxy, [third], metadata=[("authorization", "a"), ("tenant-bin", b"\x00\xff")])
    assert ledgers(backend) == 2
    assert [backend.requests[2].headers[name] for name in ("Authorization", "tenant-bin")] == ["a", "AP8="]


def test_headers_of_one_connection_stop_at_the_proxy(proxy, backend):
    assert post(proxy, b"", {"Connection": "X-Hop", "X-Hop": "1", "Proxy-Authorization": "secret"}).ok
    headers = backend.requests[0].headers
    assert (headers["X-Hop"], headers["Proxy-Authorization"]) == (None, None)
    assert f"http://{headers['Host']}" == backend.url


def test_a_cookie_goes_to_its_client_and_to_no_other(proxy, backend):
    backend.replies = [Reply(headers={"Set-Cookie": "tenant=a"})]
    assert post(proxy, b"").cookies["tenant"] == "a"
    assert post(proxy, b"").ok
    assert backend.requests[1].headers["Cookie"] is None


def test_workers_share_a_session_and_services_do_not(proxy, backend, session):
    for turn in range(1, 5):
        worker = Recorder({"service.instance.id": f"w{turn}", "process.pid": turn, "host.name": f"h{turn}"})
        assert post(proxy, [worker.call(turn, session)]).ok
    assert ledgers(backend) == 1
    assert post(proxy, [Recorder({"service.name": "other"}).call(5, session)]).ok
    assert ledgers(backend) == 2


def test_calls_with_no_session_never_cross_an_instance(proxy, backend, session):
    for turn in range(1, 5):
        worker = Recorder({"service.name": session, "process.pid": turn % 2})
        assert post(proxy, [worker.emit(llm_attributes(dialogue(turn, padding=300)))]).ok
    assert ledgers(backend) == 2


def test_under_an_unseen_parent_nothing_crosses_a_trace(proxy, backend, session):
    recorder = Recorder({"service.name": session})
    for turn, user in enumerate(("ann", "bob"), 1):
        with recorder.tracer.start_as_current_span("POST /chat", attributes={"user.id": user}):
            assert post(proxy, [recorder.emit(llm_attributes(dialogue(turn, padding=300)))]).ok
    assert ledgers(backend) == 2
