"""`instrument` and `uninstrument`, in this process."""

import gc
import io
import weakref
from concurrent.futures import ThreadPoolExecutor

import phoenix.otel
import pytest
import wrapt
from opentelemetry import trace
from opentelemetry.sdk.trace import ConcurrentMultiSpanProcessor, Span, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import freshspan
from freshspan import FreshnessSpanExporter, FreshnessSpanProcessor
from freshspan.sdk.instrumentor import FreshspanInstrumentor
from freshspan.sdk.private import exporter_of
from support.chat import dialogue, llm_attributes, raw_messages
from support.receivers import http_receiver
from support.rig import Sink, assert_same

STOCK = pytest.mark.parametrize("stock", [BatchSpanProcessor, SimpleSpanProcessor])


@pytest.fixture(autouse=True)
def turned_off_afterwards():
    yield
    freshspan.uninstrument()


class Originals(SpanProcessor):
    def __init__(self):
        self.spans = []

    def on_end(self, span):
        self.spans.append(span)


class Around(SpanProcessor):
    """A processor that passes spans on to another, as filters do."""

    def __init__(self, inner):
        self.on_start, self.on_end = lambda *a, **k: inner.on_start(*a, **k), lambda span: inner.on_end(span)
        self.force_flush = inner.force_flush


class App:
    def __init__(self, make_processor=BatchSpanProcessor, provider=None):
        self.exporter, self.originals = InMemorySpanExporter(), Originals()
        self.processor = make_processor(self.exporter)
        self.provider = provider or TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(self.processor)
        self.provider.add_span_processor(self.originals)
        self.tracer = self.provider.get_tracer("app")

    def talk(self, *turns, **more):
        for turn in turns:
            self.tracer.start_span("call", attributes=llm_attributes(dialogue(turn), **more)).end()
        return self

    def talk_as_two_agents(self):
        """The same conversation twice. Only by the agents can the second be told from the first."""
        for turns in [(1, 2, 3), (3, 4)]:
            with self.tracer.start_as_current_span("agent", attributes={"openinference.span.kind": "AGENT"}):
                self.talk(*turns)
        return self

    @property
    def spans(self):
        self.provider.force_flush()
        return self.exporter.get_finished_spans()

    def outcome(self):
        """One letter a call: fresh, stale or untouched. It fails unless every span restores."""
        restored = freshspan.restore(self.spans)
        assert len(restored) == len(self.originals.spans)
        assert_same(restored, self.originals.spans)
        letters = {"fresh": "F", "stale": "s", None: "-"}
        return "".join(
            letters[s.attributes.get("freshspan.freshness")] for s in self.spans if s.name == "call"
        )


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.name == "freshspan"]


@STOCK
def test_providers_made_before_and_after_are_bounded_and_know_agents(stock, caplog):
    before = App(stock)
    freshspan.instrument()
    assert before.talk_as_two_agents().outcome() == App(stock).talk_as_two_agents().outcome() == "FssFs"
    assert not warnings(caplog)


@STOCK
def test_the_first_span_is_not_cut_by_the_default_limit(stock):
    app = App(stock)
    freshspan.instrument()
    (span,) = app.talk(100).spans
    assert span.dropped_attributes == 0
    assert dict(freshspan.restore([span])[0].attributes) == llm_attributes(dialogue(100))


def test_a_named_provider_alone_is_bounded_with_processors_added_later():
    provider = TracerProvider(shutdown_on_exit=False)
    freshspan.instrument(provider)
    assert App(provider=provider).talk(1, 2).outcome() == "Fs"
    assert App().talk(1, 2).outcome() == "--"


def test_the_stand_in_for_an_unset_global_provider_means_every_provider():
    freshspan.instrument(trace.ProxyTracerProvider())
    assert App().talk(1, 2).outcome() == "Fs"


def test_a_second_call_keeps_the_ledgers_and_the_options():
    app = App()
    freshspan.instrument(window="delta")
    app.talk(1, 2)
    freshspan.instrument()
    freshspan.instrument(app.provider)
    assert app.talk(3).outcome() == "Fss"
    assert len(raw_messages(app.spans[-1])) == 2
    assert exporter_of(app.processor).__wrapped__ is app.exporter


def test_a_second_call_with_other_options_takes_effect():
    app = App(SimpleSpanProcessor)
    freshspan.instrument()
    app.talk(1, 2)
    freshspan.instrument(turns=2)
    assert app.talk(3, 4).outcome() == "FsFs"
    assert len(raw_messages(app.spans[-1])) == 4


@pytest.mark.parametrize(
    "make_processor",
    [
        lambda exporter: FreshnessSpanProcessor(exporter, turns=2),
        lambda exporter: FreshnessSpanProcessor(SimpleSpanProcessor(exporter), turns=2),
        lambda exporter: BatchSpanProcessor(FreshnessSpanExporter(exporter, turns=2)),
    ],
)
def test_a_pipeline_that_has_freshspan_keeps_its_options_and_knows_agents(make_processor, caplog):
    app = App(make_processor)
    freshspan.instrument(window="delta")
    assert app.talk_as_two_agents().outcome() == "FssFs"
    assert len(raw_messages(app.spans[-2])) == 4
    freshspan.uninstrument()
    assert app.talk(1, 2, session="later").outcome() == "FssFsFs"
    assert not warnings(caplog)


def test_queued_and_open_spans_survive_both_calls():
    app = App().talk(1)
    open_early = app.tracer.start_span("call", attributes=llm_attributes(dialogue(2)))
    freshspan.instrument(app.provider)
    open_early.end()
    app.talk(3, 4).provider.force_flush()
    app.talk(5)
    open_late = app.tracer.start_span("call", attributes=llm_attributes(dialogue(6)))
    freshspan.uninstrument()
    open_late.end()
    assert app.talk(7).outcome()[3:] == "s---"
    freshspan.instrument()
    assert app.talk(8, 9).outcome()[7:] == "Fs"


@STOCK
def test_uninstrument_leaves_everything_as_it_was(stock):
    def wrapped_parts():
        return [
            vars(Span)["start"],
            vars(stock)["on_start"],
            vars(stock)["on_end"],
            exporter_of(app.processor),
        ]

    app = App(stock)
    before = wrapped_parts()
    freshspan.instrument()
    app.talk(1)
    freshspan.uninstrument()
    freshspan.uninstrument()
    assert all(now is then for now, then in zip(wrapped_parts(), before, strict=True))


def test_uninstrument_keeps_what_others_wrapped_since(monkeypatch):
    app, seen = App(SimpleSpanProcessor), []
    monkeypatch.setattr(SimpleSpanProcessor, "on_end", vars(SimpleSpanProcessor)["on_end"])
    freshspan.instrument()
    app.talk(1, 2)

    def theirs(wrapped, instance, args, kwargs):
        seen.append(args[0])
        return wrapped(*args, **kwargs)

    wrapt.wrap_function_wrapper(SimpleSpanProcessor, "on_end", theirs)
    app.processor.span_exporter = their_exporter = wrapt.ObjectProxy(app.processor.span_exporter)
    freshspan.uninstrument()
    assert app.talk(3, 4).outcome() == "Fs--"
    assert len(seen) == 2
    assert app.processor.span_exporter is their_exporter


@pytest.mark.parametrize("replace_first", [True, False])
@pytest.mark.parametrize("hook", ["on_start", "on_end"])
@STOCK
def test_a_hook_that_is_replaced_on_the_instance_as_traceloop_does(stock, hook, replace_first):
    app, seen = App(stock), []
    if not replace_first:
        freshspan.instrument()
    on_end = app.processor.on_end
    replacements = {
        "on_start": lambda span, parent_context: seen.append(span),
        "on_end": lambda span: (seen.append(span), on_end(span)),
    }
    setattr(app.processor, hook, replacements[hook])
    freshspan.instrument()
    assert app.talk_as_two_agents().outcome() == "FssFs"
    assert len(seen) == 7


def test_a_stock_processor_inside_another_is_bounded():
    app = App(lambda exporter: Around(BatchSpanProcessor(exporter)))
    freshspan.instrument(app.provider)
    assert app.talk_as_two_agents().outcome() == "FssFs"


def test_a_provider_that_calls_its_processors_on_other_threads():
    root = ConcurrentMultiSpanProcessor()
    app = App(provider=TracerProvider(active_span_processor=root, shutdown_on_exit=False))
    freshspan.instrument()
    assert app.talk_as_two_agents().outcome() == "FssFs"


def test_many_threads_meet_a_simple_processor_at_once():
    app = App(SimpleSpanProcessor)
    freshspan.instrument()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: app.talk(*range(1, 11), session=f"s{number}"), range(16)))
    assert sorted(app.outcome()) == sorted("Fsssssssss" * 16)


def test_marks_reach_an_instrumented_pipeline():
    app = App()
    freshspan.instrument()
    app.talk(1, 2, session="s")
    freshspan.mark_compaction("s")
    assert app.talk(3, session="s").outcome() == "FsF"


class Filtering(InMemorySpanExporter):
    def export(self, spans):
        return super().export(spans[1:])


def with_export_replaced():
    exporter = InMemorySpanExporter()
    export = exporter.export
    exporter.export = lambda spans: export(spans[1:])
    return exporter


@pytest.mark.parametrize(
    "make", [Sink, Filtering, with_export_replaced, lambda: wrapt.ObjectProxy(Filtering())]
)
def test_an_exporter_that_may_drop_spans_is_left_alone_with_one_line(make, caplog):
    exporter = make()
    app = App(lambda _: SimpleSpanProcessor(exporter))
    freshspan.instrument()
    app.talk(1, 2, 3)
    freshspan.instrument(app.provider, window="delta")
    assert app.talk(4).processor.span_exporter is exporter
    (line,) = warnings(caplog)
    assert type(exporter).__name__ in line and "FreshnessSpanExporter(" in line


def test_following_that_line_bounds_the_pipeline_and_silences_it(caplog):
    class Layer:
        def __init__(self, inner):
            self.inner, self.export, self.shutdown = inner, inner.export, inner.shutdown

    app = App(lambda exporter: BatchSpanProcessor(Layer(Layer(FreshnessSpanExporter(exporter)))))
    freshspan.instrument()
    assert app.talk(1, 2).outcome() == "Fs"
    assert not warnings(caplog)


def test_the_console_exporter_prints_bounded_spans():
    out = io.StringIO()
    freshspan.instrument()
    App(lambda _: SimpleSpanProcessor(ConsoleSpanExporter(out=out))).talk(1, 2)
    assert '"freshspan.freshness": "stale"' in out.getvalue()


@pytest.mark.parametrize("batch", [True, False])
def test_phoenix_still_describes_and_replaces_its_default_processor(batch):
    with http_receiver() as receiver:
        provider = phoenix.otel.register(
            endpoint=receiver.endpoint, batch=batch, set_global_tracer_provider=False, verbose=False
        )
        details = provider._tracing_details()
        freshspan.instrument(provider)
        assert provider._tracing_details() == details
        for turn in (1, 2):
            provider.get_tracer("app").start_span("call", attributes=llm_attributes(dialogue(turn))).end()
        assert App(provider=provider).talk(3, 4).outcome() == "Fs"
        provider.shutdown()
    assert [span.attributes["freshspan.freshness"] for span in receiver.spans] == ["fresh", "stale"]


def test_no_pipeline_is_kept_alive():
    freshspan.instrument()
    exporter = weakref.ref(App(SimpleSpanProcessor).talk(1, 2).exporter)
    gc.collect()
    assert exporter() is None


def test_bad_arguments_fail_at_once_and_turn_nothing_on():
    with pytest.raises(ValueError, match="'turn', 'delta'"):
        freshspan.instrument(window="short")
    with pytest.raises(TypeError, match="pass a TracerProvider"):
        freshspan.instrument(InMemorySpanExporter())
    assert App().talk(1, 2).outcome() == "--"


def test_the_instrumentor_takes_options_and_ignores_a_distros_other_arguments():
    app = App(SimpleSpanProcessor)
    FreshspanInstrumentor().instrument(tracer_provider=app.provider, meter_provider=None, window="delta")
    app.talk(1, 2)
    FreshspanInstrumentor().uninstrument()
    assert app.talk(3).outcome() == "Fs-"
    assert len(raw_messages(app.spans[1])) == 2
