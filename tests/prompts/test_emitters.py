"""Libraries that write spans in conventions of their own."""

import json
from pathlib import Path

import pytest

from freshspan.prompts import Media, Reasoning, Text, ToolCall, ToolResult, read_message, read_prompt
from freshspan.sources.files.reading import read_spans
from support.chat import assistant, result, system, tool, user
from support.ordering import assert_openai_accepts
from support.replay import CAPTURES as OLDER_CAPTURES
from support.restoring import id_of, in_file, model_calls, restored, run
from support.stored import bounded, span

CAPTURES = Path(__file__).with_name("captures")
PYTHON = ["langfuse-openai", "langfuse-langchain", "litellm", "mlflow-openai", "sentry"]
TYPESCRIPT = ["ts-langchain", "ts-vercel", "ts-vercel-openinference"]


def capture(name):
    return list(read_spans(CAPTURES / f"{name}.otlp.jsonl.gz"))


def prompt_of(attributes):
    return read_prompt(span(attributes, 1))


@pytest.mark.parametrize("name", PYTHON)
def test_messages_replies_tools_and_tokens(tmp_path, name):
    records = restored(in_file(tmp_path / "in", capture(name)), "messages")
    function = {"name": "lookup", "arguments": '{"query": "query 1"}'}
    asks = {"role": "assistant", "tool_calls": [{"id": "call_1_0", "type": "function", "function": function}]}
    first_turn = [system(), user("Question 1"), asks, result("call_1_0", "Result 1"), assistant("Answer 2.")]
    assert len(records) == 6
    assert records[0]["messages"][-1]["tool_calls"][0]["function"] == function
    assert records[1]["messages"] == records[5]["messages"][:5] == first_turn
    assert records[5]["tools"] == [tool("lookup")]
    metadata = records[5]["metadata"]
    assert (metadata["model"], metadata["prompt_tokens"], metadata["completion_tokens"]) == ("gpt-4o", 12, 5)
    # These two put no session on their spans.
    assert metadata.get("session_id") == (None if name in ("litellm", "mlflow-openai") else "session-1")


@pytest.mark.parametrize("name", TYPESCRIPT)
def test_typescript_stacks(tmp_path, name):
    records = restored(in_file(tmp_path / "in", capture(name)), "messages")
    instructions, question, asks, answer, reply = records[1]["messages"]
    assert len(records) == 24
    assert (instructions["role"], question["role"], reply["role"]) == ("system", "user", "assistant")
    assert asks["tool_calls"][0]["id"] == answer["tool_call_id"] != "call_1"
    assert records[0]["messages"][-1]["tool_calls"][0]["id"] == answer["tool_call_id"]
    assert answer["content"].startswith("Order 100 holds")
    assert reply["content"].startswith("The loyalty scheme")
    assert records[1]["tools"][0]["function"]["parameters"]["required"] == ["query"]
    assert (records[1]["metadata"]["session_id"], records[1]["metadata"]["completion_tokens"]) == (
        "customer-7",
        90,
    )
    assert_openai_accepts(records[-1]["messages"])


@pytest.mark.parametrize("name", PYTHON + TYPESCRIPT)
@pytest.mark.parametrize("window", ["turn", "delta"])
def test_bounded_or_not_it_is_one_conversation_with_each_turn_once(tmp_path, name, window):
    stock = capture(name)
    paths = in_file(tmp_path / "stock", stock), in_file(tmp_path / "bounded", bounded(stock, window=window))
    assert restored(paths[0], "messages") == restored(paths[1], "messages")
    (trajectory,) = restored(paths[1], "atif")
    turns = 3 if name in PYTHON else 12
    assert [step["source"] for step in trajectory["steps"]] == ["system", *["user", "agent", "agent"] * turns]
    assert sum("observation" in step for step in trajectory["steps"]) == turns
    last = max(model_calls(stock), key=lambda each: each.start_time)
    shown = run("show", id_of(last), paths[1], "--diff")
    assert shown.exit_code == 0
    assert [line.split()[-1] for line in shown.stdout.splitlines() if line.startswith("+ [")][-1] == "tool"
    assert json.loads(run("show", id_of(last), paths[1], "--json").stdout)


def test_adks_own_request_and_response():
    request = {"model": "m", "contents": [{"role": "user", "parts": [{"text": "Weather?"}]}]}
    asks = {"function_call": {"id": "c1", "name": "forecast", "args": {}}}
    response = {"content": {"role": "model", "parts": [{"text": "One moment."}, asks]}}
    prompt = prompt_of(
        {
            "gen_ai.system": "gcp.vertex.agent",
            "gcp.vertex.agent.llm_request": json.dumps(request),
            "gcp.vertex.agent.llm_response": json.dumps(response),
        }
    )
    assert prompt.reply.parts == (Text("One moment."), ToolCall("c1", "forecast", "{}"))


@pytest.mark.parametrize(
    ("attributes", "parts"),
    [
        (
            {"ai.response.text": '["a", "b"]', "ai.response.reasoning": "hm"},
            [Reasoning("hm"), Text('["a", "b"]')],
        ),
        ({"ai.response.object": '{"a": 1}'}, [Text('{"a": 1}')]),
        ({"gen_ai.response.text": "plain"}, [Text("plain")]),
        ({"gen_ai.response.text": '{"a": 1}'}, [Text('{"a": 1}')]),
        ({"gen_ai.response.text": '[["one"]]'}, [Text("one")]),
        (
            {"gen_ai.response.text": '{"role": "assistant", "content": "None", "refusal": "None"}'},
            [Text("None")],
        ),
        (
            {"gen_ai.response.tool_calls": '[{"type": "tool_use", "id": "c", "name": "f", "input": {}}]'},
            [ToolCall("c", "f", "{}")],
        ),
        ({"langfuse.observation.output": "plain"}, [Text("plain")]),
        (
            {"langfuse.observation.output": '[{"type": "function_call", "call_id": "c", "name": "f"}]'},
            [ToolCall("c", "f", "{}")],
        ),
        ({"mlflow.spanOutputs": '"two\\nlines"'}, [Text("two\nlines")]),
        (
            {
                "gen_ai.output.messages": '[{"parts": [{"type": "text", "content": "Both."}]}]',
                **{f"gen_ai.completion.{n}.function_call.name": name for n, name in enumerate("fg")},
            },
            [Text("Both."), ToolCall("", "f", "{}"), ToolCall("", "g", "{}")],
        ),
    ],
)
def test_reply_shapes(attributes, parts):
    assert list(prompt_of(attributes).reply.parts) == parts


def test_langfuse_takes_cached_tokens_out_of_the_prompts():
    usage = {"input": 20, "input_cache_read": 100, "output": 5, "output_reasoning": 2, "total": 127}
    assert prompt_of({"langfuse.observation.usage_details": json.dumps(usage)}).tokens == (120, 7, 100, None)


def test_vercels_failed_results_and_files():
    failed = {
        "type": "tool-result",
        "toolCallId": "c",
        "output": {"type": "error-json", "value": {"code": 4}},
    }
    assert read_message({"role": "tool", "content": [failed]}).parts == (
        ToolResult("c", "", (Text('{"code": 4}'),), is_error=True),
    )
    file = {"type": "file", "mediaType": "image/png", "data": "https://example.com/a.png"}
    assert read_message(user([file])).parts == (Media("image", file["data"], "image/png"),)


@pytest.mark.parametrize("stack", ["langchain", "pydantic-ai"])
def test_the_state_of_a_span_that_is_no_model_call(stack):
    spans = [
        each for each in read_spans(OLDER_CAPTURES / f"{stack}.otlp.jsonl.gz") if not model_calls([each])
    ]
    questions = {m.text for each in spans for m in read_prompt(each).messages if m.role == "user"}
    assert "Hi, what is your return policy for climbing ropes?" in questions
