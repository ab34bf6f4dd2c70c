"""Through size limits, outages, hangs and bursts, freshspan delivers what the stock processor would."""

import random
import threading

import pytest
from opentelemetry import context
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor, SpanExportResult

import freshspan
from freshspan.sdk import pipeline, sender
from support.chat import dialogue, llm_attributes, user
from support.rig import Rig, Sink, assert_same, wire_bytes
from support.stage import AGENT, Stage

MB = 1_000_000


def lone_calls(stage, count, size=100_000):
    """Calls that share nothing, so that bounding cannot shrink them."""
    for _ in range(count):
        stage.enqueue([user(random.randbytes(size // 4).hex())])
    return stage.flush()


def takes(most):
    return lambda _, spans: "ok" if wire_bytes(spans) <= most else "fail"


def assert_all_arrived(stage):
    assert len(freshspan.restore(stage.sink.delivered)) == len(stage.originals)
    stage.assert_restores()


@pytest.mark.parametrize("most", [50_000, 300_000, 2**20])
def test_a_size_limit_costs_no_call(most, caplog):
    stage = Stage(Sink(takes(most)))
    for session in range(6):
        for turn in range(60, 63):
            stage.enqueue(dialogue(turn, padding=10_000), session=f"s{session}")
        assert stage.flush() is SpanExportResult.SUCCESS
    assert_all_arrived(stage)
    assert "set max_request_bytes" in caplog.text


def test_a_span_that_no_request_can_hold_is_lost_alone():
    stage = Stage(Sink(takes(MB)))
    stage.tracer.start_span("giant", attributes={"output.value": "x" * 2 * MB}).end()
    assert lone_calls(stage, 30) is SpanExportResult.FAILURE
    assert [span.name for span in freshspan.restore(stage.sink.delivered)] == ["call"] * 30


@pytest.mark.parametrize("failing", [1, 2])
def test_one_failure_costs_one_request_and_nothing_else(failing, caplog):
    stage = Stage(Sink(lambda number, _: "fail" if number == failing else "ok"))
    for _ in range(4):
        lone_calls(stage, 30)
    assert list(map(len, stage.sink.requests)) == [30] * 5
    assert_all_arrived(stage)
    assert not caplog.text


def test_an_outage_costs_two_requests_a_batch_and_is_forgotten_at_once():
    stage = Stage(Sink(lambda *_: "fail"))
    lone_calls(stage, 100, 20_000)
    first = len(stage.sink.requests)
    for _ in range(5):
        assert lone_calls(stage, 100, 20_000) is SpanExportResult.FAILURE
    assert first <= 6 and len(stage.sink.requests) == first + 10
    stage.sink.outcome = lambda *_: "ok"
    lone_calls(stage, 100, 20_000)
    assert len(stage.sink.delivered) == len(stage.sink.requests[-1]) == 100


def test_a_backend_that_times_out_is_asked_twice_and_the_batch_is_dropped(caplog):
    def time_out(number, _):
        stage.now += 10
        return "fail" if number <= 2 else "ok"

    stage = Stage(Sink(time_out), max_request_bytes=6000)
    with stage.tracer.start_as_current_span("agent", attributes=AGENT):
        for number in range(30):
            stage.enqueue(dialogue(2, f"topic{number}", padding=100))
    assert stage.flush() is SpanExportResult.FAILURE
    assert len(stage.sink.requests) == 2
    assert "the rest of a batch was dropped" in caplog.text
    assert len(stage.pipeline.engine.store) == 0
    assert stage.call(dialogue(3, "topic0", padding=100)) == "fresh"
    stage.assert_restores()


def test_a_flush_does_not_wait_for_a_second_time_out_and_a_late_answer_still_counts():
    released, suppressed = threading.Event(), []

    def hang(number, _):
        suppressed.append(context.get_value("suppress"))
        if number == 1:
            stage.now += 1
            return "fail"
        assert released.wait(60)
        return "ok"

    stage, token = Stage(Sink(hang)), context.attach(context.set_value("suppress", True))
    assert lone_calls(stage, 60) is SpanExportResult.FAILURE
    context.detach(token)
    assert not stage.sink.delivered
    released.set()
    for thread in threading.enumerate():
        if thread.name == "freshspan-retry":
            thread.join()
    assert_all_arrived(stage)
    assert all(suppressed)


def test_a_size_limit_that_is_slow_to_show_as_with_grpc_costs_no_call():
    def refuse_slowly(_, spans):
        if wire_bytes(spans) <= 2**20:
            return "ok"
        stage.now += 100
        return "fail"

    stage = Stage(Sink(refuse_slowly))
    for _ in range(5):
        assert lone_calls(stage, 150, 20_000) is SpanExportResult.SUCCESS
    assert_all_arrived(stage)
    assert stage.now == 100


def test_a_slow_backend_gets_a_batch_in_one_request_once_it_is_known_to_be_slow():
    def answer_slowly(*_):
        stage.now += 1
        return "ok"

    stage = Stage(Sink(answer_slowly))
    for _ in range(2):
        assert lone_calls(stage, 50, 400_000) is SpanExportResult.SUCCESS
    assert list(map(len, stage.sink.requests)) == [9, 41, 50]


class Backlog:
    """A batch processor whose first request waits while `play` fills the queue."""

    def __init__(self, play, make=freshspan.FreshnessSpanProcessor, **batching):
        began, released, drained = threading.Event(), threading.Event(), threading.Event()

        def outcome(number, spans):
            began.set()
            assert released.wait(60)
            if spans[-1].name == "last":
                drained.set()
            return "ok"

        self.sink, self.stock = Sink(outcome), Sink()
        provider = TracerProvider(shutdown_on_exit=False)
        provider.add_span_processor(make(BatchSpanProcessor(self.sink, schedule_delay_millis=10, **batching)))
        provider.add_span_processor(SimpleSpanProcessor(self.stock))
        tracer = provider.get_tracer("test")
        tracer.start_span("first").end()
        assert began.wait(60)
        play(tracer)
        tracer.start_span("last").end()
        released.set()
        assert drained.wait(60)
        provider.shutdown()
        restored = freshspan.restore(self.sink.delivered)
        assert len(restored) == len(self.stock.delivered)
        assert_same(restored, self.stock.delivered)


def behind_the_exporter(processor):
    processor._batch_processor._exporter = freshspan.FreshnessSpanExporter(
        processor._batch_processor._exporter
    )
    return processor


@pytest.mark.parametrize("make", [freshspan.FreshnessSpanProcessor, behind_the_exporter])
def test_while_the_queue_backs_up_small_spans_go_as_they_came_and_large_ones_do_not(make, monkeypatch):
    monkeypatch.setattr(pipeline, "_BURST_SECONDS", 600)

    def play(tracer):
        for number in range(90):
            history = dialogue(2, padding=10_000 if number % 10 == 0 else 0)
            tracer.start_span("call", attributes=llm_attributes(history, session="s")).end()

    calls = Backlog(play, make, max_queue_size=100, max_export_batch_size=20).sink.delivered[1:-1]
    bounded = [at for at, span in enumerate(calls) if "freshspan.freshness" in span.attributes]
    assert bounded == [*range(0, 80, 10), *range(80, 90)]


def test_a_burst_that_begins_while_a_batch_is_being_bounded_hurries_the_rest_of_it():
    def burst(number, _):
        for _ in range(30 if number == 1 else 0):
            rig.tracer.start_span("burst").end()
        if len(sink.delivered) >= 19:
            exported.set()
        return "ok"

    exported, sink, rig = threading.Event(), Sink(burst), Rig()
    batching = BatchSpanProcessor(sink, max_queue_size=100, max_export_batch_size=20)
    rig.provider.add_span_processor(freshspan.FreshnessSpanProcessor(batching, max_request_bytes=4000))
    for _ in range(20):
        rig.call(dialogue(2), session="s")
    assert exported.wait(60)
    rig.provider.shutdown()
    bounded = ["freshspan.freshness" in span.attributes for span in sink.delivered[:20]]
    assert bounded[0] and not any(bounded[10:])


def test_a_flush_is_bounded_however_small_its_spans():
    rig = Rig(batched=True)
    for number in range(500):
        rig.call(dialogue(2), session=f"s{number % 5}")
    assert rig.freshness == "F" * 5 + "s" * 495


@pytest.mark.parametrize(("options", "is_larger"), [({}, True), ({"max_request_bytes": 4_000_000}, False)])
def test_the_default_size_gives_way_to_a_slow_backend_with_a_backlog(options, is_larger, monkeypatch):
    def play(tracer):
        for number in range(90):
            tracer.start_span("large", attributes={"value": str(number) * 200_000}).end()

    monkeypatch.setattr(sender, "SLOW_SECONDS", 1e-9)
    monkeypatch.setattr(sender, "_VERY_SLOW_SECONDS", 60)
    backlog = Backlog(
        play,
        lambda stock: freshspan.FreshnessSpanProcessor(stock, **options),
        max_queue_size=100,
        max_export_batch_size=20,
    )
    sizes = list(map(wire_bytes, backlog.sink.requests))
    assert (max(sizes) > 4 * MB) == is_larger
    assert max(sizes[-3:]) <= 4 * MB
