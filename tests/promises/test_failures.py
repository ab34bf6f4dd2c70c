"""Whatever the exporter, the queue and the sampler do, what was delivered restores exactly."""

import random
import threading
from itertools import islice

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.sampling import Decision, StaticSampler, TraceIdRatioBased

import freshspan
from support.chat import dialogue, llm_attributes, raw_messages
from support.rig import Rig, Sink, assert_same, wire_bytes
from support.stage import Stage
from support.traffic import growing

FAILURES = ["fail", "raise", "store and fail"]


@pytest.mark.parametrize("failure", FAILURES)
@pytest.mark.parametrize("failing", [1, 3])
def test_the_next_span_carries_what_a_failed_request_did(failure, failing):
    stage = Stage(
        Sink(lambda number, _: failure if number == failing else "ok"), window="delta", resend=False
    )
    assert [stage.call(dialogue(turn), session="s") for turn in range(1, 6)] == ["fresh"] + ["stale"] * 4
    stage.assert_restores()
    (failed,), (following,), (later,) = stage.sink.requests[failing - 1 : failing + 2]
    assert raw_messages(following) == raw_messages(failed) + dialogue(failing + 1)[-2:]
    assert len(raw_messages(later)) == 2


@pytest.mark.parametrize("failure", FAILURES)
def test_a_failure_in_the_middle_of_a_split_batch(failure):
    stage = Stage(
        Sink(lambda number, _: failure if number == 3 else "ok"), max_request_bytes=12_000, resend=False
    )
    for history in islice(growing(), 30):
        stage.enqueue(history, session="s")
    assert stage.flush() is SpanExportResult.FAILURE
    assert len(stage.sink.requests) > 5
    assert len(stage.sink.delivered) == 30 - len(stage.sink.requests[2])
    stage.assert_restores()


def test_bytes_grow_linearly_with_one_request_in_twenty_failing():
    chance = random.Random(1)
    flaky = Stage(Sink(lambda *_: "fail" if chance.random() < 0.05 else "ok"), resend=False)
    sound = Stage(resend=False)
    for history in islice(growing(), 120):
        flaky.call(history, session="s")
        sound.call(history, session="s")
    assert 100 < len(flaky.sink.delivered) < 117
    assert sum(map(wire_bytes, flaky.sink.requests)) < 1.1 * wire_bytes(sound.sink.delivered)
    flaky.assert_restores()


def test_an_exporter_that_returns_nothing_is_not_taken_for_a_success(caplog):
    class Silent(Sink):
        def export(self, spans):
            super().export(spans)

    rig = Rig(Silent())
    assert [rig.call(dialogue(turn), session="s").attributes["freshspan.omitted"] for turn in (1, 2)] == [
        0,
        0,
    ]
    assert "Silent.export must return SpanExportResult.SUCCESS" in caplog.text


def test_what_an_exporter_raises_is_logged_once_and_without_its_text(caplog):
    rig = Rig(Sink(lambda *_: "raise"))
    for turn in (1, 2):
        rig.call(dialogue(turn))
    assert caplog.messages == ["Sink.export raised ConnectionError (logged once)"]


def test_a_hanging_exporter_and_a_full_queue_hold_up_nobody():
    hanging, released = threading.Event(), threading.Event()

    def hang(number, _):
        if number == 2:
            hanging.set()
            released.wait(60)
        return "ok"

    sink, provider = Sink(hang), TracerProvider(shutdown_on_exit=False)
    batching = BatchSpanProcessor(sink, max_queue_size=4, max_export_batch_size=2)
    provider.add_span_processor(freshspan.FreshnessSpanProcessor(batching))
    originals = []
    for turn in range(1, 31):
        originals.append(provider.get_tracer("test").start_span("call"))
        originals[-1].set_attributes(llm_attributes(dialogue(turn), session="s"))
        originals[-1].end()
        if turn == 1:
            provider.force_flush()
        if turn == 3:
            assert hanging.wait(60)
    released.set()
    provider.shutdown()
    assert len(sink.delivered) <= 7
    assert sink.delivered[-1].attributes["freshspan.omitted"] > 50
    assert_same(freshspan.restore(sink.delivered), originals)


def test_head_sampling():
    rig = Rig(provider=TracerProvider(TraceIdRatioBased(0.5), shutdown_on_exit=False))
    for turn in range(1, 61):
        rig.call(dialogue(turn), session="s")
    assert 1 < len(rig.spans) < 60
    assert rig.freshness.count("F") == 1
    rig.assert_restores()


def test_a_span_that_is_recorded_but_not_sampled_is_never_referred_to():
    sampler = StaticSampler(Decision.RECORD_AND_SAMPLE)
    rig = Rig(provider=TracerProvider(sampler, shutdown_on_exit=False))
    for turn in range(1, 10):
        sampler._decision = Decision.RECORD_ONLY if turn % 2 else Decision.RECORD_AND_SAMPLE
        rig.call(dialogue(turn), session="s")
    assert rig.freshness == "Fsss"
    rig.assert_restores()


@pytest.mark.swallows_a_fault
def test_a_fault_in_noting_a_mark_does_not_reach_the_application(monkeypatch):
    rig = Rig()
    monkeypatch.setattr("freshspan.engine.owners.places.Places.mark_span", lambda *_: 1 / 0)
    with rig.span() as span:
        span.add_event("compaction")
        freshspan.mark_compaction()
    assert len(rig.spans[0].events) == 2
