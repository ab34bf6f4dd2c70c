import json
import random
import tempfile

import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceState

import freshspan
from freshspan.sdk import private
from freshspan.sdk.spans import view
from freshspan.sources import SourceError
from freshspan.sources.files.reading import read_spans
from freshspan.spans.sizes import span_size
from support.chat import dialogue, llm_attributes, tool, user
from support.replay import CAPTURES, replay
from support.rig import Rig
from support.stored import agent, bounded, contents, conversation, reported, span

STACKS = sorted(path.name.split(".")[0] for path in CAPTURES.glob("*.otlp.jsonl.gz"))
FOUR_TURNS = [dialogue(turns) for turns in range(1, 5)]


def freshness(spans):
    marked = (each.attributes.get("freshspan.freshness") for each in spans)
    return "".join({"fresh": "F", "stale": "s"}[each] for each in marked if each)


def assert_restores(output, spans):
    assert contents(freshspan.restore(output)) == contents(spans)


def shapes(spans):
    """What bounding did to each span, whatever its ids."""
    keys = ("freshspan.freshness", "freshspan.omitted", "freshspan.call", "input.value")
    return sorted(repr([each.name, len(each.attributes), *map(each.attributes.get, keys)]) for each in spans)


@pytest.mark.parametrize("stack", STACKS)
def test_shuffled_captures_are_bounded_as_they_are_live_and_restore_exactly(stack):
    live = Rig(resend=False)
    replay(live.tracer, stack)
    spans = list(live.stock.delivered)
    random.Random(0).shuffle(spans)
    output = bounded(spans)
    assert shapes(output) == shapes(live.spans)
    assert_restores(output, spans)


def test_a_session_and_a_mark_on_an_agent_reach_calls_that_come_before_it_in_the_file():
    first, second = agent(0, 2.9, session="s"), agent(3, 9, session="s", marks=[3.9])
    spans = conversation(FOUR_TURNS[:2], 1, parent=first, session=None)
    spans += conversation(FOUR_TURNS[2:], 3, parent=second, session=None)
    assert freshness(bounded([*spans, first, second])) == "FssF"


def test_a_mark_counts_from_its_time_though_its_span_is_no_ancestor_and_ends_last():
    assert (
        freshness(bounded([*conversation(FOUR_TURNS), span({"session.id": "s"}, 0, 9, marks=[2.9])]))
        == "FsFs"
    )


def test_agents_with_no_session_are_independent():
    agents = [agent(0, 9), agent(0, 9)]
    spans = [call for each in agents for call in conversation(FOUR_TURNS, parent=each, session=None)]
    assert freshness(bounded(spans + agents)) == "FsssFsss"


@pytest.mark.parametrize(("start", "end"), [(0, 0.1), (8, 9)])
def test_a_parent_counts_even_if_its_children_run_outside_its_time(start, end):
    agents = [agent(start, end), agent(start, end)]
    spans = [call for each in agents for call in conversation(FOUR_TURNS, parent=each, session=None)]
    assert freshness(bounded(agents + spans)) == "FsssFsss"


def test_of_two_parents_with_one_id_each_call_gets_its_own():
    agents = [agent(0, 9, session="a", span_id=7), agent(10, 19, session="b", span_id=7)]
    spans = conversation(FOUR_TURNS[:2], 1, parent=agents[0], session=None)
    spans += conversation(FOUR_TURNS[2:], 11, parent=agents[1], session=None)
    assert freshness(bounded(agents + spans)) == "FsFs"


def test_ledgers_expire_by_the_time_of_the_spans():
    spans = conversation(FOUR_TURNS[:2]) + conversation(FOUR_TURNS[2:], start=2 * 60 * 60)
    assert freshness(bounded(spans)) == "FsFs"


def test_a_duplicate_comes_out_as_the_same_span_so_a_backend_may_keep_either():
    spans = conversation(FOUR_TURNS)
    output = bounded(spans + spans)
    assert contents(output[:4]) == contents(output[4:])
    assert_restores(output, spans + spans)


def test_bounded_spans_pass_through_and_new_ones_do_not_depend_on_them():
    spans = conversation(FOUR_TURNS)
    earlier = bounded(spans[:2])
    output = bounded(earlier + spans[2:], window="delta")
    assert contents(output[:2]) == contents(earlier)
    assert_restores(output[2:], spans[2:])


def test_spans_that_are_their_own_ancestors_still_come_out():
    first = span({}, 0, 9, parent=span({}, 0, span_id=2**40), span_id=2**41)
    second = span(llm_attributes(dialogue(1)), 0, 9, parent=first, span_id=2**40)
    spans = [first, second, *conversation(FOUR_TURNS, parent=second)]
    assert freshness(bounded(spans)) == "FFsss"
    assert_restores(bounded(spans), spans)


def test_a_chain_of_parents_may_be_deeper_than_the_stack():
    chain = [span({"session.id": "s"}, 0, 9)]
    for _ in range(1500):
        chain.append(span({}, 0, 9, parent=chain[-1]))
    assert freshness(bounded(conversation(FOUR_TURNS, parent=chain[-1], session=None) + chain)) == "Fsss"


def test_a_call_too_large_for_a_request_sends_its_history_ahead():
    spans = conversation([[user(f"{number}" * 900) for number in range(9)]])
    output = bounded(spans, max_request_bytes=6000)
    assert {each.name for each in output[:-1]} == {"freshspan.history"}
    assert_restores(output, spans)


def test_a_full_disk_is_a_plain_error(monkeypatch):
    class Full(tempfile.SpooledTemporaryFile):
        def write(self, data):
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: Full())
    with pytest.raises(SourceError, match=r"No space left on device.*TMPDIR"):
        bounded(conversation(FOUR_TURNS))


def test_sizes_equal_the_encoders():
    context = SpanContext(1, 2, True, trace_state=TraceState([("vendor", "value")]))
    values = {
        "text": "é" * 70,
        "none": "",
        "low": -1,
        "zero": 0,
        "yes": True,
        "real": 0.5,
        "list": ("a", "b"),
    }
    odd = ReadableSpan(
        "odd",
        context,
        context,
        attributes=private.with_dropped_attributes(values | {"bytes": b"\0" * 20_000}, 300),
        events=private.with_dropped_items([Event("event", values, 5)], 2),
        links=[Link(context, values)],
        kind=SpanKind.CLIENT,
        status=Status(StatusCode.ERROR, "failed"),
        start_time=1,
        end_time=2,
    )
    for each in [odd, *read_spans(CAPTURES / "pydantic-ai.otlp.jsonl.gz")]:
        (scope,) = encode_spans([each]).resource_spans[0].scope_spans
        assert span_size(view(each)) == type(scope)(spans=scope.spans).ByteSize()


def test_a_report_restores_spans_that_are_no_model_calls_through_their_holders():
    tools = [tool(f"tool_{number}" * 20) for number in range(8)]
    spans = []
    for n in range(5):
        spans.append(span(llm_attributes(dialogue(1, f"s{n}"), tools, f"s{n}"), 10 * n + 1, trace_id=n + 1))
        state = {"openinference.span.kind": "CHAIN", "session.id": f"s{n}", "input.value": json.dumps(tools)}
        spans.append(span(state, 10 * n + 2, trace_id=n + 1))
    shared = bounded(spans, window="delta", share_within="service")
    found = reported(shared).bounded
    assert found.restorable == found.spans == 10
    assert reported(shared[6:]).bounded.restorable == 0
