"""What a stale span keeps."""

import json

import pytest

import freshspan
from support.chat import (
    assistant,
    calls,
    dialogue,
    flat,
    flat_messages,
    llm_attributes,
    raw_messages,
    result,
    system,
    tool,
    user,
)
from support.rig import Rig

PAST = dialogue(3)[:-1]
DEVELOPER = {"role": "developer", "content": "Mind the date."}


def kept(history, **options):
    """The window alone: every message of the history has been delivered before."""
    rig = Rig(**options)
    rig.call(history)
    span = rig.call(history)
    messages = raw_messages(span)
    assert [each["message.role"] for each in flat_messages(span)] == [each["role"] for each in messages]
    assert span.attributes["freshspan.omitted"] == len(history) - len(messages)
    if options.get("window") != "lossy":
        rig.assert_restores()
    return messages


def starts(messages):
    """The messages without the text of results, which in a raw request may be a note."""
    return [each | {"content": None} if each["role"] == "tool" else each for each in messages]


def steps(count, size=0):
    return [each for n in range(count) for each in (calls(f"c{n}"), result(f"c{n}", f"r{n}" + "." * size))]


@pytest.mark.parametrize(
    "turn",
    [
        pytest.param([user("q")], id="a question"),
        pytest.param([user("q"), calls("a", "b"), result("a"), result("b")], id="a step"),
        pytest.param([user("q"), user("and this")], id="two user messages in a row"),
        pytest.param([user("q"), calls("a"), result("a"), user("reminder")], id="a reminder after a result"),
    ],
)
def test_turn_keeps_the_leading_instructions_and_the_current_turn(turn):
    assert kept([*PAST, *turn]) == [system(), *turn]


def test_instructions_between_a_reply_and_a_question_do_not_hide_the_turn():
    assert kept([DEVELOPER, *PAST, DEVELOPER, user("q")]) == [DEVELOPER, system(), user("q")]


@pytest.mark.parametrize(
    "answer",
    [
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "r"}]},
        {"role": "user", "parts": [{"function_response": {"name": "f", "response": {}}}]},
    ],
    ids=["anthropic", "gemini"],
)
def test_a_user_message_that_holds_results_is_a_tool_message(answer):
    rig, turn = Rig(), [user("q"), assistant("calling"), answer]
    for _ in range(2):
        span = rig.emit(
            {"openinference.span.kind": "LLM", "input.value": json.dumps({"messages": PAST + turn})}
        )
    assert raw_messages(span) == [system(), *turn]


def test_turns_keeps_that_many():
    assert kept(dialogue(5), turns=2) == [system(), user("q4"), assistant("a4"), user("q5")]
    assert kept(dialogue(5), turns=9) == dialogue(5)


def test_a_long_turn_keeps_its_newest_steps_and_its_first_and_latest_user_messages():
    work = steps(10, 1000)
    history = [*PAST, user("task"), *work[:4], user("early"), *work[4:8], user("late"), *work[8:]]
    assert starts(kept(history, max_turn_bytes=3000)) == starts(
        [system(), user("task"), user("late"), *work[-4:]]
    )
    assert starts(kept(history, max_turn_bytes=None)) == starts([system(), *history[len(PAST) :]])


def test_a_question_larger_than_the_cap_is_not_kept_besides():
    work = steps(4, 1000)
    assert kept([system(), user("x" * 2000), *work], max_turn_bytes=1500) == [system(), *work[-2:]]


def test_the_cut_is_measured_on_the_raw_form_and_shared():
    """The raw form lacks the instructions, and is far larger."""
    rig, history = Rig(max_turn_bytes=3000), [user("task"), *steps(10, 1000)]
    small = flat([system(), user("task"), *steps(10)])
    for _ in range(2):
        span = rig.emit({"openinference.span.kind": "LLM", "input.value": json.dumps(history), **small})
    assert json.loads(span.attributes["input.value"]) == [user("task"), *history[-4:]]
    texts = [each.get("message.content") for each in flat_messages(span)]
    assert texts == ["Be brief.", "task", None, "r8", None, "r9"]


@pytest.mark.parametrize("window", ["turn", "delta"])
def test_what_was_never_delivered_is_kept_with_its_whole_step(window):
    rig = Rig(window=window)
    step = [calls("a", "b"), result("a"), result("b")]
    rig.call([system(), user("first"), *step, *dialogue(4)[1:]])
    step[2] = result("b", "edited")
    span = rig.call([system(), user("first"), *step, *dialogue(5)[1:]])
    assert [each for each in raw_messages(span) if each != system()] == [*step, assistant("a4"), user("q5")]
    rig.assert_restores()


def test_delta_keeps_the_last_message_with_its_step():
    assert kept(dialogue(4), window="delta") == [user("q4")]
    assert kept([*dialogue(4), *steps(2)], window="delta") == steps(2)[2:]


def test_lossy_keeps_all_instructions_and_everything_from_the_latest_user_message():
    history = [*PAST, DEVELOPER, user("one"), user("two"), *steps(1)]
    assert kept(history, window="lossy") == [system(), DEVELOPER, user("two"), *steps(1)]
    assert kept([system(), *steps(2)], window="lossy") == [system(), steps(2)[-1]]


def test_lossy_is_fresh_for_each_agent_span_and_after_a_mark_whatever_the_history():
    rig = Rig(window="lossy")
    for _ in range(2):
        with rig.agent(session="s"):
            rig.call(dialogue(2, "x"))
            rig.call(dialogue(2, "y"))
            freshspan.mark_compaction()
            rig.call(dialogue(3, "y"))
    assert rig.freshness == "FsF" * 2


def test_lossy_has_no_ledger_and_cannot_be_restored():
    rig = Rig(window="lossy")
    rig.call(dialogue(2))
    span = rig.call(dialogue(3))
    assert {key for key in span.attributes if "freshspan" in key} == {
        "freshspan.freshness",
        "freshspan.omitted",
    }
    with pytest.raises(freshspan.MissingSpansError, match="lossy"):
        freshspan.restore(rig.spans)


def test_full_keeps_everything():
    rig = Rig(window="full")
    rig.call(dialogue(2))
    assert dict(rig.call(dialogue(3)).attributes) == llm_attributes(dialogue(3))


RULES = "Answer in one sentence, and name the source of every figure that you give in it."
TOOLS = [tool("search"), tool("fetch")]
SHOWN = {
    "gen_ai.tool.definitions": json.dumps(TOOLS),
    "gen_ai.system_instructions": json.dumps([{"type": "text", "content": RULES}]),
    "llm.tools.0.tool.json_schema": json.dumps(TOOLS[0]),
}


def second_span_with_tools(window, then=TOOLS):
    rig = Rig(window=window)
    for turn, tools in [(1, TOOLS), (2, then)]:
        request = {"system": RULES, "messages": dialogue(turn), "tools": tools}
        span = rig.emit(
            {
                "openinference.span.kind": "LLM",
                "input.value": json.dumps(request),
                "llm.invocation_parameters": json.dumps({"model": "test", "tools": tools}),
                **SHOWN,
            }
        )
    rig.assert_restores()
    return span.attributes, json.loads(span.attributes["input.value"])


def test_turn_keeps_tools_and_instructions_only_where_viewers_read_them():
    attributes, request = second_span_with_tools("turn")
    assert dict(attributes).items() >= SHOWN.items()
    assert (request["system"], request["tools"]) == (RULES, [])
    assert json.loads(attributes["llm.invocation_parameters"]) == {"model": "test", "tools": []}


def test_delta_leaves_out_every_unchanged_tool_and_instruction():
    attributes, request = second_span_with_tools("delta", then=[*TOOLS, tool("new")])
    assert [attributes.get(key) for key in SHOWN] == ["[]", "[]", None]
    assert (request["system"], request["tools"]) == (f"[freshspan: {len(RULES)} B omitted]", [tool("new")])


def anthropic_answer(*blocks):
    return {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "r"}, *blocks]}


#: Histories in a row, of which a rule that keeps only the latest user message never exports some part.
LOST_BY_TRIMMING = {
    "a second conversation under one owner": [dialogue(2, "x"), dialogue(4, "y")],
    "the summary of an unmarked compaction": [dialogue(3), [system(), user("summary"), *dialogue(4)[-4:]]],
    "the first of two user messages": [dialogue(2), [*PAST, user("one"), user("two")]],
    "a result followed by a user message": [dialogue(2), [*dialogue(2), *steps(1), user("also")]],
    "a result that shares a message with text": [
        dialogue(2),
        [*dialogue(2), calls("a"), anthropic_answer({"type": "text", "text": "also"})],
    ],
    "parallel results with no user message": [
        [system(), *steps(1)],
        [system(), *steps(1), calls("a", "b"), result("a"), result("b")],
    ],
}


@pytest.mark.parametrize("window", ["turn", "delta"])
@pytest.mark.parametrize("shape", LOST_BY_TRIMMING)
def test_every_message_is_exported(shape, window):
    rig, histories = Rig(window=window), LOST_BY_TRIMMING[shape]
    with rig.agent():
        exported = [message for history in histories for message in raw_messages(rig.call(history))]
    assert [message for message in histories[-1] if message not in exported] == []
    rig.assert_restores()
