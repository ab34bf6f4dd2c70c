"""What Phoenix derives from `gen_ai.*` attributes, made again once these are restored.

Phoenix converts a span to OpenInference as it arrives, so the derived attributes of a bounded span have
the same holes. A hole can also make a list invalid, and Phoenix then derives nothing from it.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from freshspan.sources import shapes

Attributes = Mapping[str, Any]

INPUT_MESSAGES, INSTRUCTIONS = "gen_ai.input.messages", "gen_ai.system_instructions"
_OUTPUT_MESSAGES, _TOOLS = "gen_ai.output.messages", "gen_ai.tool.definitions"
_ARGUMENTS, _RESULT = "gen_ai.tool.call.arguments", "gen_ai.tool.call.result"
_DESCRIPTION, _OPERATION = "gen_ai.tool.description", "gen_ai.operation.name"
_QUERY, _DOCUMENTS = "gen_ai.retrieval.query.text", "gen_ai.retrieval.documents"

#: Phoenix ignores a part that lacks one of the texts that its type requires.
_TEXTS_OF_PART = {
    "text": ("content",),
    "reasoning": ("content",),
    "uri": ("modality", "uri"),
    "blob": ("modality", "content"),
    "tool_call": ("name",),
    "tool_call_response": (),
}


def derived_keys(stored: Attributes) -> list[str]:
    """The keys of a span's flat attributes that hold just what Phoenix derives from its others."""
    keys: list[str] = []
    for name, origins, derive in _DERIVATIONS:
        if any(origin in stored for origin in origins):
            derived = dict(shapes.flatten(name, derive(stored)))
            keys += derived if derived == _under(name, stored) else ()
    return keys


def rederived(stored: Attributes, restored: Attributes) -> dict[str, Any]:
    """`restored`, with what Phoenix would have derived from it. Both are flat, as the REST API gives them."""
    attributes, derived = dict(restored), set(derived_keys(stored))
    for name, origins, derive in _DERIVATIONS:
        if not any(origin in restored for origin in origins):
            continue
        # Phoenix derives only what the application did not send itself.
        held, before = _under(name, restored), _under(name, stored)
        if not held or (held == before and derived.issuperset(held)):
            for key in held:
                del attributes[key]
            is_unchanged = all(stored.get(origin) == restored.get(origin) for origin in origins)
            attributes.update(before if is_unchanged else shapes.flatten(name, derive(restored)))
    return attributes


def derived_objects(attributes: Attributes) -> Iterator[tuple[tuple[str | int, ...], Any]]:
    """The JSON that Phoenix may have parsed from these flat attributes, each with its path once nested."""
    if _ARGUMENTS in attributes:
        yield ("tool", "parameters"), _parsed(attributes[_ARGUMENTS])
    for index, each in enumerate(_documents(attributes.get(_DOCUMENTS)) or ()):
        yield ("retrieval", "documents", index, "document", "metadata"), each["document"]["metadata"]


def _under(name: str, attributes: Attributes) -> dict[str, Any]:
    dotted = f"{name}."
    return {key: value for key, value in attributes.items() if key == name or key.startswith(dotted)}


def _input_messages(attributes: Attributes) -> list[Any] | None:
    instructions = _parsed(attributes.get(INSTRUCTIONS))
    has_instructions = instructions and _are_objects(instructions, "type")
    system = [_message({"role": "system", "parts": instructions})] if has_instructions else []
    return system + [_message(each) for each in _valid_messages(attributes.get(INPUT_MESSAGES))] or None


def _output_messages(attributes: Attributes) -> list[Any] | None:
    messages = _valid_messages(attributes.get(_OUTPUT_MESSAGES), "finish_reason")
    return [_message(each, finish_reason=each["finish_reason"] or None) for each in messages] or None


def _valid_messages(text: Any, *required: str) -> list[Any]:
    messages = _parsed(text)
    is_valid = _are_objects(messages, "role", *required) and all(
        _are_objects(each.get("parts"), "type") and isinstance(each.get("name"), str | None)
        for each in messages
    )
    return messages if is_valid else []


def _message(message: Attributes, **more: Any) -> dict[str, Any]:
    fields = {"role": message["role"], "name": message.get("name") or None, **more}
    parts = list(filter(_is_known_part, message["parts"]))
    if results := [part for part in parts if part["type"] == "tool_call_response"]:
        fields |= {"tool_call_id": results[-1].get("id") or None, "content": _text(results[-1]["response"])}
        return {"message": fields}
    contents = [part for part in parts if part["type"] != "tool_call"]
    if len(contents) == 1 and contents[0]["type"] == "text":
        fields["content"] = contents[0]["content"]
    elif contents:
        fields["contents"] = [{"message_content": _content(part)} for part in contents]
    fields["tool_calls"] = [_tool_call(part) for part in parts if part["type"] == "tool_call"] or None
    return {"message": fields}


def _is_known_part(part: Attributes) -> bool:
    kind = part["type"]
    if kind not in _TEXTS_OF_PART or (kind == "tool_call_response" and "response" not in part):
        return False
    optional = part.get("id") if kind.startswith("tool_call") else None
    return isinstance(optional, str | None) and _are_objects([part], *_TEXTS_OF_PART[kind])


def _content(part: Attributes) -> dict[str, Any]:
    if part["type"] in ("text", "reasoning"):
        return {"type": part["type"], "text": part["content"]}
    url = part.get("uri")
    if part["type"] == "blob":
        media_type = part.get("mime_type") or "application/octet-stream"
        url = f"data:{media_type};base64,{part['content']}" if part["content"].isascii() else None
    return {"type": "image", "image.image.url": url or None}


def _tool_call(part: Attributes) -> dict[str, Any]:
    function = {"name": part["name"] or None, "arguments": _text(part.get("arguments"))}
    return {"tool_call": {"id": part.get("id") or None, "function": function}}


def _tools(attributes: Attributes) -> list[Any] | None:
    definitions = _parsed(attributes.get(_TOOLS))
    if not _are_objects(definitions, "name"):
        return None
    return [{"tool.json_schema": _text(_tool_schema(each))} for each in definitions] or None


def _tool_schema(definition: Attributes) -> dict[str, Any]:
    function = {"name": definition["name"]}
    if definition.get("description"):
        function["description"] = definition["description"]
    if definition.get("parameters") is not None:
        function["parameters"] = definition["parameters"]
    return {"type": definition.get("type", "function"), "function": function}


def _documents(text: Any) -> list[Any] | None:
    documents = _parsed(text)
    if not _are_objects(documents, "id") or not all(
        isinstance(each.get("score"), int | float) for each in documents
    ):
        return None
    return [{"document": dict(_document(each))} for each in documents] or None


def _document(document: Attributes) -> Iterator[tuple[str, Any]]:
    yield "id", document["id"] or None
    yield "score", float(document["score"])
    yield "content", _text(document.get("content"))
    yield "metadata", _parsed_if_json(document.get("metadata"))


def _media_type(result: Any) -> str | None:
    return "application/json" if isinstance(_parsed(result), dict | list) else None


def _for_operation(operation: str, origin: str, convert: Callable[[Any], Any], attributes: Attributes) -> Any:
    return convert(attributes.get(origin)) if attributes.get(_OPERATION, operation) == operation else None


def _are_objects(items: Any, *texts: str) -> bool:
    """Whether `items` is a list of objects, each with a string under each of these names."""
    return isinstance(items, list) and all(
        isinstance(item, dict) and all(isinstance(item.get(name), str) for name in texts) for item in items
    )


def _parsed(text: Any) -> Any:
    try:
        return json.loads(text)
    except (TypeError, ValueError):
        return None


def _parsed_if_json(value: Any) -> Any:
    return value if (parsed := _parsed(value)) is None else parsed


def _text(value: Any) -> str | None:
    return value if isinstance(value, str | None) else json.dumps(value, ensure_ascii=False)


#: The derived attribute, the attributes that it is made from, and how.
_DERIVATIONS: list[tuple[str, tuple[str, ...], Callable[[Attributes], Any]]] = [
    ("llm.input_messages", (INSTRUCTIONS, INPUT_MESSAGES), _input_messages),
    ("llm.output_messages", (_OUTPUT_MESSAGES,), _output_messages),
    ("llm.tools", (_TOOLS,), _tools),
    *(
        (name, (origin,), partial(_for_operation, operation, origin, convert))
        for name, operation, origin, convert in (
            ("tool.description", "execute_tool", _DESCRIPTION, _text),
            ("tool.parameters", "execute_tool", _ARGUMENTS, _parsed_if_json),
            ("output.value", "execute_tool", _RESULT, _text),
            ("output.mime_type", "execute_tool", _RESULT, _media_type),
            ("input.value", "retrieval", _QUERY, _text),
            ("retrieval.documents", "retrieval", _DOCUMENTS, _documents),
        )
    ),
]
