"""What a bounded span looks like, and what is left alone."""

import json
import pickle

import pytest
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.trace import Link, SpanKind, Status, StatusCode

import freshspan
from freshspan.conventions.kinds import Kind, kind_of
from freshspan.layout import decode
from support.chat import dialogue, flat_messages, llm_attributes, tool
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
    hints = {
        "metadata": '{"freshspan_omitted": 5}',
        "llm.input_messages.1.message.name": "5_earlier_messages_omitted",
    }
    assert dict(span.attributes) == llm_attributes(window) | notes | hints
    assert sorted(notes) == [
        f"freshspan.{key}" for key in ("call", "freshness", "layout", "ledger", "omitted", "pool")
    ]


@pytest.mark.parametrize("metadata", ['{"team": "a"}', "{}", ' {\n "é" : [1.50] }', "{ }"])
def test_the_hint_joins_metadata(metadata):
    hinted = json.loads(second_span(metadata=metadata).attributes["metadata"])
    assert hinted == {**json.loads(metadata), "freshspan_omitted": 5}


@pytest.mark.parametrize("metadata", ["plain words", "[1]", '{"cut": ', 7, '{"freshspan_omitted": 1}'])
def test_metadata_that_cannot_take_the_hint_is_left_alone(metadata):
    assert second_span(metadata=metadata).attributes["metadata"] == metadata


@pytest.mark.parametrize("kind", ["TOOL", "RETRIEVER", "EMBEDDING"])
def test_tool_retriever_and_embedding_spans_keep_their_content(kind):
    span = second_span(**{"openinference.span.kind": kind})
    assert (
        dict(span.attributes).items()
        >= (llm_attributes(dialogue(4)) | {"openinference.span.kind": kind}).items()
    )
    assert "freshspan.ledger" not in span.attributes


def test_the_count_passes_over_a_message_that_has_a_name():
    rig, named = Rig(), {"llm.input_messages.6.message.name": "clerk"}
    rig.call(dialogue(3))
    span = rig.emit(llm_attributes(dialogue(4)) | named)
    assert [each.get("message.name") for each in flat_messages(span)] == [
        None,
        "clerk",
        "5_earlier_messages_omitted",
    ]
    rig.assert_restores()


@pytest.mark.parametrize(
    "metadata",
    [
        *('{"freshspan_omitted": 0}', '{"freshspan_omitted": 1.5}', '{"freshspan_omitted": "3"}'),
        *('{"a": 1, "freshspan_omitted": 3}', '{"a": {"freshspan_omitted": 3}}'),
    ],
)
def test_a_stock_span_with_metadata_of_its_own_is_not_taken_for_ours(metadata):
    rig = Rig(window="full")
    rig.emit(llm_attributes(dialogue(3)) | {"metadata": metadata})
    rig.emit({"openinference.span.kind": "LLM", "metadata": '{"freshspan_omitted": 3}'})
    rig.assert_restores()


def test_the_error_can_be_pickled():
    rig = Rig()
    for turn in (3, 4):
        rig.call(dialogue(turn))
    with pytest.raises(freshspan.MissingSpansError) as raised:
        freshspan.restore(rig.spans[1:])
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (str(copy), copy.span_ids, copy.missing_calls) == (
        str(raised.value),
        raised.value.span_ids,
        raised.value.missing_calls,
    )


@pytest.mark.parametrize(("operation", "is_call"), [("acompletion", True), ("execute_tool", False)])
def test_a_span_with_messages_and_an_unknown_operation_is_a_model_call(operation, is_call):
    assert (
        kind_of({"gen_ai.operation.name": operation, "gen_ai.input.messages": "[]"}) is Kind.CALL
    ) == is_call


def test_model_calls_restore_without_the_spans_that_carry_state():
    rig = Rig()
    for turn in (2, 3, 4):
        state = {
            "openinference.span.kind": "CHAIN",
            "input.value": json.dumps({"messages": dialogue(turn, padding=200)}),
        }
        with rig.agent(session="s"):
            node = rig.emit(state, name="node")
            rig.call(dialogue(turn, padding=200))
    assert len(json.loads(node.attributes["input.value"])["messages"]) == 2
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
