import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.trace import SpanContext

from freshspan.prompts import Media, Other, Reasoning, Text, ToolCall, ToolResult, read_message, read_prompt
from freshspan.prompts.catalog import Catalog
from freshspan.prompts.chat import chat_record
from freshspan.prompts.joining.dialogue import dialogue
from freshspan.prompts.writing.atif import atif_document
from freshspan.prompts.writing.display import header, whole_prompt
from freshspan.prompts.writing.folding import fold
from freshspan.prompts.writing.request import request_json
from support.chat import assistant, flat, system, user
from support.restoring import STACKS, captured, model_calls


def span(attributes, events=()):
    attributes = {"openinference.span.kind": "LLM", **attributes}
    return ReadableSpan("call", SpanContext(1, 1, False), attributes=attributes, events=events)


def said(messages):
    return [(message.role, *message.parts) for message in messages]


@pytest.mark.parametrize("stack", [each for each in STACKS if "previous-id" not in each])
def test_every_stack_reads_as_the_same_conversation(stack):
    prompts = [p for p in map(read_prompt, model_calls(captured(stack)[1])) if p.messages]
    messages = dialogue(prompts[3])
    assert [message.role for message in messages] == [
        *("system", "user", "assistant", "tool", "assistant", "user", "assistant", "tool", "tool")
    ]
    assert messages[0].text.startswith("You are Marlowe")
    assert messages[1].text == "Hi, what is your return policy for climbing ropes?"
    assert messages[6].text == "Let me check that — one moment."
    assert [(call.name, json.loads(call.arguments)) for call in messages[6].tool_calls] == [
        ("get_order", {"order_id": "A-1001"}),
        ("get_customer", {"email": "zoe@example.com"}),
    ]
    assert "Zoë Müller" in messages[8].tool_results[0].text
    assert prompts[3].reply.text.startswith("Here is what I found (turn 2)")
    assert prompts[3].tokens.completion == 40
    assert prompts[3].model
    assert all(message.size > len(message.text) for message in prompts[3].messages)
    # This instrumentor records no tools.
    assert stack == "otel-openai-v2" or prompts[3].tools[0].name == "search_docs"


CALL = ToolCall("c1", "f", '{"a": 1}')
PNG = Media("image", "data:image/png;base64,+/8=", "image/png")


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (["human", "hi"], ("user", Text("hi"))),
        ({"role": "developer", "content": "x"}, ("developer", Text("x"))),
        ({"parts": [{"text": "hi"}]}, ("user", Text("hi"))),
        ({"role": "model", "parts": [{"text": "hm", "thought": True}]}, ("assistant", Reasoning("hm"))),
        ({"role": "assistant", "content": None, "refusal": "no"}, ("assistant", Text("no"))),
        (
            {
                "type": "ai",
                "data": {"content": "", "tool_calls": [{"id": "c1", "name": "f", "args": {"a": 1}}]},
            },
            ("assistant", CALL),
        ),
        (
            {
                "role": "assistant",
                "content": [{"toolUse": {"toolUseId": "c1", "name": "f", "input": {"a": 1}}}],
            },
            ("assistant", CALL),
        ),
        (
            {
                "role": "assistant",
                "content": [{"type": "tool-call", "toolCallId": "c1", "toolName": "f", "input": {"a": 1}}],
            },
            ("assistant", CALL),
        ),
        (
            {
                "role": "user",
                "content": [
                    {"toolResult": {"toolUseId": "c1", "content": [{"json": [1]}], "status": "error"}}
                ],
            },
            ("tool", ToolResult("c1", "", (Text("[1]"),), True)),
        ),
        (
            {"role": "user", "parts": [{"functionResponse": {"name": "f", "response": {"image": "a.png"}}}]},
            ("tool", ToolResult("", "f", (Text('{"image": "a.png"}'),))),
        ),
        ({"role": "function", "name": "f", "content": "7"}, ("tool", ToolResult("", "f", (Text("7"),)))),
        ({"role": "user", "content": [{"type": "image_url", "image_url": {"url": PNG.url}}]}, ("user", PNG)),
        ({"role": "user", "content": [{"type": "input_image", "image_url": PNG.url}]}, ("user", PNG)),
        (
            {
                "role": "user",
                "content": [
                    {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "+/8="}}
                ],
            },
            ("user", PNG),
        ),
        (
            {"role": "user", "parts": [{"inline_data": {"mime_type": "image/png", "data": "-_8="}}]},
            ("user", PNG),
        ),
        (
            {
                "role": "user",
                "parts": [
                    {"type": "blob", "modality": "image", "mime_type": "image/png", "content": b"\xfb\xff"}
                ],
            },
            ("user", PNG),
        ),
        (
            {"role": "assistant", "content": [{"type": "compaction", "content": "so far"}]},
            ("assistant", Other("compaction", "so far")),
        ),
        ("<Said hi>", ("unknown", Text("<Said hi>"))),
        ("Chat(role=<Role.USER: 'user'>, content='a <b> c', at=<clock at 0x1>)", ("user", Text("a <b> c"))),
        ("Chat(role='user', content=open('f').read())", ("user",)),
    ],
)
def test_message_shapes(value, expected):
    assert said([read_message(value)]) == [expected]


def test_a_cache_marker_does_not_make_a_message_another():
    plain = {"role": "user", "content": "hi"}
    marked = {"role": "user", "content": [{"type": "text", "text": "hi", "cache_control": {"type": "x"}}]}
    assert len({read_message(plain), read_message(marked)}) == 1
    assert read_message(marked).value is marked


EXPECTED = [("user", Text("hi")), ("assistant", CALL), ("tool", ToolResult("c1", "", (Text("7"),)))]


def test_events():
    calls = json.dumps([{"id": "c1", "function": {"name": "f", "arguments": CALL.arguments}}])
    events = [
        Event("gen_ai.user.message", {"content": '[{"text": "hi"}]'}),
        Event("gen_ai.assistant.message", {"tool_calls": calls}),
        Event("gen_ai.tool.message", {"id": "c1", "content": "7"}),
        Event("gen_ai.choice", {"message": '[{"text": "seven"}]'}),
    ]
    prompt = read_prompt(span({}, events))
    assert said(prompt.messages) == EXPECTED
    assert prompt.reply.text == "seven"


def test_structured_values():
    messages = (
        {"role": "user", "parts": ({"type": "text", "content": "hi"},)},
        {
            "role": "assistant",
            "parts": ({"type": "tool_call", "id": "c1", "name": "f", "arguments": {"a": 1}},),
        },
        {"role": "tool", "parts": ({"type": "tool_call_response", "id": "c1", "response": 7},)},
    )
    instructions = ({"type": "text", "content": "Be brief."},)
    prompt = read_prompt(
        span({"gen_ai.input.messages": messages, "gen_ai.system_instructions": instructions})
    )
    assert said(prompt.messages) == EXPECTED
    assert said(prompt.instructions) == [("system", Text("Be brief."))]


def test_numbered_gen_ai_attributes():
    fields = {
        "0.role": "user",
        "0.content": "hi",
        "1.role": "assistant",
        "1.tool_calls.0.id": "c1",
        "1.tool_calls.0.name": "f",
        "1.tool_calls.0.arguments": CALL.arguments,
        "2.role": "tool",
        "2.tool_call_id": "c1",
        "2.content": "7",
    }
    attributes = {f"gen_ai.prompt.{key}": value for key, value in fields.items()}
    attributes |= {"gen_ai.completion.0.content": "seven", "gen_ai.usage.prompt_tokens": "12"}
    prompt = read_prompt(span(attributes))
    assert said(prompt.messages) == EXPECTED
    assert (prompt.reply.text, prompt.tokens.prompt) == ("seven", 12)


@pytest.mark.parametrize(
    "request_text",
    [
        '{"messages": ["ChatMessage(system)", "ChatMessage(user)"]}',
        '{"messages": [{"role": "system", "body": "Be brief."}, {"role": "user", "body": "hi"}]}',
        '{"messages": [{"role": "system", "content": "Be br',
        '{"instructions": "Be brief.", "input": "hi"}',
        "__REDACTED__",
    ],
)
def test_the_flat_list_stands_in_for_a_request_that_cannot_be_read(request_text):
    prompt = read_prompt(span({"input.value": request_text, **flat([system(), user("hi")])}))
    assert said(dialogue(prompt)) == [("system", Text("Be brief.")), ("user", Text("hi"))]


def test_a_text_completion():
    prompt = read_prompt(
        span({"input.value": '{"prompt": "Once"}', "output.value": '{"choices": [{"text": "upon"}]}'})
    )
    assert said([*prompt.messages, prompt.reply]) == [("user", Text("Once")), ("assistant", Text("upon"))]


def test_hidden_content_is_no_prompt():
    prompt = read_prompt(span({"input.value": "__REDACTED__", "output.value": "__REDACTED__"}))
    assert (prompt.messages, prompt.reply) == ((), None)


def test_a_nested_request_gives_its_own_instructions_and_tools():
    request = {
        "kwargs": {"system": "Be brief.", "tools": [{"name": "f"}], "messages": [user("hi"), assistant("a")]}
    }
    prompt = read_prompt(span({"input.value": json.dumps(request)}))
    assert [prompt.instructions[0].text, prompt.tools[0].name, len(prompt.messages)] == ["Be brief.", "f", 2]


VOCABULARY = """role content contents parts type text tool_calls function name arguments id tool_call_id
message data source image_url file user assistant tool system tool_result tool_use function_call
reasoning image compaction choices output messages tools parameters properties url data:image/png;base64,AA"""
WORDS = st.sampled_from(VOCABULARY.split())
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(0, 9) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=10,
)
MESSAGES = st.lists(VALUES | st.builds(lambda a, b: {"role": a, "content": b}, WORDS, VALUES), max_size=4)


@settings(max_examples=150)
@given(
    MESSAGES,
    VALUES,
    st.dictionaries(st.lists(WORDS, min_size=1, max_size=3).map(".".join), WORDS, max_size=3),
)
def test_no_shape_makes_reading_or_writing_fail(messages, other, fields):
    attributes = {f"llm.input_messages.0.{key}": value for key, value in fields.items()}
    attributes["input.value"] = json.dumps({"messages": messages, "tools": other, "system": other})
    attributes |= dict.fromkeys(("output.value", "gen_ai.output.messages"), json.dumps(other))
    spans = [span(attributes)]
    catalog = Catalog(spans)
    calls = list(catalog.calls(spans))
    for call in calls:
        assert len([*header(call), *whole_prompt(call)]) > len(call.prompt.messages)
        assert json.loads(request_json(call))["messages"] == messages
        json.dumps(chat_record(call, catalog.tree.place(spans[0])))
    for trajectory in fold(calls, catalog.tree):
        assert atif_document(trajectory, lambda media: None)["steps"]
