"""What holds no span goes through the proxy as it came."""

import asyncio
import gzip
import http.client
import json
import socket
import threading
from contextlib import contextmanager
from urllib.parse import urlsplit

import aiohttp
import pytest
import requests
from aiohttp import web

from freshspan.proxy.reading.backend import keeps_host
from support.reading import reader, stand_in


async def echo(request):
    body = await request.content.read()
    headers = {name.lower(): value for name, value in request.headers.items()}
    seen = {"method": request.method, "target": request.raw_path, "headers": headers, "body": body.hex()}
    return web.json_response(seen)


@contextmanager
def through(handler, prefix=""):
    with stand_in(handler) as backend, reader(backend + prefix) as url:
        yield url


@contextmanager
def raw(url, method, target, headers=(), body=None):
    """Unlike requests, this adds no header and changes no path."""
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=30)
    connection.putrequest(method, target, skip_accept_encoding=True)
    for pair in headers:
        connection.putheader(*pair)
    connection.endheaders(body)
    yield connection.getresponse()
    connection.close()


def seen_by_backend(url, *arguments):
    with raw(url, *arguments) as reply:
        return json.load(reply)


@pytest.mark.parametrize("method", ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"])
def test_a_request_keeps_its_method_target_and_headers(method):
    target = "/a%2Fb/%C3%A4//c?x=%22a+b%22&x=2&empty"
    given = [("Authorization", "Bearer k"), ("Cookie", "a=1"), ("Connection", "X-Hop"), ("X-Hop", "1")]
    with through(echo) as url:
        seen = seen_by_backend(url, method, target, given)
    assert (seen["method"], seen["target"]) == (method, target)
    for added in ("host", "x-forwarded-host", "x-forwarded-for", "x-forwarded-proto", "content-length"):
        seen["headers"].pop(added, None)
    assert seen["headers"] == {"authorization": "Bearer k", "cookie": "a=1"}


def test_the_backend_is_told_who_asks_and_at_which_address():
    given = {"Host": "traces.example", "Origin": "https://traces.example", "X-Forwarded-For": "127.0.0.9"}
    with through(echo) as url:
        plain = requests.get(url).json()["headers"]
        seen = requests.get(url, headers=given | {"X-Forwarded-Proto": "https"}).json()["headers"]
    assert (plain["x-forwarded-for"], plain["x-forwarded-proto"]) == ("127.0.0.1", "http")
    assert (seen["x-forwarded-for"], seen["x-forwarded-proto"]) == ("127.0.0.9, 127.0.0.1", "https")
    assert (seen["host"], seen["origin"]) == ("traces.example", "https://traces.example")


def test_a_backend_with_a_name_is_asked_by_that_name():
    assert not keeps_host("https://phoenix.example")
    assert all(map(keeps_host, ["http://localhost:6006", "http://127.0.0.1:6006", "http://[::1]:6006"]))


@pytest.mark.parametrize("path", ["/v1/datasets/upload", "/graphql"])
@pytest.mark.parametrize("is_chunked", [False, True])
def test_an_upload_arrives_byte_for_byte(path, is_chunked):
    body = gzip.compress(bytes(range(256)) * 20_000, 0)
    with through(echo) as url:
        data = iter([body[:1000], body[1000:]]) if is_chunked else body
        seen = requests.post(url + path, data, headers={"Content-Encoding": "gzip"}).json()
    assert bytes.fromhex(seen["body"]) == body
    assert seen["headers"]["content-encoding"] == "gzip"


def test_a_reply_keeps_its_status_cookies_and_compression():
    body = gzip.compress(b"page")

    async def answer(request):
        headers = [("Set-Cookie", "a=1; HttpOnly"), ("Set-Cookie", "b=2"), ("Content-Encoding", "gzip")]
        return web.Response(status=418, body=body, headers=headers)

    with through(answer) as url:
        with raw(url, "GET", "/") as reply:
            assert (reply.status, reply.read()) == (418, body)
            assert reply.headers.get_all("Set-Cookie") == ["a=1; HttpOnly", "b=2"]
        assert requests.head(url).headers["Content-Length"] == str(len(body))


def test_one_callers_cookie_is_not_sent_for_the_next():
    async def answer(request):
        return web.Response(text=request.headers.get("Cookie", "none"), headers={"Set-Cookie": "session=ann"})

    with stand_in(answer) as backend, reader(backend.replace("127.0.0.1", "localhost")) as url:
        assert [requests.get(url).text for _ in range(2)] == ["none", "none"]


def test_a_redirect_is_not_followed_and_does_not_lead_past_the_proxy():
    asked = []

    async def answer(request):
        asked.append(request.path)
        return web.Response(
            status=302, headers={"Location": request.query["to"].replace("HOST", request.host)}
        )

    with through(answer) as url:
        for target, expected in {
            "/login?next=%2Fa": "/login?next=%2Fa",
            "http://HOST/login?next=%2Fa#top": "/login?next=%2Fa#top",
            "http://127.0.0.1:1/authorize": "http://127.0.0.1:1/authorize",
        }.items():
            reply = requests.get(url, {"to": target}, allow_redirects=False)
            assert (reply.status_code, reply.headers["Location"]) == (302, expected)
    assert asked == ["/"] * 3


def test_a_request_that_names_another_host_still_goes_to_the_backend():
    async def other(request):
        return web.json_response({"target": "the other server"})

    with stand_in(other) as elsewhere, through(echo) as url:
        assert seen_by_backend(url, "GET", f"{elsewhere}/a")["target"] == "/a"
        assert seen_by_backend(url, "GET", "/a", [("X-Forwarded-Host", elsewhere)])["target"] == "/a"


def test_credentials_in_the_address_are_lent_to_no_caller():
    with stand_in(echo) as backend, reader(backend.replace("//", "//admin:secret@")) as url:
        assert "authorization" not in requests.get(url).json()["headers"]


def test_a_prefix_is_added_once_and_cannot_be_left():
    with through(echo, "/phoenix/") as url:
        for path, expected in {
            "/v1/projects": "/phoenix/v1/projects",
            "/phoenix/assets/a.js": "/phoenix/assets/a.js",
            "/phoenixes": "/phoenix/phoenixes",
        }.items():
            assert seen_by_backend(url, "GET", path)["target"] == expected
        page = requests.get(f"{url}/projects?a=1", headers={"Accept": "text/html"})
        assert (page.url, page.json()["target"]) == (f"{url}/phoenix/projects?a=1", "/phoenix/projects?a=1")
        for path in ("/phoenix/../admin", "/%2e%2e/admin"):
            with raw(url, "GET", path) as reply:
                assert reply.status == 400


@pytest.mark.parametrize(
    "query", ["subscription { chat { span { attributes } } }", "{ node { attributes } }"]
)
def test_a_stream_is_passed_on_before_it_ends(query):
    first_was_read = threading.Event()

    async def answer(request):
        response = web.StreamResponse(headers={"Content-Type": "multipart/mixed; boundary=graphql"})
        await response.prepare(request)
        await response.write(b"first\n")
        await response.write(b"last\n" if await asyncio.to_thread(first_was_read.wait, 30) else b"late\n")
        return response

    with through(answer) as url:
        lines = requests.post(f"{url}/graphql", json={"query": query}, stream=True).iter_lines(1)
        assert next(lines) == b"first"
        first_was_read.set()
        assert list(lines) == [b"last"]


def test_a_reply_that_breaks_off_does_not_look_complete():
    async def answer(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"half")
        request.transport.close()
        return response

    with through(answer) as url, pytest.raises(requests.exceptions.ChunkedEncodingError):
        requests.get(url)


def test_an_unreachable_backend_is_a_502_that_names_it():
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        backend = f"http://127.0.0.1:{unlistening.getsockname()[1]}"
        with reader(backend) as url:
            replies = [requests.get(url + path) for path in ("/", "/api/traces")]
    assert all(reply.status_code == 502 and backend in reply.text for reply in replies)


def test_a_websocket_carries_messages_and_its_close_both_ways():
    closed = []

    async def answer(request):
        socket = web.WebSocketResponse(protocols=["graphql-ws"])
        await socket.prepare(request)
        await socket.send_str(f"{request.path_qs} {request.headers['Cookie']}")
        while (message := await socket.receive()).type is aiohttp.WSMsgType.BINARY:
            await socket.send_bytes(message.data[::-1])
        closed.append(message.data)
        await socket.close(code=4401, message=b"expired")
        return socket

    async def talk(url):
        async with aiohttp.ClientSession(headers={"Cookie": "a=1"}) as session:
            async with session.ws_connect(f"{url}/graphql?b=2", protocols=["other", "graphql-ws"]) as socket:
                assert (socket.protocol, await socket.receive_str()) == ("graphql-ws", "/graphql?b=2 a=1")
                await socket.send_bytes(b"abc")
                assert await socket.receive_bytes() == b"cba"
                await socket.send_str("bye")
                message = await socket.receive()
                assert (message.data, message.extra) == (4401, "expired")
            async with session.ws_connect(url) as socket:
                await socket.receive_str()
                await socket.close(code=4000)
            while len(closed) < 2:
                await asyncio.sleep(0.01)

    with through(answer) as url:
        asyncio.run(asyncio.wait_for(talk(url), 30))
    assert closed == ["bye", 4000]


@pytest.mark.parametrize("status", [401, 302])
def test_a_declined_websocket_gets_the_backends_own_answer(status):
    asked = []

    async def answer(request):
        asked.append(request.path)
        return web.Response(status=status, text="log in first", headers={"Location": "/login"})

    handshake = [("Connection", "Upgrade"), ("Upgrade", "websocket"), ("Sec-WebSocket-Version", "13")]
    with through(answer) as url, raw(url, "GET", "/graphql", handshake) as reply:
        assert (reply.status, reply.read(), asked) == (status, b"log in first", ["/graphql"])
