"""Read the parts of a message, whichever provider or framework wrote them."""

from collections.abc import Mapping
from typing import Any

from freshspan.prompts.media import MEDIA_MEMBERS, MEDIA_TYPES, read_media
from freshspan.prompts.model import Other, Part, Reasoning, Text, ToolCall, ToolResult
from freshspan.prompts.values import MAX_DEPTH, as_text, first, items, word

_TEXT_TYPES = {
    *("text", "input_text", "output_text", "summary_text", "reasoning_text", "refusal"),
    *("user_prompt", "system_prompt", "instruction"),
}
_REASONING_TYPES = {"thinking", "redacted_thinking", "reasoning"}
_CALL_TYPES = {"tool_use", "tool_call", "function_call", "custom_tool_call", "toolcall"}
_RESULT_TYPES = {"tool_result", "tool_call_response", "tool_return", "retry_prompt"}
#: Gemini, Bedrock and flat attributes name no type, but wrap the part in one member.
_CALL_MEMBERS = ("function_call", "functionCall", "toolUse", "tool_call")
_RESULT_MEMBERS = ("function_response", "functionResponse", "toolResult")
_IDS = ("call_id", "tool_call_id", "tool_use_id", "toolCallId", "toolUseId", "id")
_NAMES = ("name", "tool_name", "toolName")
_TEXTS = ("text", "content", "thinking", "reasoning", "refusal")
#: Items of the Responses API that the application answers, though they are no function calls.
_ANSWERED_CALLS = {"computer_call", "shell_call", "local_shell_call", "apply_patch_call"}


def read_parts(content: Any, depth: int = 0) -> tuple[Part, ...]:
    parts = (read_part(each, depth) for each in items(content))
    return tuple(part for part in parts if part != Text(""))


def read_part(value: Any, depth: int = 0) -> Part:
    if not isinstance(value, Mapping) or depth > MAX_DEPTH:
        return Text(as_text(value))
    if (inner := first(value, "message_content")) is not None and "tool_call" not in value:
        return read_part(inner, depth + 1)
    if isinstance(inner := first(value, *_CALL_MEMBERS), Mapping):
        return read_call(inner)
    if isinstance(inner := first(value, *_RESULT_MEMBERS), Mapping):
        return read_result(inner, depth)

    if value.keys() == {"json"}:
        return Text(as_text(value["json"]))

    kind = word(value, "type", "part_kind", "block_type").lower().replace("-", "_")
    text = first(value, *_TEXTS)
    if kind in _REASONING_TYPES or value.get("thought") is True or "reasoningContent" in value:
        return Reasoning(_reasoning(value))
    if isinstance(text, str) and (kind in _TEXT_TYPES or (not kind and "text" in value)):
        return Text(text)
    if kind in _CALL_TYPES or kind in _ANSWERED_CALLS:
        return read_call(value)
    if kind in _RESULT_TYPES or kind.endswith("_call_output"):
        return read_result(value, depth)
    if (kind in MEDIA_TYPES or first(value, *MEDIA_MEMBERS) is not None) and (
        media := read_media(value, kind)
    ):
        return media
    if kind and isinstance(text, str):
        return Other(kind, text)
    return Other(kind, as_text(_without_markers(value)), is_json=True)


def read_call(value: Any) -> ToolCall:
    value = first(value, "tool_call") or value
    function = first(value, "function", "custom") or value
    arguments = first(function, "arguments", "args", "input", "tool_kwargs", "action", "operation")
    name = word(function, *_NAMES) or word(value, "type").removesuffix("_call")
    return ToolCall(word(value, *_IDS), name, "{}" if arguments is None else as_text(arguments))


def read_result(value: Any, depth: int = 0) -> ToolResult:
    content = first(value, "content", "output", "response", "result")
    is_error = first(value, "is_error", "isError", "error") is True or first(value, "status") == "error"
    call = first(value, "origin") or value
    return ToolResult(word(call, *_IDS), word(call, *_NAMES), result_parts(content, depth), is_error)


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
    pieces = [*items(first(block, "summary")), *items(first(block, *_TEXTS))]
    return "\n".join(piece if isinstance(piece, str) else word(piece, "text") for piece in pieces)


def _without_markers(value: Mapping[str, Any]) -> dict[str, Any]:
    return {name: member for name, member in value.items() if name != "cache_control" and member is not None}
