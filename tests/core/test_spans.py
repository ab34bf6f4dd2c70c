"""What a bounded span looks like, and what is left alone."""

import json

import pytest
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.trace import Link, SpanKind, Status, StatusCode

import freshspan
from freshspan.layout import decode
from support.chat import dialogue, llm_attributes, tool
from support.rig import Rig, Sink


def second_span(**attributes):
    rig = Rig()
    for turn in (3, 4):
        span = rig.emit(llm_attributes(dialogue(turn)) | attributes)
    rig.assert_restores()
    return span


def test_other_processors_see_the_original():
    rig = Rig()
    for turn in (1, 2, 3):
        rig.call(dialogue(turn))
    assert dict(rig.stock.delivered[-1].attributes) == llm_attributes(dialogue(3))


def test_a_bounded_span_is_the_span_of_a_shorter_history_with_a_few_notes():
    span, window = second_span(), [dialogue(4)[0], *dialogue(4)[-2:]]
    notes = {key: value for key, value in span.attributes.items() if key.startswith("freshspan.")}
    assert dict(span.attributes) == llm_attributes(window) | notes | {"metadata": '{"freshspan_omitted": 5}'}
    assert sorted(notes) == [
        f"freshspan.{key}" for key in ("call", "freshness", "layout", "ledger", "omitted")
    ]


@pytest.mark.parametrize("metadata", ['{"team": "a"}', "{}", ' {\n "é" : [1.50] }', "{ }"])
def test_the_hint_joins_metadata(metadata):
    hinted = json.loads(second_span(metadata=metadata).attributes["metadata"])
    assert hinted == {**json.loads(metadata), "freshspan_omitted": 5}


@pytest.mark.parametrize("metadata", ["plain words", "[1]", '{"cut": ', 7, '{"freshspan_omitted": 1}'])
def test_metadata_that_cannot_take_the_hint_is_left_alone(metadata):
    assert second_span(metadata=metadata).attributes["metadata"] == metadata


@pytest.mark.parametrize("kind", ["TOOL", "RETRIEVER", "EMBEDDING"])
def test_tool_retriever_and_embedding_spans_are_never_touched(kind):
    span = second_span(**{"openinference.span.kind": kind})
    assert dict(span.attributes) == llm_attributes(dialogue(4)) | {"openinference.span.kind": kind}


def test_model_calls_restore_without_the_spans_that_carry_state():
    rig = Rig()
    for turn in (2, 3, 4):
        state = {"openinference.span.kind": "CHAIN", "input.value": json.dumps({"messages": dialogue(turn)})}
        node = rig.emit(state, name="node")
        rig.call(dialogue(turn))
    assert node.attributes["freshspan.omitted"] == 5
    assert "metadata" not in node.attributes
    assert len(freshspan.restore(span for span in rig.spans if span.name == "call")) == 3


def test_a_bounded_span_is_not_bounded_again():
    rig, sink = Rig(), Sink()
    for turn in (1, 2, 3):
        rig.call(dialogue(turn))
    freshspan.FreshnessSpanExporter(sink, window="delta").export(rig.spans)
    assert sink.delivered == rig.spans


def test_everything_but_the_lists_is_carried_over():
    provider = TracerProvider(span_limits=SpanLimits(max_events=1), shutdown_on_exit=False)
    rig = Rig(provider=provider)
    with rig.span("parent") as parent:
        for turn in (2, 3):
            links = [Link(parent.get_span_context(), {"why": "test"})]
            with rig.span("call", llm_attributes(dialogue(turn)), kind=SpanKind.CLIENT, links=links) as span:
                span.add_event("one")
                span.add_event("two", {"n": 2})
                span.set_status(Status(StatusCode.ERROR, "refused"))
    original, restored = rig.stock.delivered[1], freshspan.restore(rig.spans)[1]
    assert json.loads(restored.to_json()) == json.loads(original.to_json())
    assert (restored.dropped_events, restored.instrumentation_scope) == (1, original.instrumentation_scope)


def test_nothing_in_the_notes_depends_on_content():
    """Two conversations of one shape get the same layout, so it holds no digest."""
    layouts = []
    for topic in "xy":
        rig = Rig()
        for turn in (3, 4):
            attributes = rig.call(dialogue(turn, topic), tools=[tool(topic)]).attributes
        layouts.append(decode(attributes["freshspan.layout"], attributes["freshspan.ledger"]))
    assert layouts[0] == layouts[1]


def test_a_partly_restored_span_is_not_bounded_again():
    rig, flagged = Rig(), llm_attributes(dialogue(3)) | {"freshspan.missing": 2}
    rig.emit(flagged)
    assert dict(rig.spans[0].attributes) == flagged
