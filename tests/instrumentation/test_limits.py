"""Messages and tool definitions are exempt from the SDK's default count limits, and nothing else is."""

import copy
import pickle

import pytest
from opentelemetry.sdk.trace import SpanLimits, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import Link

import freshspan
from freshspan.sdk import limits
from support.chat import dialogue, flat, tool
from support.rig import Rig, Sink

MESSAGES = {
    **flat(dialogue(60)),
    **flat(dialogue(60), "llm.output_messages"),
    **{f"llm.tools.{n}.tool.json_schema": str(tool(f"t{n}")) for n in range(150)},
    **{f"gen_ai.{part}.{n}.content": "text" for part in ("prompt", "completion") for n in range(150)},
}
OTHERS = {f"embedding.embeddings.{n}.embedding.text": n for n in range(300)}
#: The two kinds in turn.
MIXED = (
    dict(pair for pairs in zip(MESSAGES.items(), OTHERS.items(), strict=False) for pair in pairs) | MESSAGES
)


def at_the_start(tracer, attributes):
    tracer.start_span("span", attributes=attributes).end()


def at_once(tracer, attributes):
    with tracer.start_as_current_span("span") as span:
        span.set_attributes(attributes)


def one_by_one_and_again(tracer, attributes):
    with tracer.start_as_current_span("span") as span:
        for key, value in [*attributes.items(), *list(attributes.items())[::7]]:
            span.set_attribute(key, value)


WAYS = pytest.mark.parametrize("write", [at_the_start, at_once, one_by_one_and_again])


def without_freshspan(play, **arguments):
    provider, sink = TracerProvider(shutdown_on_exit=False, **arguments), Sink()
    provider.add_span_processor(SimpleSpanProcessor(sink))
    play(provider.get_tracer("test"))
    return sink.delivered[-1]


@pytest.mark.parametrize("write", [at_the_start, at_once, one_by_one_and_again])
def test_messages_are_all_kept_and_the_rest_is_cut_as_the_sdk_cuts_it(write):
    rig = Rig()
    write(rig.tracer, MIXED)
    (beside,) = rig.stock.delivered
    kept = {key: value for key, value in beside.attributes.items() if key not in MESSAGES}
    assert beside.attributes.items() >= MESSAGES.items()
    assert len(kept) == 128
    if write is not one_by_one_and_again:
        stock = without_freshspan(lambda tracer: write(tracer, OTHERS))
        assert (kept, beside.dropped_attributes) == (dict(stock.attributes), stock.dropped_attributes)
    rig.assert_restores()


@WAYS
def test_a_span_without_messages_is_as_in_stock(write):
    rig, stock = Rig(), without_freshspan(lambda tracer: write(tracer, OTHERS))
    write(rig.tracer, OTHERS)
    assert list(rig.spans[0].attributes.items()) == list(stock.attributes.items())
    assert rig.spans[0].dropped_attributes == stock.dropped_attributes


@WAYS
def test_the_exemption_has_a_limit_of_its_own(write, monkeypatch):
    monkeypatch.setattr(limits, "MAX_MESSAGE_ATTRIBUTES", 500)
    rig = Rig()
    write(rig.tracer, MESSAGES | {"llm.token_count.total": 42})
    (span,) = rig.stock.delivered
    assert (len(span.attributes), span.attributes["llm.token_count.total"]) == (501, 42)
    assert span.dropped_attributes >= len(MESSAGES) - 500


def test_message_events_and_others_each_push_out_only_their_own_kind(monkeypatch):
    monkeypatch.setattr(limits, "MAX_MESSAGE_EVENTS", 200)
    rig = Rig()
    names = ["row"] * 10 + ["gen_ai.user.message", "row", "gen_ai.choice"] * 150
    rig.emit({}, [(name, {"at": at}) for at, name in enumerate(names)])
    rows = [at for at, name in enumerate(names) if name == "row"]
    messages = [at for at, name in enumerate(names) if name != "row"]
    (span,) = rig.stock.delivered
    assert [event.attributes["at"] for event in span.events] == sorted(rows[-128:] + messages[-200:])
    assert span.dropped_events == len(names) - 328


def test_other_events_their_attributes_and_links_keep_their_limits():
    rig = Rig()
    links = [Link(rig.tracer.start_span("other").get_span_context())] * 200
    with rig.span(links=links) as span:
        for _ in range(200):
            span.add_event("row", OTHERS)
    (span,) = rig.spans
    assert (len(span.events), len(span.events[0].attributes), len(span.links)) == (128, 128, 128)


def count(rig):
    at_the_start(rig.tracer, MESSAGES)
    rig.emit(MESSAGES, [("gen_ai.user.message",)] * 200)
    early, late = rig.stock.delivered
    return len(early.attributes), len(late.attributes), len(late.events)


def provider_with(**chosen):
    return TracerProvider(span_limits=SpanLimits(**chosen), shutdown_on_exit=False)


def test_limits_are_kept_on_request_and_where_the_user_chose_them(monkeypatch):
    assert count(Rig(lift_limits=False)) == (128, 128, 128)
    assert count(Rig(provider=provider_with(max_span_attributes=50))) == (50, 50, 200)
    monkeypatch.setenv("OTEL_SPAN_EVENT_COUNT_LIMIT", "128")
    assert count(Rig()) == (len(MESSAGES), len(MESSAGES), 128)
    monkeypatch.setenv("OTEL_ATTRIBUTE_COUNT_LIMIT", "128")
    assert count(Rig()) == (128, 128, 128)


def test_the_limit_of_openinferences_provider_counts_as_a_default():
    rig, messages = Rig(provider=provider_with(max_span_attributes=10_000)), flat(dialogue(2600))
    at_the_start(rig.tracer, messages | OTHERS)
    assert len(rig.stock.delivered[0].attributes) == len(messages) + 300 > 10_300


def test_another_provider_keeps_its_limits_even_if_it_shares_the_object():
    shared = SpanLimits()
    at_the_start(Rig(provider=TracerProvider(span_limits=shared, shutdown_on_exit=False)).tracer, MESSAGES)
    other = without_freshspan(lambda tracer: at_the_start(tracer, MESSAGES), span_limits=shared)
    assert len(other.attributes) == 128


@pytest.mark.parametrize("way", ["processor", "behind a filter", "instrument"])
def test_a_redactor_that_comes_first_sees_all_of_a_providers_first_span(way):
    class Redactor(SpanProcessor):
        def on_start(self, span, parent_context=None):
            span.set_attributes({key: "***" for key in span.attributes if key.endswith("content")})

    class Filter(SpanProcessor):
        def __init__(self, inner):
            self.on_start, self.on_end = inner.on_start, inner.on_end

    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    processor = SimpleSpanProcessor(exporter)
    if way == "instrument":
        freshspan.instrument(provider)
    else:
        processor = freshspan.FreshnessSpanProcessor(processor)
    provider.add_span_processor(Redactor())
    provider.add_span_processor(Filter(processor) if way == "behind a filter" else processor)
    at_the_start(provider.get_tracer("test"), flat(dialogue(100)))
    freshspan.uninstrument()
    (span,) = freshspan.restore(exporter.get_finished_spans())
    assert [value for key, value in span.attributes.items() if key.endswith("content")] == ["***"] * 200


def test_the_context_of_a_queued_span_can_still_be_pickled_and_copied():
    rig = Rig(batched=True)
    rig.call(dialogue(1))
    context = rig.stock.delivered[0].context
    assert pickle.loads(pickle.dumps(context)) == copy.deepcopy(context) == context
    rig.assert_restores()
