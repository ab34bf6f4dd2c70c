"""Reads stay under the memory cap, and a span that is too large to restore says so."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
import requests

import freshspan
from freshspan.proxy.memory import MemoryBudget
from freshspan.proxy.reading import allowances
from freshspan.proxy.reading.stamps import stamped, stamped_stream
from freshspan.sources import read_spans
from support.backends import wait_until
from support.jaeger_stand_in import EARLIER, JaegerStandIn, conversation, reading, spans_in

MEGABYTE = 2**20


@pytest.fixture(scope="module")
def long_conversation():
    """Under 1 MB stored, and 14 MB restored."""
    return conversation(calls=40, padding=4000)


def test_a_reply_that_restores_to_more_than_the_cap_is_streamed_whole(long_conversation):
    memory = MemoryBudget(12 * MEGABYTE)
    with reading(JaegerStandIn(long_conversation), memory=memory) as read:
        reply = read.everything()
        wait_until(lambda: not memory.used["reading"], "the memory")
    assert len(reply.content) > memory.max_bytes
    assert "freshspan" not in reply.text
    assert [EARLIER in span["input.value"] for span in spans_in(reply)] == [True] * 40


def test_under_any_cap_a_span_is_whole_or_says_that_it_is_too_large(long_conversation):
    last, seen = long_conversation[-1], set()
    for kilobytes in (40, 80, 160, 320, 640, 1280, 2560, 5120, 10240):
        with reading(JaegerStandIn(long_conversation), memory=MemoryBudget(kilobytes * 1024)) as read:
            [shown] = spans_in(read(last))
            if "freshspan.missing" not in shown:
                assert EARLIER in shown["input.value"]
                seen.add("whole")
                continue
            assert "too large to restore" in (shown.get("freshspan.reason") or shown["warnings"][0])
            assert read.count("incomplete_restores_total", cause="too_large") == 1
            seen.add("as stored" if "freshspan.layout" in shown else "in part")
    assert seen == {"as stored", "in part", "whole"}


def test_a_download_that_was_too_large_to_restore_restores_from_its_file(long_conversation, tmp_path):
    with reading(JaegerStandIn(long_conversation), memory=MemoryBudget(MEGABYTE // 2)) as read:
        reply = read.everything()
    assert [span["freshspan.missing"] for span in spans_in(reply)] == [1] * 40
    (file := tmp_path / "download.json").write_bytes(reply.content)
    restored = freshspan.restore(read_spans(file))
    assert EARLIER in restored[-1].attributes["input.value"]
    assert not any(key.startswith("freshspan.") for span in restored for key in span.attributes)


def test_a_large_reply_with_no_bounded_span_passes_unchanged(caplog):
    spans = conversation(calls=2, padding=100_000, window="full")
    with reading(JaegerStandIn(spans), memory=MemoryBudget(MEGABYTE // 4)) as read:
        assert read(spans[-1]).content == read(spans[-1], direct=True).content
    assert not caplog.text


def test_a_read_waits_for_memory_that_others_hold():
    memory, spans = MemoryBudget(8 * MEGABYTE), conversation()
    with reading(JaegerStandIn(spans), memory=memory) as read, ThreadPoolExecutor() as threads:
        with memory.for_reading() as others:
            others.add(memory.half)
            waiting = threads.submit(read, spans[-1])
            assert not wait([waiting], 0.3).done
        assert EARLIER in waiting.result().text


def test_reads_that_do_not_fit_together_all_finish_whole(long_conversation):
    with reading(JaegerStandIn(long_conversation[:25]), memory=MemoryBudget(20 * MEGABYTE)) as read:
        with ThreadPoolExecutor(10) as threads:
            replies = [threads.submit(read.everything) for _ in range(10)]
        assert ["freshspan" in reply.result().text for reply in replies] == [False] * 10


def test_a_read_that_gets_no_memory_is_told_to_try_again(monkeypatch):
    monkeypatch.setattr(allowances, "PATIENCE_SECONDS", 0.05)
    memory, spans = MemoryBudget(8 * MEGABYTE), conversation()
    with reading(JaegerStandIn(spans), memory=memory) as read, memory.for_sending() as exports:
        exports.add_taken(memory.max_bytes)
        reply = read(spans[-1], {"Origin": "http://127.0.0.1:3000"})
    assert (reply.status_code, reply.headers["Retry-After"]) == (503, "5")
    assert reply.headers["Access-Control-Allow-Origin"]


def test_a_query_that_cannot_be_held_is_not_passed_on_unread():
    jaeger = JaegerStandIn([])
    with reading(jaeger, memory=MemoryBudget(MEGABYTE)) as read:
        reply = requests.post(f"{read.url}/graphql", json={"query": "x" * MEGABYTE})
    assert reply.status_code == 413
    assert "--max-memory-bytes" in reply.text


def test_the_cache_counts_under_the_cap_and_gives_way_to_exports():
    memory, jaeger = MemoryBudget(8 * MEGABYTE), JaegerStandIn(spans := conversation())
    with reading(jaeger, memory=memory) as read:
        assert all(EARLIER in read(spans[-1]).text for _ in range(2))
        assert (len(jaeger.searches), memory.used["cache"] > 0) == (1, True)
        with memory.for_sending() as exports:
            exports.add_taken(memory.max_bytes)
            wait_until(lambda: not memory.used["cache"], "the cache to give way")
        assert EARLIER in read(spans[-1]).text
    assert len(jaeger.searches) == 2


# Stamps

NESTED = {"freshspan": {"pool": "p", "layout": "3:x"}}
NESTED_STAMPED = {"freshspan": {"missing": 1, "reason": 'a "cause"', "pool": "p", "layout": "3:x"}}
SHAPES = {
    "Jaeger's UI": (
        [tag := {"key": "freshspan.layout", "type": "string", "value": "3:x"}],
        [
            {"key": "freshspan.missing", "type": "int64", "value": 1},
            {"key": "freshspan.reason", "type": "string", "value": 'a "cause"'},
            tag,
        ],
    ),
    "OTLP": (
        [pair := {"key": "freshspan.layout", "value": {"stringValue": "3:x"}}],
        [
            {"key": "freshspan.missing", "value": {"intValue": 1}},
            {"key": "freshspan.reason", "value": {"stringValue": 'a "cause"'}},
            pair,
        ],
    ),
    "Phoenix's OTLP": (
        [pair := {"key": "freshspan.layout", "value": {"array_value": None, "string_value": "3:x"}}],
        [
            {"key": "freshspan.missing", "value": {"int_value": 1}},
            {"key": "freshspan.reason", "value": {"string_value": 'a "cause"'}},
            pair,
        ],
    ),
    "flat": (
        {"freshspan.layout": "3:x"},
        {"freshspan.missing": 1, "freshspan.reason": 'a "cause"', "freshspan.layout": "3:x"},
    ),
    "a dataframe": (
        {"9_attributes.freshspan": NESTED["freshspan"]},
        {"9_attributes.freshspan": NESTED_STAMPED["freshspan"]},
    ),
    "a message that quotes a span": (
        quoted := {"input.value": json.dumps([tag, {"freshspan.layout": 1}])},
        quoted,
    ),
}


@pytest.mark.parametrize("indent", [None, 4])
@pytest.mark.parametrize("shape", list(SHAPES))
def test_a_stamp_lands_wherever_the_chunks_are_cut(shape, indent):
    given, expected = SHAPES[shape]
    text = json.dumps([given] * 20, indent=indent).encode()

    async def in_chunks(size):
        async def chunks():
            for start in range(0, len(text), size):
                yield text[start : start + size]

        return b"".join([chunk async for chunk in stamped_stream(chunks(), 'a "cause"')])

    for size in (1, 7, 401, 10**6):
        assert json.loads(asyncio.run(in_chunks(size))) == [expected] * 20


def test_a_stamp_lands_in_attributes_that_are_json_in_a_string():
    reply = stamped(json.dumps({"attributes": json.dumps(NESTED)}).encode(), 'a "cause"')
    assert json.loads(json.loads(reply)["attributes"]) == NESTED_STAMPED
