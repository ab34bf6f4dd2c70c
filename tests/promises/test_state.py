"""State is bounded, holds no text, and ends with what it describes."""

import gc
import json
import weakref
from types import FunctionType, ModuleType

import pytest
from opentelemetry import trace
from opentelemetry.context import Context

import freshspan
from freshspan.engine.owners.marks import MarkTable
from freshspan.sdk import scopes
from support.chat import dialogue, llm_attributes, tool
from support.stage import AGENT, Stage

MINUTE = 60
under = trace.set_span_in_context


def reachable(root, *barriers):
    """Every object that `root` keeps alive, short of code and of the barriers."""
    found, todo = dict.fromkeys(map(id, barriers)), [root]
    while todo:
        each = todo.pop()
        if id(each) not in found and not isinstance(each, type | ModuleType | FunctionType):
            found[id(each)] = each
            todo += gc.get_referents(each)
    return [each for each in found.values() if each is not None]


def test_a_ledger_is_forgotten_after_an_idle_hour():
    stage = Stage()
    stage.call(dialogue(1), session="idle")
    stage.call(dialogue(1), session="busy")
    stage.now += 59 * MINUTE
    assert stage.call(dialogue(2), session="busy") == "stale"
    stage.now += 2 * MINUTE
    stage.flush()
    assert len(stage.pipeline.engine.store) == 1
    assert [stage.call(dialogue(3), session=name) for name in ("busy", "idle")] == ["stale", "fresh"]
    stage.assert_restores()


def test_a_busy_ledger_is_closed_after_a_day():
    stage, freshness = Stage(), []
    for turn in range(1, 53):
        freshness.append(stage.call(dialogue(turn), session="s"))
        stage.now += 30 * MINUTE
    assert [call for call, each in enumerate(freshness) if each == "fresh"] == [0, 49]
    stage.assert_restores()


def test_the_least_recently_used_ledger_goes_first():
    stage = Stage(max_state_bytes=100_000)
    for number in range(100):
        stage.call(dialogue(2), session=f"passing{number}")
        assert stage.call(dialogue(2), session="busy") == ("stale" if number else "fresh")
    assert 2 < len(stage.pipeline.engine.store) < 50
    assert [stage.call(dialogue(3), session=name) for name in ("passing99", "passing0")] == ["stale", "fresh"]
    stage.assert_restores()


def test_a_ledger_larger_than_the_cap_evicts_only_itself():
    stage = Stage(max_state_bytes=50_000)
    stage.call(dialogue(1), session="small")
    assert [stage.call(dialogue(turn), session="huge") for turn in (200, 201)] == ["fresh", "fresh"]
    assert stage.call(dialogue(2), session="small") == "stale"
    stage.assert_restores()


@pytest.mark.parametrize(("turns", "sessions", "named"), [(1, 400, True), (1, 400, False), (60, 25, False)])
def test_the_cap_holds_in_the_sizes_of_the_objects_held(turns, sessions, named):
    stage = Stage(max_state_bytes=500_000)
    for number in range(sessions):
        stage.call(dialogue(turns, f"topic{number}"), session=f"s{number}" if named else None)
    assert len(stage.pipeline.engine.store) < sessions
    assert 150_000 < sum(each.__sizeof__() + 16 for each in reachable(stage.pipeline.engine.store)) < 500_000


def test_marks_are_capped_and_the_newest_kept():
    table = MarkTable(10_000)
    for time in range(1000):
        table.add(f"passing{time}", (time,))
        if time % 10 == 0:
            table.add("busy", (time,))
    assert (table.get("passing0"), table.get("passing999")) == ((), (999,))
    assert table.get("busy") == tuple(range(0, 1000, 10))


def test_no_text_is_held():
    stage = Stage(window="delta")
    with stage.tracer.start_as_current_span("agent", attributes={**AGENT, "input.value": "private task"}):
        for turn in (1, 2, 3):
            stage.call(dialogue(turn, "private"), tools=[tool("private")], session="s")
        held = [each for each in reachable(stage.pipeline, stage.sink) if isinstance(each, str | bytes)]
    assert "llm.input_messages" in held
    assert not [text for text in held if "private" in str(text)]


def test_nothing_remains_of_an_agent_without_a_session():
    stage = Stage()

    def run_agents():
        for _ in range(20):
            with stage.tracer.start_as_current_span("agent", attributes=AGENT):
                for turn in (1, 2):
                    freshspan.mark_compaction()
                    stage.call(dialogue(turn))
        stage.flush()
        gc.collect()
        return len(reachable(stage.pipeline, stage.sink))

    assert run_agents() == run_agents()
    assert (len(stage.pipeline.engine.store), stage.pipeline.engine.store.memory) == (0, 0)


def test_an_agent_that_only_carries_state_is_released_too():
    stage = Stage()
    state = {**AGENT, "gen_ai.input.messages": json.dumps(dialogue(2, padding=300))}
    agent = stage.tracer.start_span("agent", attributes=state)
    agent.end()
    stage.flush()
    assert stage.sink.delivered[0].attributes["freshspan.freshness"] == "fresh"
    assert (len(stage.pipeline.engine.store), stage.pipeline.engine.store.memory) == (0, 0)


@pytest.mark.parametrize("between", [0, 2])
def test_an_agent_is_released_with_a_call_that_ends_long_after_it(between):
    stage = Stage()
    spans = [stage.tracer.start_span("agent", attributes=AGENT)]
    for _ in range(between):
        spans.append(stage.tracer.start_span("step", under(spans[-1])))
    stage.call(dialogue(1), under(spans[-1]))
    late = stage.tracer.start_span("call", under(spans[-1]), attributes=llm_attributes(dialogue(2)))
    for span in spans:
        span.end()
    stage.flush()
    stage.now += 30 * MINUTE
    late.end()
    stage.flush()
    assert stage.sink.delivered[-1].attributes["freshspan.freshness"] == "stale"
    assert len(stage.pipeline.engine.store) == 0
    stage.assert_restores()


def test_calls_that_start_after_their_agent_ended_are_bounded_while_it_is_their_parent():
    stage = Stage()
    agent = stage.tracer.start_span("agent", attributes=AGENT)
    agent.end()
    assert [stage.call(dialogue(turn), under(agent)) for turn in (1, 2, 3)] == ["fresh", "stale", "stale"]
    del agent
    gc.collect()
    stage.flush()
    assert len(stage.pipeline.engine.store) == 0


def test_spans_that_never_end_are_not_kept_alive():
    stage = Stage()
    agent = stage.tracer.start_span("agent", attributes=AGENT)
    child = stage.tracer.start_span("step", under(agent))
    assert [stage.call(dialogue(turn), under(child)) for turn in (1, 2)] == ["fresh", "stale"]
    watched, contexts = [weakref.ref(agent), weakref.ref(child)], [agent.context, child.context]
    del agent, child
    gc.collect()
    stage.flush()
    assert [each() for each in watched] == [None, None]
    assert (list(map(scopes.find, contexts)), len(stage.pipeline.engine.store)) == ([None, None], 0)


def test_the_session_of_an_abandoned_parent_still_keeps_its_calls_apart():
    stage = Stage()
    for session in "ab":
        parent = stage.tracer.start_span("request", attributes={"session.id": session})
        call = stage.tracer.start_span("call", under(parent), attributes=llm_attributes(dialogue(2)))
        del parent
        call.end()
    stage.flush()
    assert [span.attributes["freshspan.freshness"] for span in stage.sink.delivered] == ["fresh", "fresh"]


@pytest.mark.parametrize("others", [0, 100])
def test_a_parents_session_counts_as_it_was_when_the_call_ended(others):
    stage = Stage()
    with stage.tracer.start_as_current_span("worker") as worker:
        worker.set_attributes({f"key{number}": number for number in range(others)})
        for session in "aba":
            worker.set_attribute("session.id", session)
            stage.enqueue(dialogue(2))
    stage.flush()
    freshness = [span.attributes["freshspan.freshness"] for span in stage.sink.delivered[:3]]
    assert freshness == ["fresh", "fresh", "stale"]


def test_an_endless_chain_of_spans_takes_bounded_memory_and_keeps_its_session():
    stage = Stage()
    stage.call(dialogue(1), Context(), session="s")
    span = stage.tracer.start_span("first", attributes={"session.id": "s"})
    for _ in range(3000):
        span, earlier = stage.tracer.start_span("tick", under(span)), span
        earlier.end()
    assert stage.call(dialogue(2), under(span)) == "stale"
    assert len(reachable(scopes.find(span.context))) < 3000
