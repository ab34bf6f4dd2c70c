"""Bad input is refused with the specification's status, and load beyond the cap is told to come back."""

import gzip
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import grpc
import pytest
import requests
from google.rpc.status_pb2 import Status

from support.backends import wait_until
from support.proxy import running_proxy
from support.proxy_ends import PROTOBUF, Recorder, Reply, call_grpc, conversation, encoded, post

MAX_BODY_BYTES = 1_000_000
FLAGS = ("--max-body-bytes", MAX_BODY_BYTES, "--max-memory-bytes", 10_000_000)
GZIP, JSON = {"Content-Encoding": "gzip"}, {"Content-Type": "application/json"}
SECRET = "hunter2"


def in_json(span):
    return b'{"resourceSpans": [{"scopeSpans": [{"spans": [%b]}]}]}' % span


# Valid JSON, since how deep the parser itself goes depends on the version of Python.
DEEP_VALUE = b'{"arrayValue": {"values": [' * 3000 + b"]}}" * 3000

BAD_INPUT = {
    "not protobuf": (b"hunter2 is no protobuf", {}, 400, "protobuf"),
    "cut protobuf": (encoded(conversation(2))[:-3], {}, 400, "protobuf"),
    "not JSON": (b'{"hunter2', JSON, 400, "JSON"),
    "a JSON array": (b'["hunter2"]', JSON, 400, "JSON"),
    "a bad id": (in_json(b'{"traceId": "trace17"}'), JSON, 400, "'traceId' is 'trace17'"),
    "text for an id": (in_json(b'{"traceId": "my password is hunter2"}'), JSON, 400, "'traceId' is a text"),
    "a wrong field type": (in_json(b'{"attributes": "hunter2"}'), JSON, 400, "JSON"),
    "deep JSON": (in_json(b'{"attributes": [{"key": "k", "value": %s}]}' % DEEP_VALUE), JSON, 400, "nested"),
    "cut gzip": (gzip.compress(b"")[:-4], GZIP, 400, "gzip"),
    "too large": (bytes(MAX_BODY_BYTES + 1), {}, 413, "--max-body-bytes"),
    "a gzip bomb": (gzip.compress(bytes(10_000_000)) * 90, GZIP, 413, "--max-body-bytes"),
}


@pytest.mark.parametrize("name", BAD_INPUT)
def test_bad_input_over_http(proxy, backend, name):
    body, headers, status, words = BAD_INPUT[name]
    response = post(proxy, body, headers)
    assert response.status_code == status
    if "Content-Type" in headers:
        message = response.json()["message"]
    else:
        message = Status.FromString(response.content).message
    assert words in message
    assert SECRET not in message + proxy.output
    assert not backend.requests
    assert proxy.metric("proxy_reserved_bytes") == 0


def test_another_method(proxy):
    response = requests.get(f"{proxy.url}/v1/traces", timeout=60)
    assert (response.status_code, response.headers["Allow"]) == (405, "POST")


def test_a_chunked_body_that_is_too_large(proxy, backend):
    chunks = (bytes(100_000) for _ in range(11))
    response = requests.post(f"{proxy.url}/v1/logs", chunks, headers={"Content-Type": PROTOBUF}, timeout=60)
    assert (response.status_code, backend.requests) == (413, [])


@pytest.mark.parametrize(
    ("size", "compression", "code"),
    [
        (10, None, "INVALID_ARGUMENT"),
        (MAX_BODY_BYTES + 1, None, "RESOURCE_EXHAUSTED"),
        (20 * MAX_BODY_BYTES, grpc.Compression.Gzip, "RESOURCE_EXHAUSTED"),
    ],
)
def test_bad_input_over_grpc(proxy, backend, size, compression, code):
    with pytest.raises(grpc.RpcError) as raised:
        call_grpc(proxy, b"\xff" * size, compression=compression)
    assert (raised.value.code().name, backend.requests) == (code, [])
    assert not raised.value.trailing_metadata()


def test_past_the_cap_clients_are_told_to_retry(proxy, backend):
    recorder, gate = Recorder(), threading.Event()
    spans = [recorder.emit({"db.query.text": "x" * 900_000}) for _ in range(12)]
    backend.rule = lambda request: Reply(gate=gate)
    with ThreadPoolExecutor(len(spans)) as threads:
        held = []
        for span in spans:
            pending = threads.submit(post, proxy, [span])
            wait_until(lambda p=pending: p.done() or len(backend.requests) > len(held), "the proxy")
            if pending.done():
                break
            held.append(pending)
        refused = pending.result()
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
        assert 900_000 * len(held) < proxy.metric("proxy_reserved_bytes") <= 10_000_000
        with pytest.raises(grpc.RpcError) as raised:
            call_grpc(proxy, [span])
        assert raised.value.code() is grpc.StatusCode.UNAVAILABLE
        assert "google.rpc.retryinfo-bin" in dict(raised.value.trailing_metadata())
        gate.set()
    assert held and all(each.result().ok for each in held)
    assert post(proxy, [span]).ok


def test_text_with_an_emoji_is_reserved_at_its_size_in_memory(proxy, backend):
    reserved = []
    backend.rule = lambda request: reserved.append(proxy.metric("proxy_reserved_bytes")) or Reply()
    for text in ("x" * 300_000, "😀" + "x" * 300_000):
        assert post(proxy, [Recorder().emit({"llm.prompts": text})]).ok
    assert reserved[1] - reserved[0] >= 3 * 300_000


def connect(proxy):
    url = urlsplit(proxy.url)
    return socket.create_connection((url.hostname, url.port), timeout=60)


HEAD = f"POST /v1/traces HTTP/1.1\r\nHost: x\r\nContent-Type: {PROTOBUF}\r\nContent-Length: 900000\r\n\r\n"


def test_a_client_that_stalls_or_leaves_gives_its_memory_back(backend):
    with running_proxy(backend.url, "--timeout", 1) as proxy:
        with connect(proxy) as leaving, connect(proxy) as stalling:
            for client in (leaving, stalling):
                client.sendall(HEAD.encode() + bytes(1000))
            leaving.close()
            assert stalling.recv(100).startswith(b"HTTP/1.1 503")
        assert proxy.metric("proxy_reserved_bytes") == 0
    assert not backend.requests


def test_the_log_holds_no_content_and_no_credential(backend):
    spans = conversation(2, SECRET)
    quoting = {"Content-Type": "text/plain", "Location": f"/?key={SECRET}"}
    backend.replies = [Reply(401, SECRET.encode(), quoting), Reply(302, b"", quoting), Reply(None)]
    with running_proxy(backend.url) as proxy:
        for _ in range(3):
            assert not post(proxy, spans, {"Authorization": SECRET}, f"/v1/traces?key={SECRET}").ok
        with connect(proxy) as client:
            client.sendall(f"POST /v1/traces HTTP/1.1\r\nAuthorization : {SECRET}\r\n\r\n".encode())
            assert b" 400 " in client.recv(100)
        assert "the backend answered 401" in proxy.output
        assert SECRET not in proxy.output
