"""Whose sources restore a reply, for how long, and what goes out when they cannot be had."""

import asyncio
import gzip
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import requests
from aiohttp import web

from freshspan.proxy.reading.cache import MAX_AGE_SECONDS
from support.chat import dialogue, llm_attributes
from support.reading import reader, stand_in
from support.rig import Rig

#: Only the first call of a conversation holds it.
EARLIER = "q1..."


def conversation(session="s", **options):
    rig = Rig(**{"window": "delta", "resend": False, **options})
    return [rig.emit(llm_attributes(dialogue(turn, padding=300), session=session)) for turn in range(1, 5)]


class Jaeger:
    """The API of Jaeger's UI, with a trace for each span. Only the headers in `may_search` may search."""

    def __init__(self, spans, may_search=lambda headers: True):
        self.spans, self.may_search, self.searches = list(spans), may_search, []

    async def __call__(self, request):
        if request.path.endswith("/api/services"):
            return web.json_response({"data": ["shop"]})
        if not request.path.endswith("/api/traces"):
            wanted = int(request.path.rpartition("/")[2], 16)
            return self._reply(span for span in self.spans if span.context.trace_id == wanted)
        if not self.may_search(request.headers):
            return web.Response(status=403)
        if "tags" not in request.query:
            return self._reply([])
        self.searches.append(request)
        await asyncio.sleep(0.05)
        tags = json.loads(request.query["tags"]).items()
        return self._reply(span for span in self.spans if tags <= dict(span.attributes).items())

    @staticmethod
    def _reply(spans):
        traces = []
        for span in spans:
            ids = {"traceID": f"{span.context.trace_id:x}", "spanID": f"{span.context.span_id:x}"}
            tags = [
                {"key": key, "type": "string", "value": str(value)} for key, value in span.attributes.items()
            ]
            times = {"startTime": span.start_time // 1000, "duration": 1}
            stored = {**ids, **times, "operationName": span.name, "tags": tags, "processID": "p"}
            traces.append({**ids, "spans": [stored], "processes": {"p": {"serviceName": "shop"}}})
        body = gzip.compress(json.dumps({"data": traces}, indent=1).encode())
        headers = {"Content-Encoding": "gzip", "ETag": '"stored"', "Set-Cookie": "a=1"}
        return web.Response(body=body, content_type="application/json", headers=headers)


@contextmanager
def reading(jaeger, prefix="", **options):
    """Gives a function that reads a span's trace: through the proxy, unless `direct`."""
    with stand_in(jaeger) as backend, reader(backend + prefix, **options) as url:

        def read(span, headers=None, direct=False, method="GET"):
            address = f"{backend if direct else url}/api/traces/{span.context.trace_id:x}"
            return requests.request(method, address, headers=headers)

        yield read


def test_a_restored_reply_keeps_its_headers_but_for_those_of_the_stored_bytes():
    spans = conversation()
    with reading(Jaeger(spans)) as read:
        assert EARLIER not in read(spans[-1], direct=True).text
        near, far = read(spans[-1]), read(spans[-1], {"X-Forwarded-For": "127.0.0.2"})
    assert EARLIER in near.text
    assert far.text == near.text
    assert (near.headers["Set-Cookie"], near.headers.get("ETag")) == ("a=1", None)
    assert (near.headers.get("Content-Encoding"), far.headers["Content-Encoding"]) == (None, "gzip")


@pytest.mark.parametrize("window", ["full", "lossy"])
def test_a_reply_with_nothing_to_restore_goes_out_as_it_came(window):
    jaeger = Jaeger(spans := conversation(window=window))
    with reading(jaeger) as read:
        assert read(spans[-1]).content == read(spans[-1], direct=True).content
    assert not jaeger.searches


def test_a_span_that_has_all_it_needs_costs_no_search():
    jaeger = Jaeger(spans := conversation())
    with reading(jaeger) as read:
        assert "freshspan" not in read(spans[0]).text
    assert not jaeger.searches


@pytest.mark.parametrize("name", ["Authorization", "Cookie", "X-Tenant"])
def test_what_was_cached_for_one_caller_does_not_serve_another(name):
    spans = conversation()
    with reading(Jaeger(spans, lambda headers: headers.get(name) == "ann")) as read:
        assert EARLIER in read(spans[-1], {name: "ann"}).text
        for headers in ({name: "bob"}, {}):
            reply = read(spans[-1], headers).text
            assert EARLIER not in reply
            assert "HTTP 403" in reply


@pytest.mark.parametrize("name", ["X-Request-Id", "X-Correlation-Id", "X-Request-Start"])
def test_sources_are_fetched_once_and_under_the_prefix(name):
    jaeger = Jaeger(spans := conversation())
    with reading(jaeger, prefix="/jaeger") as read, ThreadPoolExecutor(4) as threads:
        replies = list(threads.map(lambda n: read(spans[1 + n % 3], {name: str(n)}), range(12)))
    assert all(EARLIER in reply.text for reply in replies)
    assert [search.path for search in jaeger.searches] == ["/jaeger/api/traces"]


def test_a_source_that_arrives_late_is_found():
    first, *others = conversation()
    jaeger = Jaeger(others)
    with reading(jaeger) as read:
        assert "this span is incomplete" in read(others[-1]).text
        jaeger.spans.append(first)
        assert "freshspan" not in read(others[-1]).text


def test_a_deleted_source_is_forgotten_in_time_however_often_it_is_used():
    jaeger, now = Jaeger(spans := conversation()), 0
    with reading(jaeger, clock=lambda: now) as read:
        assert EARLIER in read(spans[-1]).text
        del jaeger.spans[0]
        now = MAX_AGE_SECONDS - 1
        assert EARLIER in read(spans[-1]).text
        now = MAX_AGE_SECONDS
        assert EARLIER not in read(spans[-1]).text


def test_a_deletion_through_the_proxy_is_followed_at_once():
    jaeger = Jaeger(spans := conversation())
    with reading(jaeger) as read:
        assert EARLIER in read(spans[-1]).text
        read(jaeger.spans.pop(0), method="DELETE")
        assert EARLIER not in read(spans[-1]).text


def test_a_reply_of_an_unknown_shape_goes_out_as_it_came_and_is_not_logged(caplog):
    body = '{"data": [{"spans": "private words", "freshspan.call": 1}]}'

    async def answer(request):
        return web.json_response(text=body)

    with stand_in(answer) as backend, reader(backend) as url:
        assert requests.get(f"{url}/api/traces/1").text == body
    assert "not restored" in caplog.text
    assert "private" not in caplog.text
