"""What OpenInference's instrumentors record: of OpenAI's chat completions, and of LangGraph's state."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from openinference.semconv.trace import MessageAttributes, SpanAttributes, ToolAttributes, ToolCallAttributes

Json = Mapping[str, Any]

_FIELDS = {
    "role": MessageAttributes.MESSAGE_ROLE,
    "content": MessageAttributes.MESSAGE_CONTENT,
    "name": MessageAttributes.MESSAGE_NAME,
    "tool_call_id": MessageAttributes.MESSAGE_TOOL_CALL_ID,
}
_CHARACTERS_PER_TOKEN = 4


def request_body(model: str, history: Sequence[Json], tools: Sequence[Json]) -> dict[str, Any]:
    return {"model": model, "messages": history, **({"tools": tools} if tools else {})}


def response_body(model: str, reply: Json) -> dict[str, Any]:
    choice = {
        "finish_reason": "tool_calls" if reply.get("tool_calls") else "stop",
        "index": 0,
        "message": reply,
    }
    return {"id": "chatcmpl-scripted", "choices": [choice], "model": model, "object": "chat.completion"}


def call_attributes(
    model: str, history: Sequence[Json], tools: Sequence[Json], reply: Json
) -> dict[str, Any]:
    """The history is there twice: as the request's JSON, and as one attribute for each field."""
    request = json.dumps(request_body(model, history, tools), ensure_ascii=False)
    # No model counted them, so they are estimated from the length.
    prompt, completion = (len(text) // _CHARACTERS_PER_TOKEN for text in (request, json.dumps(reply)))
    return {
        SpanAttributes.OPENINFERENCE_SPAN_KIND: "LLM",
        SpanAttributes.LLM_SYSTEM: "openai",
        SpanAttributes.LLM_MODEL_NAME: model,
        SpanAttributes.LLM_INVOCATION_PARAMETERS: json.dumps({"model": model}),
        SpanAttributes.INPUT_VALUE: request,
        SpanAttributes.INPUT_MIME_TYPE: "application/json",
        SpanAttributes.OUTPUT_VALUE: json.dumps(
            response_body(model, reply), ensure_ascii=False, separators=(",", ":")
        ),
        SpanAttributes.OUTPUT_MIME_TYPE: "application/json",
        **{
            f"{SpanAttributes.LLM_TOOLS}.{index}.{ToolAttributes.TOOL_JSON_SCHEMA}": json.dumps(tool)
            for index, tool in enumerate(tools)
        },
        **_flatten(SpanAttributes.LLM_INPUT_MESSAGES, history),
        **_flatten(SpanAttributes.LLM_OUTPUT_MESSAGES, [reply]),
        SpanAttributes.LLM_TOKEN_COUNT_PROMPT: prompt,
        SpanAttributes.LLM_TOKEN_COUNT_COMPLETION: completion,
        SpanAttributes.LLM_TOKEN_COUNT_TOTAL: prompt + completion,
    }


def state_message(message: Json, message_id: str) -> Json:
    """A chat message as LangChain writes it into a graph's state."""
    kind = {"user": "human", "assistant": "ai", "tool": "tool"}[message["role"]]
    data = {"content": message.get("content", ""), "additional_kwargs": {}, "response_metadata": {}}
    data |= {"type": kind, "name": None, "id": message_id}
    if kind == "ai":
        calls = list(map(_state_tool_call, message.get("tool_calls", ())))
        data |= {"tool_calls": calls, "invalid_tool_calls": [], "usage_metadata": None}
    elif kind == "tool":
        data |= {"tool_call_id": message["tool_call_id"], "artifact": None, "status": "success"}
    return {"type": kind, "data": data}


def _state_tool_call(call: Json) -> Json:
    name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
    return {"name": name, "args": arguments, "id": call["id"], "type": "tool_call"}


def _flatten(prefix: str, messages: Sequence[Json]) -> dict[str, str]:
    return {
        f"{prefix}.{index}.{key}": value
        for index, message in enumerate(messages)
        for key, value in _fields(message)
    }


def _fields(message: Json) -> Iterator[tuple[str, str]]:
    yield from ((key, message[name]) for name, key in _FIELDS.items() if message.get(name))
    for index, call in enumerate(message.get("tool_calls") or ()):
        prefix = f"{MessageAttributes.MESSAGE_TOOL_CALLS}.{index}"
        yield f"{prefix}.{ToolCallAttributes.TOOL_CALL_ID}", call["id"]
        yield f"{prefix}.{ToolCallAttributes.TOOL_CALL_FUNCTION_NAME}", call["function"]["name"]
        yield (
            f"{prefix}.{ToolCallAttributes.TOOL_CALL_FUNCTION_ARGUMENTS_JSON}",
            call["function"]["arguments"],
        )
