"""Which calls a compaction mark reaches. The histories only grow, so that only a mark can make one fresh."""

import pytest
from openinference.instrumentation import using_session

from freshspan import mark_compaction
from support.chat import dialogue, llm_attributes
from support.rig import Rig


@pytest.fixture(params=[False, True], ids=["simple", "batched"])
def rig(request):
    rig = Rig(batched=request.param)
    yield rig
    rig.assert_restores()
    rig.provider.shutdown()


@pytest.mark.parametrize("session", [None, "s"])
@pytest.mark.parametrize(
    ("event", "expected"),
    [("compaction", "FsFs"), ("PreCompact", "FsFs"), ("POSTCOMPACT", "FsFs"), ("compact", "Fsss")],
)
def test_an_event_on_the_agent_is_a_mark(rig, event, expected, session):
    with rig.agent(session=session) as agent:
        for turn in (1, 2, 3, 4):
            if turn == 3:
                agent.add_event(event)
            rig.call(dialogue(turn))
    assert rig.freshness == expected


def test_a_mark_on_any_span_applies_to_its_owner(rig):
    rig.call(dialogue(1), session="a")
    rig.call(dialogue(1), session="b")
    with rig.span("summarise") as span:
        span.add_event("compaction")
        span.set_attribute("session.id", "a")
    rig.call(dialogue(2), session="a")
    rig.call(dialogue(2), session="b")
    assert rig.freshness == "FFFs"


def test_a_mark_inside_an_agent_reaches_calls_whose_session_it_lacks(rig):
    with rig.agent():
        rig.call(dialogue(1), session="s")
        with rig.span("summarise"):
            mark_compaction()
        rig.call(dialogue(2), session="s")
        mark_compaction()
    with rig.agent():
        rig.call(dialogue(3), session="s")
        rig.call(dialogue(4), session="s")
    assert rig.freshness == "FFFs"


def test_a_call_that_is_running_belongs_to_the_time_before(rig):
    with rig.agent():
        rig.call(dialogue(1))
        running = rig.tracer.start_span("call", attributes=llm_attributes(dialogue(2)))
        mark_compaction()
        rig.call(dialogue(3))
        running.end()
        rig.call(dialogue(4))
    assert [span.attributes.get("freshspan.call") for span in rig.spans] == [1, 1, 2, 2, None]


def test_two_marks_in_a_row_equal_one(rig):
    with rig.agent() as agent:
        rig.call(dialogue(1))
        agent.add_event("PreCompact")
        agent.add_event("PostCompact")
        rig.call(dialogue(2))
        rig.call(dialogue(3))
    assert rig.freshness == "FFs"


def test_mark_compaction_adds_the_event_to_the_current_span(rig):
    with rig.agent():
        mark_compaction()
    assert [event.name for event in rig.spans[0].events] == ["compaction"]


def test_with_no_span_current_it_marks_the_root_and_no_session(rig):
    rig.call(dialogue(1))
    rig.call(dialogue(1), session="s")
    mark_compaction()
    rig.call(dialogue(2))
    rig.call(dialogue(2), session="s")
    assert rig.freshness == "FFFs"


def mark_in_using_session(session):
    with using_session(session):
        mark_compaction()


@pytest.mark.parametrize("mark", [mark_compaction, mark_in_using_session])
def test_a_session_mark_reaches_every_owner_of_that_session(rig, mark):
    for turn in (1, 2):
        for name, session in [("planner", "a"), ("writer", "a"), ("planner", "b")]:
            with rig.agent(name, session):
                rig.call(dialogue(turn))
        mark("a")
    assert rig.freshness == "FFF" + "FFs"


def test_the_compacted_attribute_is_no_mark(rig):
    for turn in (1, 2):
        rig.emit({**llm_attributes(dialogue(turn)), "gen_ai.conversation.compacted": True})
    assert rig.freshness == "Fs"
