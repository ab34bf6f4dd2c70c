"""No read holds up another, and nothing is left running for a client that has gone."""

import asyncio
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from aiohttp import web
from urllib3.util import SKIP_HEADER

from freshspan.proxy.memory import MemoryBudget
from freshspan.proxy.reading import relay
from freshspan.proxy.reading.turns import Turns
from support.backends import wait_until
from support.jaeger_stand_in import EARLIER, JaegerStandIn, conversation, reading


@contextmanager
def asking(url, path):
    """A client that reads nothing, and leaves at the end."""
    with socket.socket() as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.connect(("127.0.0.1", urlsplit(url).port))
        client.sendall(f"GET {path} HTTP/1.1\r\nHost: proxy\r\n\r\n".encode())
        yield


def test_slow_searches_hold_up_no_other_read():
    jaeger = JaegerStandIn(spans := conversation())
    jaeger.may_answer.clear()
    with reading(jaeger) as read, ThreadPoolExecutor(40) as threads:
        slow = [threads.submit(read, spans[-1], {"X-Tenant": str(number)}) for number in range(40)]
        try:
            wait_until(lambda: len(jaeger.searches) == 40, "all searches")
            assert EARLIER in read(spans[0]).text
        finally:
            jaeger.may_answer.set()
        assert all(EARLIER in each.result().text for each in slow)


@pytest.mark.parametrize("has_cache", [True, False])
def test_equal_lookups_under_way_are_made_once(has_cache, monkeypatch):
    if not has_cache:
        monkeypatch.setattr("freshspan.proxy.reading.cache.Cache.put", lambda *arguments: None)
    jaeger = JaegerStandIn(spans := conversation())
    jaeger.may_answer.clear()
    waiting = []
    with reading(jaeger) as read, ThreadPoolExecutor(8) as threads:
        for _ in range(8):
            waiting.append(threads.submit(read, spans[-1]))
        wait_until(lambda: len(jaeger.traces_asked_for) == 8 and jaeger.searches, "the reads")
        # Another read gets its turns after those have had theirs.
        for _ in range(5):
            read(spans[0])
        jaeger.may_answer.set()
        assert all(EARLIER in each.result().text for each in waiting)
    assert len(jaeger.searches) == 1


def test_a_quiet_stream_is_closed_when_its_client_leaves():
    streams = []

    async def answer(request):
        response = web.StreamResponse()
        await response.prepare(request)
        streams.append(request)
        await asyncio.sleep(600)

    with reading(answer) as read:
        with asking(read.url, "/events"):
            wait_until(lambda: streams, "the stream")
        wait_until(lambda: streams[0].transport is None, "the stream to close")


def test_a_lookup_ends_when_its_last_client_leaves():
    jaeger, memory = JaegerStandIn(spans := conversation()), MemoryBudget(2**28)
    jaeger.may_answer.clear()
    with reading(jaeger, memory=memory) as read:
        with asking(read.url, f"/api/traces/{spans[-1].context.trace_id:x}"):
            wait_until(lambda: jaeger.searches, "the search")
        wait_until(lambda: jaeger.searches[0].transport is None, "the search to close")
        wait_until(lambda: not memory.used["reading"], "the memory")
        assert read.count("reads_total", outcome="abandoned") == 1
        jaeger.may_answer.set()
        assert EARLIER in read(spans[-1]).text


def test_a_read_goes_on_when_the_client_whose_lookup_it_shares_leaves():
    jaeger = JaegerStandIn(spans := conversation())
    jaeger.may_answer.clear()
    with reading(jaeger) as read, ThreadPoolExecutor() as threads:
        with asking(read.url, f"/api/traces/{spans[-1].context.trace_id:x}"):
            wait_until(lambda: jaeger.searches, "the search")
            # The same headers, and so the same caller.
            staying = threads.submit(read, spans[-1], {"Host": "proxy", "User-Agent": SKIP_HEADER})
            wait_until(lambda: len(jaeger.traces_asked_for) == 2, "the second read")
        wait_until(lambda: read.count("reads_total", outcome="abandoned"), "the first read to end")
        jaeger.may_answer.set()
        assert EARLIER in staying.result().text


def test_a_client_that_takes_nothing_is_dropped_and_its_memory_freed(monkeypatch):
    monkeypatch.setattr(relay, "STALLED_SECONDS", 0.2)
    memory = MemoryBudget(2**28)
    jaeger = JaegerStandIn(conversation(calls=30, padding=20_000))
    with reading(jaeger, memory=memory) as read, asking(read.url, "/api/traces?service=shop"):
        wait_until(lambda: read.count("read_seconds_count"), "the read to end")
        wait_until(lambda: not memory.used["reading"], "the memory")
        assert read.count("restored_spans_total") < 30


def test_threads_compute_one_at_a_time_and_a_long_one_lets_others_in():
    turns, has_begun, order = Turns(), threading.Event(), []

    def long_read():
        with turns.taken():
            has_begun.set()
            while "short" not in order:
                order.append("before a pause")
                threading.Event().wait(0.002)
                order.append("at a pause")
                turns.pause()

    (thread := threading.Thread(target=long_read)).start()
    has_begun.wait()
    with turns.taken():
        order.append("short")
    thread.join()
    assert order[-2:] == ["at a pause", "short"]
