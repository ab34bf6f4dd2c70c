"""A deletion through the proxy is reported before its client is answered, and its text does not come back."""

import asyncio
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
import requests
from aiohttp import web

from support.backends import wait_until
from support.jaeger_stand_in import EARLIER, JaegerStandIn, conversation, reading
from support.reading import reader, stand_in


def deletions_after(method, path, answer):
    deletions = []
    with stand_in(answer) as backend, reader(backend, on_deletion=lambda: deletions.append(1)) as url:
        requests.request(method, url + path)
        return len(deletions)


@pytest.mark.parametrize(
    ("method", "path", "status", "counts"),
    [
        ("DELETE", "/v1/projects/shop", 204, True),
        ("DELETE", "/v1/projects/shop", 504, True),
        ("DELETE", "/v1/projects/shop", 403, False),
        ("DELETE", "/v1/projects/shop", 302, False),
        ("POST", "/v1/traces/transfer", 200, True),
        ("POST", "/v1/sessions/delete", 204, True),
        ("POST", "/api/2.0/mlflow/traces/delete-traces", 200, True),
        ("POST", "/v1/projects/clear-sky/spans", 202, False),
        ("GET", "/v1/projects/delete", 200, False),
    ],
)
def test_which_requests_count(method, path, status, counts):
    async def answer(request):
        return web.Response(status=status)

    assert deletions_after(method, path, answer) == counts


def test_a_deletion_that_gets_no_reply_may_have_worked():
    async def answer(request):
        request.transport.close()
        return web.Response()

    assert deletions_after("POST", "/v1/sessions/delete", answer) == 1


def test_a_deletion_counts_even_if_its_client_has_left():
    has_arrived, deletions = threading.Event(), []

    async def answer(request):
        has_arrived.set()
        await asyncio.sleep(1)
        return web.Response(status=204)

    with stand_in(answer) as backend, reader(backend, on_deletion=lambda: deletions.append(1)) as url:
        with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as client:
            client.sendall(b"DELETE /v1/projects/shop HTTP/1.1\r\nHost: proxy\r\n\r\n")
            assert has_arrived.wait(60)
        wait_until(lambda: deletions, "the deletion")


def test_the_cache_follows_a_deletion_at_once():
    spans = conversation()
    with reading(JaegerStandIn(spans)) as read:
        assert EARLIER in read(spans[-1]).text
        read(spans[0], method="DELETE")
        assert EARLIER not in read(spans[-1]).text


def test_a_read_that_is_under_way_shares_nothing_with_later_ones():
    jaeger = JaegerStandIn(spans := conversation())
    jaeger.may_answer.clear()
    with reading(jaeger) as read, ThreadPoolExecutor() as threads:
        earlier = threads.submit(read, spans[-1])
        wait_until(lambda: jaeger.searches, "the first search")
        read(spans[0], method="DELETE")
        later = threads.submit(read, spans[-1])
        wait_until(lambda: len(jaeger.searches) == 2, "a search of its own")
        jaeger.may_answer.set()
        assert EARLIER in earlier.result().text
        assert EARLIER not in later.result().text
        assert EARLIER not in read(spans[-1]).text
