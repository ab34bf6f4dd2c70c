"""Read the parts of a message, whichever provider or framework wrote them."""

from collections.abc import Mapping
from typing import Any

from freshspan.conventions import messages as names
from freshspan.prompts.model import Other, Part, Reasoning, Text, ToolCall, ToolResult
from freshspan.prompts.reading.media import read_media
from freshspan.prompts.values import MAX_DEPTH, as_text, first, items, parsed, word

_EMPTY = Text("")


def read_parts(content: Any, depth: int = 0) -> tuple[Part, ...]:
    return tuple([part for each in items(content) if (part := read_part(each, depth)) != _EMPTY])


def read_part(value: Any, depth: int = 0) -> Part:
    if isinstance(value, str) and value.startswith(names.CALL_AS_TEXT):
        value = parsed(value)
    if not isinstance(value, (dict, Mapping)) or depth > MAX_DEPTH:
        return Text(as_text(value))
    if value.get("type") == "text" and isinstance(text := first(value, *names.TEXT), str):
        return Text(text)
    return _by_members(value, depth) or _by_type(value, depth)


def _by_members(value: Mapping[str, Any], depth: int) -> Part | None:
    """A part that names no type, but has a member that tells it."""
    if (inner := first(value, "message_content")) is not None and "tool_call" not in value:
        return read_part(inner, depth + 1)
    if isinstance(inner := first(value, *names.CALL_WRAPPERS), Mapping):
        return read_call(inner)
    if isinstance(inner := first(value, *names.RESULT_WRAPPERS), Mapping):
        return read_result(inner, depth)
    if names.CALL_SIGN in value:
        return read_call(value)
    if value.keys() == {"json"}:
        return Text(as_text(value["json"]))
    return None


def _by_type(value: Mapping[str, Any], depth: int) -> Part:
    kind = word(value, *names.TYPE).lower().replace("-", "_")
    text = first(value, *names.TEXT)
    if kind in names.REASONING_TYPES or _is_untyped_reasoning(value):
        return Reasoning(_reasoning(value))
    if isinstance(text, str) and (kind in names.TEXT_TYPES or (not kind and "text" in value)):
        return Text(text)
    if kind in names.CALL_TYPES:
        return read_call(value)
    if kind in names.RESULT_TYPES or kind.endswith(names.RESULT_TYPE_SUFFIX):
        return read_result(value, depth)
    may_be_media = kind in names.MEDIA_TYPES or first(value, *names.MEDIA_WRAPPERS) is not None
    if may_be_media and (media := read_media(value, kind)):
        return media
    if kind and isinstance(text, str):
        return Other(kind, text)
    return Other(kind, as_text(_without_markers(value)), is_json=True)


def _is_untyped_reasoning(value: Mapping[str, Any]) -> bool:
    """As Gemini, Bedrock and Genkit write it."""
    is_genkits = isinstance(value.get("reasoning"), str) and value.keys() <= {"reasoning", "metadata"}
    return value.get("thought") is True or "reasoningContent" in value or is_genkits


def read_call(value: Any) -> ToolCall:
    value = first(value, "tool_call") or value
    function = first(value, "function", "custom") or value
    arguments = first(function, *names.ARGUMENTS)
    name = word(function, *names.TOOL_NAME) or word(value, "type").removesuffix("_call")
    return ToolCall(word(value, *names.CALL_ID), name, "{}" if arguments is None else as_text(arguments))


def read_result(value: Any, depth: int = 0) -> ToolResult:
    content = first(value, *names.RESULT)
    is_error = first(value, *names.IS_ERROR) is True or first(value, "status") == "error"
    if "toolCallId" in value and (kind := word(content, "type")) in names.RESULT_VALUE_TYPES:
        content, is_error = content.get("value", content), names.RESULT_VALUE_TYPES[kind]
    call = first(value, "origin") or value
    return ToolResult(
        word(call, *names.CALL_ID), word(call, *names.TOOL_NAME), result_parts(content, depth), is_error
    )


def result_parts(content: Any, depth: int = 0) -> tuple[Part, ...]:
    """A tool returns either parts or data of its own, which must not be taken for parts."""
    is_list = isinstance(content, list | tuple) and all(map(_is_part, content))
    if is_list or first(content, "type") == "computer_screenshot":
        parts = read_parts(content, depth + 1)
        if content and not (parts and all(isinstance(part, Other) for part in parts)):
            return parts
    return () if content in (None, "") else (Text(as_text(content)),)


def _is_part(value: Any) -> bool:
    return isinstance(value, Mapping) and ("type" in value or len(value) == 1)


def _reasoning(value: Mapping[str, Any]) -> str:
    block = first(first(value, "reasoningContent"), "reasoningText") or value
    pieces = [*items(first(block, "summary")), *items(first(block, *names.TEXT))]
    return "\n".join(piece if isinstance(piece, str) else word(piece, "text") for piece in pieces)


def _without_markers(value: Mapping[str, Any]) -> dict[str, Any]:
    return {name: member for name, member in value.items() if name != "cache_control" and member is not None}
