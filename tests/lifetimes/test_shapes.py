"""Responses items are understood, and other shapes are refused by name."""

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, message_to_dict
from openai.types.responses import ResponseFunctionToolCall, ResponseReasoningItem

from freshspan.lifetimes import annotate, assemble, prune
from support.chat import calls, user

NOTE = user("Update the todo list.")
STEP, TURN = annotate(NOTE, expires="step"), annotate(NOTE, expires="turn")
REASONING = {"type": "reasoning", "id": "rs_1", "summary": []}
ANSWER = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}


def call(call_id, kind="function_call"):
    return {"type": kind, "call_id": call_id, "name": "lookup", "arguments": "{}"}


def output(call_id, kind="function_call"):
    return {"type": f"{kind}_output", "call_id": call_id, "output": "found"}


@pytest.mark.parametrize("kind", ["function_call", "custom_tool_call", "computer_call", "shell_call"])
def test_a_call_ends_a_step_but_its_output_ends_no_turn(kind):
    step = [REASONING, call("a", kind), output("a", kind)]
    assert assemble([user("q"), STEP, TURN, *step]) == [user("q"), NOTE, *step]
    assert assemble([user("q"), TURN, *step, ANSWER, user("q2")]) == [user("q"), *step, ANSWER, user("q2")]


def test_a_reminder_moves_behind_the_outputs_of_parallel_calls():
    reply = [REASONING, call("a"), call("b")]
    history = [user("q"), *reply, TURN, output("b"), output("a")]
    assert assemble(history) == [user("q"), *reply, output("b"), output("a"), NOTE]


def test_an_unanswered_call_takes_along_reasoning_that_led_to_nothing_else():
    assert assemble([user("q1"), REASONING, call("a"), user("q2")]) == [user("q1"), user("q2")]
    assert assemble([user("q"), REASONING, ANSWER, call("a")]) == [user("q"), REASONING, ANSWER]


def test_a_call_that_outlives_its_reasoning_no_longer_names_it():
    history = [user("q"), REASONING, call("a"), call("b") | {"id": "fc_2"}, output("b")]
    assert assemble(history) == [user("q"), call("b"), output("b")]


def test_a_superseded_output_takes_its_call_along():
    old, new = (annotate(output(name), keep_last=["page"]) for name in "ab")
    assert assemble([user("q"), REASONING, call("a"), old, call("b"), new]) == [
        user("q"),
        call("b"),
        output("b"),
    ]


def test_an_output_with_no_call_stays_only_where_openai_may_hold_the_call():
    assert assemble([TURN, output("a"), output("b")]) == [NOTE, output("a"), output("b")]
    referred = [user("q"), {"type": "item_reference", "id": "fc_1"}, output("a")]
    assert assemble(referred) == referred
    assert assemble([user("q"), output("a")]) == [user("q")]


def test_items_that_the_provider_answers_are_left_alone():
    items = [
        REASONING,
        {"type": "web_search_call", "id": "ws_1"},
        {"type": "tool_search_call", "call_id": "t", "execution": "server"},
        {"type": "mcp_approval_request", "id": "m"},
        {"type": "mcp_approval_response", "approval_request_id": "m", "approve": True},
        {"type": "compaction", "encrypted_content": "c2ln"},
    ]
    assert assemble([user("q"), STEP, *items]) == [user("q"), *items]


def test_a_local_shell_output_names_its_call_by_id():
    history = [user("q"), call("a", "local_shell_call"), {"type": "local_shell_call_output", "id": "a"}]
    assert assemble(history) == history


def test_the_clients_own_items_pass_through_and_can_be_annotated():
    reasoning, made = ResponseReasoningItem(**REASONING), ResponseFunctionToolCall(**call("a"))
    request = assemble([user("q"), STEP, reasoning, annotate(made, tags=["x"]), output("a")])
    assert request[1] is reasoning
    assert request[2:] == [call("a"), output("a")]


@pytest.mark.parametrize("function", [assemble, prune])
@pytest.mark.parametrize(
    ("message", "name"),
    [
        ({"role": "user", "parts": [{"function_response": {"name": "f"}}]}, "Gemini"),
        (HumanMessage("q"), "LangChain"),
        (ToolMessage("found", tool_call_id="a"), "LangChain"),
        (message_to_dict(AIMessage("a")), "LangChain"),
        ({"role": "user", "content": [{"toolResult": {"toolUseId": "a"}}]}, "Bedrock"),
        ({"role": "tool", "content": [{"type": "tool-result", "toolCallId": "a"}]}, "Vercel"),
        ({"role": "ai", "content": "a"}, "The role 'ai'"),
        (("human", "q"), "A tuple"),
        ([REASONING], "A list"),
    ],
)
def test_another_shape_is_refused_by_name(function, message, name):
    with pytest.raises(TypeError, match=f"{name}.* is not supported"):
        function([user("q"), message])


def test_a_tool_message_that_names_its_call_in_another_way_is_refused():
    with pytest.raises(TypeError, match="no `tool_call_id`"):
        assemble([user("q"), calls("a"), {"role": "tool", "toolCallId": "a", "content": "found"}])


def test_ollamas_calls_without_ids_pair_in_order():
    reply = {"role": "assistant", "tool_calls": [{"function": {"name": "lookup", "arguments": {}}}]}
    history = [user("q"), reply, {"role": "tool", "tool_name": "lookup", "content": "found"}]
    assert assemble(history) == history
