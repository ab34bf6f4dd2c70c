"""Wherever freshspan's own code fails, each span goes out once, and restores.

A run is first watched, to list every place where one of our functions is called. It is then repeated for
each place, with that call raising an error.
"""

import logging
import threading

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import freshspan
from freshspan.sdk import listener, sender
from support.chat import dialogue, llm_attributes, tool
from support.rig import Rig, Sink, assert_same, wire_bytes
from support.saboteur import SECRET, SOURCE, Saboteur
from support.stage import AGENT

pytestmark = pytest.mark.swallows_a_fault

#: The guards, and the few lines that lead to them. Nothing could catch an error at their very entry.
GUARDS = {
    "sdk/processor.py": {"on_start", "on_end", "force_flush", "shutdown"},
    "sdk/exporter.py": {"export", "shutdown"},
    "sdk/switch.py": {"export", "shutdown", "on_start"},
    "sdk/pipeline.py": {"export", "flush", "shutdown", "all_pipelines"},
    "sdk/outbox.py": {"__init__"},
    "sdk/sender.py": {"_run"},
    "sdk/compaction.py": {"mark_compaction"},
    "sdk/tracker.py": {"on_start", "on_end", "mark", "__del__"},
    "sdk/scopes.py": {"_forget"},
    "sdk/limits.py": {"__setitem__", "_set_items", "_count", "append"},
    "sdk/listener.py": {
        *("on_start", "on_end", "adopt", "init", "add_event"),
        *("set_attribute", "set_attributes", "_exempt_attributes"),
    },
}


def at_each_place(run, caplog, files=""):
    """Call `run(saboteur)` with the middle call at each place failing, and count the faults.

    Only places are tried whose function or caller has a path that begins with `files`.
    """
    # The first run also fills the caches that last as long as the process.
    run(Saboteur(spared=GUARDS))
    run(watcher := Saboteur(spared=GUARDS))
    faults = 0
    for place, count in watcher.calls.items():
        function, caller, line = place
        if not any(str(SOURCE / files) in code.co_filename for code in (function, caller)):
            continue
        saboteur, logged = Saboteur((place, count // 2 + 1), GUARDS), len(caplog.records)
        try:
            run(saboteur)
        except Exception as error:
            raise AssertionError(f"{function.co_name}, called at {caller.co_filename}:{line}") from error
        faults += saboteur.has_struck
        assert not any("dropped" in record.getMessage() for record in caplog.records[logged:])
    assert SECRET not in caplog.text
    return faults


def assert_each_went_once(delivered, originals):
    ids = [span.context.span_id for span in delivered if span.name != "freshspan.history"]
    assert sorted(ids) == sorted(span.context.span_id for span in originals)
    assert_same(freshspan.restore(delivered), originals)


def converse(provider):
    """An agent with calls, a chain span that repeats them, a mark, and a call over the SDK's limits."""
    tracer, tools = provider.get_tracer("app"), [tool("search"), tool("read")]
    with tracer.start_as_current_span("agent", attributes=AGENT | {"session.id": "s"}):
        for turn in (2, 3, 4):
            attributes = llm_attributes(dialogue(turn, padding=150), tools)
            tracer.start_span("call", attributes=attributes).end()
            state = {"openinference.span.kind": "CHAIN", "output.value": attributes["input.value"]}
            tracer.start_span("step", attributes=state).end()
            if turn == 2:
                provider.force_flush()
        provider.force_flush()
        tracer.start_span("call", attributes=llm_attributes(dialogue(5, padding=150), tools)).end()
        freshspan.mark_compaction()
    provider.force_flush()


def beside_stock(processor):
    provider, stock = TracerProvider(shutdown_on_exit=False), Sink()
    provider.add_span_processor(processor)
    provider.add_span_processor(SimpleSpanProcessor(stock))
    return provider, stock


class Held(SimpleSpanProcessor):
    """Exports one batch at each flush, on the test's own thread."""

    def __init__(self, exporter):
        super().__init__(exporter)
        self.held = []

    def on_end(self, span):
        self.held.append(span)

    def force_flush(self, timeout_millis=0):
        batch, self.held = self.held, []
        return not batch or self.span_exporter.export(batch) is SpanExportResult.SUCCESS


@pytest.fixture(autouse=True)
def alone(monkeypatch):
    """Other tests leave pipelines behind, which a mark would reach, and faults that are logged only once."""
    monkeypatch.setattr("freshspan.sdk.pipeline._live", set())
    monkeypatch.setattr(listener._problems, "_seen", set())
    yield
    freshspan.uninstrument()


@pytest.mark.parametrize(
    ("window", "files", "at_least"), [("delta", "", 300), ("turn", "engine/history", 30)]
)
def test_through_the_processor(window, files, at_least, caplog):
    def run(saboteur):
        sink = Sink()
        processor = freshspan.FreshnessSpanProcessor(Held(sink), window=window, max_request_bytes=8000)
        provider, stock = beside_stock(processor)
        with saboteur.at_work():
            converse(provider)
            provider.shutdown()
        assert_each_went_once(sink.delivered, stock.delivered)

    assert at_each_place(run, caplog, files) > at_least


def test_through_instrument_and_past_the_sdks_limits(caplog):
    def run(saboteur):
        memory = InMemorySpanExporter()
        provider, stock = beside_stock(SimpleSpanProcessor(memory))
        freshspan.instrument()
        with saboteur.at_work():
            for turn in (33, 34):
                span = provider.get_tracer("app").start_span(
                    "call", attributes=llm_attributes(dialogue(turn))
                )
                span.set_attribute("late", True)
                span.add_event("gen_ai.user.message", {"content": "hello"})
                span.end()
            provider.shutdown()
        freshspan.uninstrument()
        assert_each_went_once(memory.get_finished_spans(), stock.delivered)

    assert at_each_place(run, caplog, files="sdk") > 50


def test_on_the_thread_that_takes_over_after_a_slow_failure(caplog, monkeypatch):
    monkeypatch.setattr(sender, "SLOW_SECONDS", 1e-9)
    threads = set()

    def refuse_the_first(number, spans):
        threads.add(threading.current_thread().name)
        # It stands for a size limit, so it spares what goes as it came after an earlier fault.
        is_bounded = "freshspan.pool" in spans[0].attributes
        return "fail" if number == 1 and is_bounded and wire_bytes(spans) > 32_000 else "ok"

    def run(saboteur):
        sink = Sink(refuse_the_first)
        provider, stock = beside_stock(freshspan.FreshnessSpanProcessor(Held(sink)))
        for turn in (1, 2, 3):
            attributes = llm_attributes(dialogue(turn, padding=5000), session="s")
            provider.get_tracer("app").start_span("call", attributes=attributes).end()
        with saboteur.at_work():
            provider._active_span_processor._span_processors[0]._stock.force_flush()
            for thread in threading.enumerate():
                if thread.name == "freshspan-retry":
                    thread.join()
        assert_each_went_once(sink.delivered, stock.delivered)

    assert at_each_place(run, caplog, files="sdk/sender.py") > 15
    assert "freshspan-retry" in threads


@pytest.mark.parametrize(
    "broken",
    [
        "sdk.pipeline.view",
        "sdk.pipeline.readable",
        "spans.sizes.field_size",
        "engine.Batch.next_request",
        "engine.Batch.delivered",
    ],
)
def test_a_lasting_fault_keeps_to_the_request_limit_and_the_log_is_true(broken, monkeypatch, caplog):
    sink = Sink()
    batching = BatchSpanProcessor(sink, schedule_delay_millis=600_000)
    provider, stock = beside_stock(freshspan.FreshnessSpanProcessor(batching, max_request_bytes=8000))
    with monkeypatch.context() as patch:
        patch.setattr(f"freshspan.{broken}", lambda *_: {}[SECRET])
        for turn in range(1, 7):
            attributes = llm_attributes(dialogue(turn, padding=150), session="s")
            provider.get_tracer("app").start_span("call", attributes=attributes).end()
        provider.shutdown()
    assert_each_went_once(sink.delivered, stock.delivered)
    assert max(map(wire_bytes, sink.requests)) <= 8000
    assert sink.delivered[-1] is stock.delivered[-1]
    assert [record.levelno for record in caplog.records if "as it came" in record.message] == [logging.ERROR]


def test_a_span_that_cannot_be_read_leaves_its_batch_bounded():
    rig = Rig(batched=True)
    rig.call(dialogue(1), session="s")
    with rig.span("odd") as span:
        span._links = [None]
    rig.call(dialogue(2), session="s")
    assert rig.freshness == "Fs"
    assert [span.name for span in rig.spans] == ["odd", "call", "call"]
    rig.provider.shutdown()


def test_after_a_fault_a_backend_that_is_down_is_not_tried_for_long(monkeypatch):
    rig, sink = Rig(), Sink(lambda *_: "fail")
    for _ in range(10):
        rig.emit({"text": "x" * 1000})
    monkeypatch.setattr("freshspan.engine.Engine.batch", lambda *_, **__: 1 / 0)
    exporter = freshspan.FreshnessSpanExporter(sink, max_request_bytes=2000)
    assert exporter.export(rig.stock.delivered) is SpanExportResult.FAILURE
    assert len(sink.requests) == 2
