"""Bounding goes on behind other people's layers, and for every provider that shares an exporter."""

import pytest
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanContext

import freshspan
from freshspan import FreshnessSpanExporter, FreshnessSpanProcessor
from support.chat import dialogue, llm_attributes, raw_messages
from support.rig import edited
from support.stage import AGENT


@pytest.fixture(autouse=True)
def turned_off_afterwards():
    yield
    freshspan.uninstrument()


def provider_with(processor):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(processor)
    return provider


def talk(provider, *turns, **more):
    for turn in turns:
        provider.get_tracer("app").start_span("call", attributes=llm_attributes(dialogue(turn), **more)).end()


def talk_as_two_agents(provider):
    """In one trace, so that only the agents tell the second conversation from the first."""
    tracer = provider.get_tracer("app")
    with tracer.start_as_current_span("request"):
        for turns in [(1, 2, 3), (3, 4)]:
            with tracer.start_as_current_span("agent", attributes=AGENT):
                talk(provider, *turns)
    provider.force_flush()


def freshness(exporter):
    calls = [span for span in exporter.get_finished_spans() if span.name == "call"]
    assert all(raw_messages(span)[:2] == dialogue(1) for span in freshspan.restore(calls))
    return "".join(span.attributes.get("freshspan.freshness", "-")[0] for span in calls)


def forwarding(change=lambda attributes: None):
    class Forwarding(BatchSpanProcessor):
        def on_end(self, span):
            super().on_end(edited(span, change))

    return Forwarding


class Delaying(SpanProcessor):
    """Passes on copies, and only at a flush. It does not pass on starts."""

    def __init__(self, inner):
        self.inner, self.held = inner, []

    def on_end(self, span):
        self.held.append(edited(span, lambda _: None))

    def force_flush(self, timeout_millis=0):
        while self.held:
            self.inner.on_end(self.held.pop(0))
        return self.inner.force_flush()


@pytest.mark.parametrize("turn_on", [FreshnessSpanProcessor, lambda stock: freshspan.instrument() or stock])
@pytest.mark.parametrize("is_outside", [False, True])
def test_behind_a_layer_that_forwards_copies_agents_are_still_known(turn_on, is_outside):
    exporter = InMemorySpanExporter()
    processor = turn_on((BatchSpanProcessor if is_outside else forwarding())(exporter))
    talk_as_two_agents(provider_with(Delaying(processor) if is_outside else processor))
    assert freshness(exporter) == "fssfs"


def test_copies_with_contexts_of_their_own_are_bounded_by_session():
    class Rebuilding(SimpleSpanProcessor):
        def on_end(self, span):
            context = SpanContext(*span.context[:4])
            super().on_end(ReadableSpan(span.name, context, None, span.resource, dict(span.attributes)))

    exporter = InMemorySpanExporter()
    talk(provider_with(FreshnessSpanProcessor(Rebuilding(exporter))), 1, 2, session="s")
    assert freshness(exporter) == "fs"


def test_users_whom_a_layer_masks_stay_apart_and_stay_masked():
    exporter = InMemorySpanExporter()
    masking = forwarding(lambda attributes: attributes.pop("user.id", None))
    provider = provider_with(FreshnessSpanProcessor(masking(exporter), max_request_bytes=20_000))
    for name in ("ann", "bob"):
        talk(provider, 100, session="s", user_id=name)
    provider.shutdown()
    spans = exporter.get_finished_spans()
    assert [span.attributes["freshspan.freshness"] for span in spans if span.name == "call"] == ["fresh"] * 2
    assert "freshspan.history" in {span.name for span in spans}
    assert {(span.attributes["session.id"], span.attributes.get("user.id")) for span in spans} == {
        ("s", None)
    }


@pytest.mark.parametrize("shared", ["exporter", "processor"])
def test_a_second_provider_that_shares_an_exporter_is_bounded(shared):
    exporter = InMemorySpanExporter()
    if shared == "exporter":
        bounding = FreshnessSpanExporter(exporter)
        first, second = (provider_with(SimpleSpanProcessor(bounding)) for _ in range(2))
    else:
        first, second = map(provider_with, [SimpleSpanProcessor(exporter)] * 2)
    freshspan.instrument(first)
    talk(first, 1, 2, session="a")
    talk(second, 1, 2, session="b")
    assert freshness(exporter) == "fsfs"


def test_one_processor_follows_the_agents_of_two_providers():
    exporter = InMemorySpanExporter()
    for provider in map(provider_with, [FreshnessSpanProcessor(exporter)] * 2):
        talk_as_two_agents(provider)
    assert freshness(exporter) == "fssfs" * 2


def test_each_of_several_pipelines_knows_the_agents_and_the_marks():
    exporters, provider = [InMemorySpanExporter() for _ in range(3)], TracerProvider(shutdown_on_exit=False)
    for exporter in exporters:
        provider.add_span_processor(FreshnessSpanProcessor(exporter))
    talk_as_two_agents(provider)
    with provider.get_tracer("app").start_as_current_span("agent", attributes=AGENT) as agent:
        talk(provider, 1, 2)
        agent.add_event("compaction")
        talk(provider, 3)
    provider.force_flush()
    assert list(map(freshness, exporters)) == ["fssfs" + "fsf"] * 3


ROUTES = {}


@pytest.mark.parametrize("turn_on", [FreshnessSpanProcessor, lambda stock: freshspan.instrument() or stock])
def test_a_processor_that_its_provider_does_not_refer_to(turn_on, monkeypatch):
    class Router(SpanProcessor):
        def on_start(self, span, parent_context=None):
            ROUTES["only"].on_start(span, parent_context)

        def on_end(self, span):
            ROUTES["only"].on_end(span)

    exporter = InMemorySpanExporter()
    monkeypatch.setitem(ROUTES, "only", turn_on(SimpleSpanProcessor(exporter)))
    talk_as_two_agents(provider_with(Router()))
    assert freshness(exporter) == "fssfs"


@pytest.mark.parametrize("turn_on", [FreshnessSpanProcessor, lambda stock: freshspan.instrument() or stock])
def test_logfire_is_bounded_behind_its_scrubbing_and_gets_no_warning(turn_on, caplog, tmp_path):
    logfire = pytest.importorskip("logfire")
    exporter = InMemorySpanExporter()
    local = logfire.configure(
        local=True,
        send_to_logfire=False,
        metrics=False,
        data_dir=tmp_path,
        additional_span_processors=[turn_on(BatchSpanProcessor(exporter))],
    )
    talk_as_two_agents(local.config.get_tracer_provider())
    local.shutdown()
    assert freshness(exporter) == "fssfs"
    assert not [record for record in caplog.records if record.name == "freshspan"]


def test_an_exporter_that_hands_spans_to_a_bounded_pipeline_gets_no_warning(caplog):
    class HandsOn:
        def __init__(self, processor):
            self.processor, self.shutdown = processor, processor.shutdown

        def export(self, spans):
            for span in spans:
                self.processor.on_end(span)

    exporter = InMemorySpanExporter()
    freshspan.instrument()
    talk_as_two_agents(provider_with(BatchSpanProcessor(HandsOn(SimpleSpanProcessor(exporter)))))
    assert freshness(exporter) == "fssfs"
    assert not caplog.text
