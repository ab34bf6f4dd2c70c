"""Whose sources restore a reply, for how long, and what goes out when they cannot be had."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from aiohttp import web

from freshspan.proxy.reading import jaeger_spans
from freshspan.proxy.reading.cache import MAX_AGE_SECONDS
from support.backends import wait_until
from support.jaeger_stand_in import EARLIER, JaegerStandIn, conversation, reading, spans_in
from support.reading import reader, stand_in


def test_a_restored_reply_keeps_its_headers_but_for_those_of_the_stored_bytes():
    spans = conversation()
    with reading(JaegerStandIn(spans)) as read:
        assert EARLIER not in read(spans[-1], direct=True).text
        near, far = read(spans[-1]), read(spans[-1], {"X-Forwarded-For": "127.0.0.2"})
    assert EARLIER in near.text
    assert far.text == near.text
    assert (near.headers["Set-Cookie"], near.headers.get("ETag")) == ("a=1", None)
    assert (near.headers.get("Content-Encoding"), far.headers["Content-Encoding"]) == (None, "gzip")


@pytest.mark.parametrize("window", ["full", "lossy"])
def test_a_reply_with_nothing_to_restore_goes_out_as_it_came(window):
    jaeger = JaegerStandIn(spans := conversation(window=window))
    with reading(jaeger) as read:
        assert read(spans[-1]).content == read(spans[-1], direct=True).content
    assert not jaeger.searches


def test_a_span_that_has_all_it_needs_costs_no_search():
    jaeger = JaegerStandIn(spans := conversation())
    with reading(jaeger) as read:
        assert "freshspan" not in read(spans[0]).text
    assert not jaeger.searches


@pytest.mark.parametrize("name", ["Authorization", "Cookie", "X-Tenant"])
def test_what_was_cached_for_one_caller_does_not_serve_another(name):
    spans = conversation()
    with reading(JaegerStandIn(spans, lambda headers: headers.get(name) == "ann")) as read:
        assert EARLIER in read(spans[-1], {name: "ann"}).text
        for headers in ({name: "bob"}, {}):
            reply = read(spans[-1], headers).text
            assert EARLIER not in reply
            assert "HTTP 403" in reply


@pytest.mark.parametrize("name", ["X-Request-Id", "X-Correlation-Id", "X-Request-Start"])
def test_sources_are_fetched_once_and_under_the_prefix(name):
    jaeger = JaegerStandIn(spans := conversation())
    with reading(jaeger, prefix="/jaeger") as read, ThreadPoolExecutor(4) as threads:
        replies = list(threads.map(lambda n: read(spans[1 + n % 3], {name: str(n)}), range(12)))
    assert all(EARLIER in reply.text for reply in replies)
    assert [search.path for search in jaeger.searches] == ["/jaeger/api/traces"]


def test_a_source_that_arrives_late_is_found():
    first, *others = conversation()
    jaeger = JaegerStandIn(others)
    with reading(jaeger) as read:
        assert "this span is incomplete" in read(others[-1]).text
        jaeger.spans.append(first)
        assert "freshspan" not in read(others[-1]).text


def test_a_deleted_source_is_forgotten_in_time_however_often_it_is_used():
    jaeger, now = JaegerStandIn(spans := conversation()), 0
    with reading(jaeger, clock=lambda: now) as read:
        assert EARLIER in read(spans[-1]).text
        del jaeger.spans[0]
        now = MAX_AGE_SECONDS - 1
        assert EARLIER in read(spans[-1]).text
        now = MAX_AGE_SECONDS
        assert EARLIER not in read(spans[-1]).text


def test_a_conversation_in_two_services_is_whole():
    spans = conversation()
    jaeger = JaegerStandIn(spans, service_of=lambda span: "other" if span is spans[0] else "shop")
    with reading(jaeger) as read:
        [shown] = spans_in(read(spans[-1]))
    assert EARLIER in shown["input.value"]
    assert "freshspan.missing" not in shown
    assert [search.query["service"] for search in jaeger.searches] == ["shop", "other"]


def test_a_failed_lookup_marks_the_span_and_is_logged_and_counted(caplog):
    spans = conversation()
    with reading(JaegerStandIn(spans, may_search=lambda headers: False)) as read:
        [shown] = spans_in(read(spans[-1]))
        wait_until(lambda: read.count("reads_total", outcome="incomplete") == 1, "the count")
        assert read.count("incomplete_restores_total", cause="lookup_failed") == 1
    assert shown["freshspan.missing"] > 0
    assert "[freshspan: " in shown["input.value"]
    assert "answered with HTTP 403" in shown["warnings"][0]
    assert "answered with HTTP 403" in caplog.text


def test_a_backend_that_keeps_failing_is_not_asked_for_each_conversation():
    refusals = []
    spans = [conversation(f"s{number}", calls=2)[-1] for number in range(10)]
    jaeger = JaegerStandIn(spans)

    async def answer(request):
        if "tags" not in request.query:
            return await jaeger(request)
        refusals.append(request)
        return web.Response(status=500)

    with reading(answer) as read:
        shown = spans_in(read.everything())
    assert ["HTTP 500" in span["warnings"][0] for span in shown] == [True] * 10
    assert len(refusals) == 3


def test_reads_are_counted_and_timed():
    first, *others = conversation()
    jaeger = JaegerStandIn(others)
    with reading(jaeger) as read:
        read(others[-1])
        jaeger.spans.append(first)
        read.everything()
        wait_until(lambda: read.count("read_seconds_count") == 2, "the counts")
        assert [read.count("reads_total", outcome=each) for each in ("whole", "incomplete")] == [1, 1]
        assert read.count("incomplete_restores_total", cause="sources_absent") == 1
        assert read.count("restored_spans_total") == 4


def test_after_a_fault_of_the_proxys_own_the_spans_go_out_marked(monkeypatch, caplog):
    def fail(*arguments):
        raise KeyError("private words")

    monkeypatch.setattr(jaeger_spans, "_updated", fail)
    with reading(JaegerStandIn(conversation())) as read:
        shown = spans_in(read.everything())
    assert [span["freshspan.reason"] for span in shown] == ["the proxy failed with KeyError"] * 4
    assert all("freshspan.layout" in span for span in shown)
    assert "KeyError" in caplog.text
    assert "private" not in caplog.text


def test_a_reply_of_an_unknown_shape_goes_out_as_it_came_and_is_not_logged(caplog):
    body = '{"data": [{"spans": "private words", "freshspan.call": 1}]}'

    async def answer(request):
        return web.json_response(text=body)

    with stand_in(answer) as backend, reader(backend) as url:
        assert requests.get(f"{url}/api/traces/1").text == body
    assert "not restored" in caplog.text
    assert "private" not in caplog.text
