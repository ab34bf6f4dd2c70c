"""The input and the output of the dataset example that Phoenix makes of a span."""

import json
from collections.abc import Mapping
from itertools import groupby
from typing import Any

from freshspan.proxy.reading.phoenix.whole_span import WholeSpan, value_at

Nested = Mapping[str, Any]


def changed_parts(whole: WholeSpan) -> dict[str, Any]:
    """The example's "input" and "output", each only if restoring changes it. Phoenix's own is best."""
    parts = {"input": _input, "output": _output}
    restored = {name: part(whole.nested) for name, part in parts.items()}
    return {name: value for name, value in restored.items() if value != parts[name](whole.stored.nested)}


def _kind(attributes: Nested) -> str:
    return str(value_at(attributes, "openinference.span.kind")).upper()


def _input(attributes: Nested) -> dict[str, Any]:
    if _kind(attributes) != "LLM":
        return _plain(attributes, "input")
    messages = list(map(_message, _items(attributes, "llm.input_messages")))
    example = {"messages": messages} if messages else _plain(attributes, "input")
    if isinstance(variables := _decoded(value_at(attributes, "llm.prompt_template.variables")), dict):
        example = example | variables
    schemas = (value_at(tool, "tool.json_schema") for tool in _items(attributes, "llm.tools"))
    tools = [_decoded(schema) for schema in schemas if schema]
    return example | {"tools": tools} if tools else example


def _output(attributes: Nested) -> dict[str, Any]:
    if _kind(attributes) == "LLM" and (messages := _items(attributes, "llm.output_messages")):
        return {"messages": _joined(list(map(_message, messages)))}
    documents = [value_at(each, "document") for each in _items(attributes, "retrieval.documents")]
    if _kind(attributes) == "RETRIEVER" and documents and all(documents):
        return {"documents": documents}
    return _plain(attributes, "output")


def _plain(attributes: Nested, name: str) -> dict[str, Any]:
    value = value_at(attributes, f"{name}.value")
    is_json = value_at(attributes, f"{name}.mime_type") == "application/json"
    if is_json and (decoded := _decoded(value)) is not None:
        return decoded if isinstance(decoded, dict) else {name: decoded}
    return {name: value} if isinstance(value, str) else {}


def _message(item: Any) -> dict[str, Any]:
    content = value_at(item, "message.content")
    if content is None:
        parts = (value_at(part, "message_content.text") for part in _items(item, "message.contents"))
        content = "\n\n".join(texts) if (texts := [part for part in parts if isinstance(part, str)]) else None
    functions = [
        (
            value_at(item, "message.function_call_name"),
            value_at(item, "message.function_call_arguments_json"),
        ),
        *(
            (value_at(call, "tool_call.function.name"), value_at(call, "tool_call.function.arguments"))
            for call in _items(item, "message.tool_calls")
        ),
    ]
    calls = [_tool_call(*function) for function in functions if function != (None, None)]
    role, name = value_at(item, "message.role") or "assistant", value_at(item, "message.name")
    return _present(role=role, content=content, name=name, tool_calls=calls or None)


def _tool_call(name: Any, arguments: Any) -> dict[str, Any]:
    decoded = _decoded(arguments)
    return {"function": {"name": name or "", "arguments": arguments if decoded is None else decoded}}


def _joined(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Assistant messages in a row become one, with the first content and all the tool calls."""
    joined = []
    for role, group in groupby(messages, lambda message: message["role"]):
        run = list(group)
        if role == "assistant":
            content = next((message["content"] for message in run if "content" in message), None)
            calls = [call for message in run for call in message.get("tool_calls", ())]
            run = [_present(role=role, content=content, tool_calls=calls or None)]
        joined += run
    return joined


def _items(nested: Any, name: str) -> list[Any]:
    return items if isinstance(items := value_at(nested, name), list) else []


def _present(**members: Any) -> dict[str, Any]:
    return {name: value for name, value in members.items() if value is not None}


def _decoded(value: Any) -> Any:
    try:
        return value if isinstance(value, dict) else json.loads(value)
    except (TypeError, ValueError):
        return None
