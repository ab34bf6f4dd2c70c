import json

import pytest
from openai.types.chat import ChatCompletionMessageParam
from pydantic import TypeAdapter

from support.chat import assistant, calls, dialogue, llm_attributes, result, system, tool, user
from support.ordering import assert_openai_accepts
from support.restoring import AGENTS, STACKS, captured, exchange, id_of, in_file, restored, run
from support.rig import Rig

MESSAGE = TypeAdapter(ChatCompletionMessageParam)


@pytest.fixture
def lines(tmp_path):
    return lambda spans, *more, **options: restored(
        in_file(tmp_path / "in", spans), "messages", *more, **options
    )


def request(**members):
    rig = Rig()
    rig.emit({"openinference.span.kind": "LLM", "input.value": json.dumps(members)})
    return rig.spans


@pytest.mark.parametrize("stack", STACKS)
def test_every_stack_gives_prompts_that_openai_takes(lines, stack):
    bounded, stock = captured(stack)
    records = lines(bounded, "--reply-apart")
    assert records == lines(stock, "--reply-apart")
    assert len(records) >= 14
    for record in records:
        assert_openai_accepts(record["messages"])
        for message in record["messages"]:
            MESSAGE.validate_python(message)
            assert set(message) <= {"role", "name", "content", "tool_calls", "tool_call_id"}
        assert {each["function"]["parameters"]["type"] for each in record.get("tools", ())} <= {"object"}
    assert [message["role"] for message in records[3]["messages"]] == [
        *("system", "user", "assistant", "tool", "assistant", "user", "assistant", "tool", "tool")
    ]
    assert records[3]["reply"]["content"].startswith("Here is what I found (turn 2)")
    assert records[3]["metadata"]["session_id"] == "sess-7f3a"


@pytest.mark.parametrize("stack", AGENTS)
def test_agent_frameworks_give_the_same_lines(lines, stack):
    records = lines(captured(stack)[0])
    assert len(records) == 24
    instructions, question, asks, answer, reply = records[1]["messages"]
    assert instructions["content"].startswith("You answer questions")
    assert question["content"].startswith("Question 1")
    assert asks == {
        "role": "assistant",
        "tool_calls": [
            {
                "id": "call_1_0",
                "type": "function",
                "function": {"name": "lookup", "arguments": '{"query": "order 1"}'},
            }
        ],
    }
    assert answer["tool_call_id"] == "call_1_0" and "Result for order 1" in answer["content"]
    assert reply["content"].startswith("Answer 2")


def test_a_request_and_a_response_that_are_reprs(lines):
    instructions, *messages = lines(captured("dspy")[0])[1]["messages"]
    assert instructions["content"].startswith("Your input fields")
    assert [each["content"][:19] for each in messages] == [
        *("<question>\nQuestion", "<answer>\nAnswer 1: ", "<question>\nQuestion", "<answer>\nAnswer 2: ")
    ]


def test_results_of_calls_written_as_text_are_the_users(lines):
    messages = lines(captured("smolagents")[0])[1]["messages"]
    assert [each["role"] for each in messages] == ["system", "user", "assistant", "user", "assistant"]


def test_chat_messages_come_back_as_they_were_with_the_reply_last(lines):
    rig = Rig()
    image = {"type": "image_url", "image_url": {"url": "https://example.com/a.png", "detail": "low"}}
    history = [system(), {**user([{"type": "text", "text": "see\u2028"}, image]), "name": "zoe"}]
    history = [*exchange(rig, history, calls("a", "b"), tools=[tool("f")]), result("a"), result("b")]
    history = exchange(rig, history, assistant("done"), tools=[tool("f")])
    record = lines(rig.spans + rig.spans)[-1]
    assert (record["messages"], record["tools"]) == (history, [tool("f")])
    assert (record["metadata"]["prompt_messages"], record["metadata"]["span_id"]) == (5, id_of(rig.spans[1]))
    assert len(lines(rig.spans + rig.spans)) == 2


def test_what_the_chat_shape_cannot_hold_is_moved_or_counted(lines):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
    asks = [
        {"type": "thinking", "thinking": "hm"},
        {"type": "tool_use", "id": "a", "name": "look", "input": {}},
    ]
    answers = [
        {"type": "tool_result", "tool_use_id": "a", "content": [image]},
        {"type": "text", "text": "and?"},
    ]
    tools = [{"type": "web_search_20250305", "name": "web_search"}]
    (record,) = lines(request(messages=[user("q"), assistant(asks), user(answers)], tools=tools))
    assert record["messages"][2:] == [
        {"role": "tool", "tool_call_id": "a", "content": ""},
        user([{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]),
        user("and?"),
    ]
    assert record["metadata"]["left_out"] == {"reasoning": 1, "tool web_search": 1}


def test_incomplete_lines_are_flagged_and_gain_no_message(lines):
    rig = Rig()
    for turn in (1, 2, 3):
        rig.call(dialogue(turn))
    whole, cut = lines(rig.spans[::2], "--reply-apart", exit_code=1)
    assert "incomplete" not in whole and "on no span given" in cut["incomplete"]
    assert cut["messages"] == [*dialogue(1), assistant("[freshspan: 2 messages missing]\na2"), user("q3")]
    assert cut["metadata"]["missing"] == 2


def test_a_history_that_the_provider_holds_is_incomplete_without_its_start(lines):
    records = lines(captured("openai-responses-previous-id")[0][1:], exit_code=1)
    assert all(record["incomplete"] for record in records)


def test_a_call_that_two_instrumentors_record_is_one_line(lines):
    rig = Rig()
    with rig.span("framework", llm_attributes(dialogue(1))):
        rig.call(dialogue(1))
    assert len(lines(rig.spans)) == 1


def test_no_model_call_is_an_error_and_no_file(tmp_path):
    rig = Rig()
    rig.emit({})
    result = run(
        "restore", in_file(tmp_path / "in", rig.spans), "--format", "messages", "-o", tmp_path / "out"
    )
    assert result.exit_code == 1 and "found no model call" in result.stderr
    assert not (tmp_path / "out").exists()


def test_a_selected_call_gets_the_history_that_the_provider_holds(lines):
    spans = captured("openai-responses-previous-id")[0]
    last = lines(spans)[-1]
    assert lines(spans, "--span", last["metadata"]["span_id"]) == [last]


def test_a_prompt_that_cannot_be_read_is_flagged_and_not_passed_over(lines):
    rig = Rig()
    rig.call(dialogue(1))
    rig.call([user("half an emoji: \ud83d")])
    whole, unreadable = lines(rig.spans, exit_code=1)
    assert "incomplete" not in whole
    assert "cannot be read" in unreadable["incomplete"]
