"""Whose conversation a call belongs to. In `freshness`, F is a fresh span and s a stale one."""

import threading

import pytest
from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

import freshspan
from support.chat import dialogue, llm_attributes
from support.rig import Rig, Sink


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"openinference.span.kind": "AGENT"}, "FF"),
        ({"gen_ai.operation.name": "invoke_agent"}, "FF"),
        ({"gen_ai.operation.name": "invoke_workflow"}, "FF"),
        ({"openinference.span.kind": "CHAIN"}, "Fs"),
    ],
)
def test_only_an_agent_span_starts_fresh(attributes, expected):
    rig = Rig()
    for turn in (1, 2):
        with rig.span("parent", attributes):
            rig.call(dialogue(turn))
    assert rig.freshness == expected


def test_other_spans_inherit_their_nearest_agent():
    rig = Rig()
    with rig.agent():
        rig.call(dialogue(1))
        with rig.span("chain"), rig.span("tool", {"openinference.span.kind": "TOOL"}):
            rig.call(dialogue(2))
    assert rig.freshness == "Fs"


@pytest.mark.parametrize("session", [None, "s"])
def test_nested_agents_are_independent(session):
    rig = Rig()
    with rig.agent("outer", session):
        rig.call(dialogue(1))
        with rig.agent("inner"):
            rig.call(dialogue(2))
            freshspan.mark_compaction()
        rig.call(dialogue(3))
    assert rig.freshness == "FFs"
    rig.assert_restores()


def test_the_stack_follows_parents_and_not_threads():
    rig = Rig()

    def call_under(parent):
        context = trace.set_span_in_context(parent)
        rig.tracer.start_span("call", context, attributes=llm_attributes(dialogue(2))).end()

    with rig.agent() as agent:
        rig.call(dialogue(1))
        worker = threading.Thread(target=call_under, args=(agent,))
        worker.start()
        worker.join()
        call_under(trace.INVALID_SPAN)
    assert rig.freshness == "FsF"


def test_ancestors_are_read_when_the_call_ends():
    rig = Rig()
    for turn, session in enumerate("aab", 1):
        with rig.span("parent") as parent, rig.span("call") as call:
            call.set_attributes(llm_attributes(dialogue(turn)))
            parent.set_attributes({"openinference.span.kind": "AGENT", "session.id": session})
    assert rig.freshness == "FsF"


SESSION_KEYS = ["session.id", "gen_ai.conversation.id", "traceloop.association.properties.session_id"]


@pytest.mark.parametrize("key", SESSION_KEYS)
def test_a_session_stays_stale_across_the_agent_spans_of_its_turns(key):
    rig = Rig()
    for turn, session in enumerate("aaba", 1):
        with rig.span("request", {key: session}), rig.agent():
            rig.call(dialogue(turn))
    assert rig.freshness == "FsFs"
    rig.assert_restores()


@pytest.mark.parametrize(("first", "second"), [SESSION_KEYS[:2], SESSION_KEYS[1:]])
def test_session_keys_have_an_order(first, second):
    rig = Rig()
    for turn in (1, 2):
        rig.emit({second: f"other {turn}", **llm_attributes(dialogue(turn)), first: "same"})
    assert rig.freshness == "Fs"


@pytest.mark.parametrize("key", ["session.id", "user.id"])
def test_a_span_has_its_own_tenant_else_that_of_its_nearest_ancestor(key):
    rig = Rig()
    with rig.span("far", {key: "far"}):
        rig.call(dialogue(1))
        with rig.span("near", {key: "near"}):
            rig.call(dialogue(2))
            rig.emit({**llm_attributes(dialogue(3)), key: "far"})
    rig.emit({**llm_attributes(dialogue(4)), key: "near"})
    first, second, third, fourth = (
        span.attributes["freshspan.ledger"] for span in rig.spans if span.name == "call"
    )
    assert first == third != second == fourth


def test_agents_of_one_session_are_told_apart_by_name():
    rig = Rig()
    for turn, name in enumerate(["planner", "writer", "planner"], 1):
        with rig.agent(name, "s"):
            rig.call(dialogue(turn))
    assert rig.freshness == "FFs"


def test_users_of_one_session_stay_apart():
    rig = Rig()
    for turn, user_id in enumerate("aba", 1):
        rig.call(dialogue(turn), session="s", user_id=user_id)
    assert rig.freshness == "FFs"


def test_resources_stay_apart():
    sink = Sink()
    processor = freshspan.FreshnessSpanProcessor(SimpleSpanProcessor(sink))
    for turn, service in enumerate("aba", 1):
        provider = TracerProvider(resource=Resource({"service.name": service}), shutdown_on_exit=False)
        provider.add_span_processor(processor)
        attributes = llm_attributes(dialogue(turn), session="s")
        provider.get_tracer("test").start_span("call", attributes=attributes).end()
    assert [span.attributes["freshspan.freshness"] for span in sink.delivered] == ["fresh", "fresh", "stale"]


def test_calls_with_neither_agent_nor_session_share_the_implicit_root():
    rig = Rig()
    for turn in (1, 2, 3):
        rig.call(dialogue(turn))
    assert rig.freshness == "Fss"


@pytest.mark.parametrize("session", [None, "s"])
def test_share_within_trace_confines_an_owner_to_one_trace(session):
    rig = Rig(share_within="trace")
    for turn in (1, 3):
        with rig.span("request"):
            rig.call(dialogue(turn), session=session)
            rig.call(dialogue(turn + 1), session=session)
    assert rig.freshness == "FsFs"


def test_an_agent_without_a_session_is_released_once_exported():
    rig = Rig()
    with rig.agent():
        rig.call(dialogue(1))
        assert len(rig.pipeline.engine.store) == 1
    assert len(rig.pipeline.engine.store) == 0


def test_the_exporter_alone_knows_sessions_but_not_agents():
    sink, provider = Sink(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(freshspan.FreshnessSpanExporter(sink)))
    tracer = provider.get_tracer("test")
    for turn, session in enumerate([None, None, "s", "s"], 1):
        with tracer.start_as_current_span("agent", attributes={"openinference.span.kind": "AGENT"}):
            tracer.start_span("call", attributes=llm_attributes(dialogue(turn), session=session)).end()
    calls = [span for span in sink.delivered if span.name == "call"]
    assert [span.attributes["freshspan.call"] for span in calls] == [1, 1, 1, 2]
