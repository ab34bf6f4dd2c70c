"""Read one message, or one tool definition, whichever provider or framework wrote it."""

from collections.abc import Mapping
from typing import Any

from freshspan.conventions import messages as names
from freshspan.conventions import roles
from freshspan.conventions.calls import EVENT_BODY
from freshspan.conventions.flattening import nest
from freshspan.layout.lists.python_values import from_repr
from freshspan.prompts.model import Message, Other, Part, Reasoning, Text, Tool, ToolCall, ToolResult
from freshspan.prompts.reading.parts import read_call, read_part, read_parts, read_result
from freshspan.prompts.values import MAX_DEPTH, as_text, first, items, parsed, size_of, word

UNKNOWN = "unknown"
_ROLES = {
    roles.INSTRUCTION: "system",
    roles.USER: "user",
    roles.ASSISTANT: "assistant",
    roles.TOOL: "tool",
    roles.OPAQUE: UNKNOWN,
}


def read_message(value: Any, size: int = 0) -> Message:
    """Read a message given as parsed JSON or as a structured value. Nothing makes it fail."""
    written = roles.from_json(from_repr(value))
    message = roles.spelled_out(written)
    if message is not written and isinstance(written, dict):
        # Monocle writes `{"ai": TEXT}`, where the text may be a list of calls as JSON.
        message = with_parsed_content(message)
    return Message(*_read(message), value, size)


def read_fields(fields: Mapping[str, Any], size: int = 0) -> Message:
    """Read a message given as flat attributes, or as those of an event."""
    message = nest(fields, loose=True)
    if results := [parsed(each) for each in items(first(message, "function"))]:
        # AutoGen's instrumentor writes tool results beside the message.
        return Message("tool", tuple(read_result(each) for each in results), "", fields, size)
    if isinstance(first(message, "message"), Mapping) and "role" not in message:
        return Message(*_read(message["message"]), fields, size)
    body = parsed(fields.get(EVENT_BODY))
    if isinstance(body, Mapping):
        message = {"role": fields.get("role"), **body}
    return Message(*_read(with_parsed_content(message)), fields, size)


def with_parsed_content(message: Any) -> Any:
    """Attributes cannot nest, so instrumentors write a list of parts into one as JSON text."""
    if not isinstance(message, Mapping):
        return message
    content = parsed(message.get("content"))
    if isinstance(content, list) and content and all(isinstance(each, dict) for each in content):
        wanted = ToolResult if message.get("role") == "tool" else Text | ToolCall | ToolResult
        parts = read_parts(content)
        if any(isinstance(part, wanted) for part in parts) or all("image_url" in each for each in content):
            return {**message, "content": content}
    return message


def without_none_texts(message: Any) -> Any:
    """Drop the members that say "None". A model may answer that, so content goes only beside tool calls."""
    if not isinstance(message, dict):
        return message
    kept = {name: member for name, member in message.items() if member != "None"}
    return kept if "content" not in message or kept.get("tool_calls") else {"content": "None", **kept}


def _read(value: Any) -> tuple[str, tuple[Part, ...], str]:
    """The role, the parts and the speaker's name."""
    role = _ROLES[roles.role_of(value)]
    if not isinstance(value, Mapping):
        parts = read_parts(as_text(value))
        return role, (ToolResult("", "", parts),) if role == "tool" else parts, ""
    value = _unwrapped(value)
    is_item = _is_item(value)
    parts = (read_part(value),) if is_item and "role" not in value else _parts(value, role)
    role = _final_role(value, role, parts)
    name = word(value, "name")
    if role == UNKNOWN:
        # Nothing of such a message may be lost, and its role may be its speaker's name.
        parts = parts or (Other("", as_text(value), is_json=True),)
        name = name or word(value, "role")
    # On results and items, `name` is a tool's.
    return role, parts, "" if role == "tool" or is_item else name


def _final_role(value: Mapping[str, Any], role: str, parts: tuple[Part, ...]) -> str:
    """`role` is what the message's members name. Its parts may tell more."""
    if role != "assistant" and any(isinstance(part, ToolResult) for part in parts):
        return "tool"
    if word(value, "role").lower() == "developer":
        return "developer"
    if role != UNKNOWN or "role" in value:
        return role
    # Gemini's default role is the user's. Items of the Responses API with no role are the model's.
    if "parts" in value:
        return "user"
    return "assistant" if _is_item(value) else UNKNOWN


def _unwrapped(value: Mapping[str, Any]) -> Mapping[str, Any]:
    for _ in range(MAX_DEPTH):
        inner = first(value, *roles.MESSAGE_WRAPPERS)
        if not isinstance(inner, Mapping) or first(value, *names.CONTENT) is not None:
            break
        value = inner
    return value


def _is_item(value: Mapping[str, Any]) -> bool:
    """Whether this is a part that stands in a history by itself, as in the Responses API."""
    kind = word(value, "type")
    return (
        kind in names.ITEM_TYPES
        or kind.startswith(names.ITEM_TYPE_PREFIX)
        or (kind.endswith((roles.CALL_TYPE_SUFFIX, roles.RESULT_TYPE_SUFFIX)))
    )


def _parts(message: Mapping[str, Any], role: str) -> tuple[Part, ...]:
    content = first(message, *names.CONTENT, *names.OTHER_CONTENT)
    parts = list(read_parts(content))
    if "contents" in message and not any(isinstance(part, Text) for part in parts):
        parts += read_parts(message.get("content"))
    extra = first(message, names.EXTRAS)
    answers = first(message, "tool_call_id") or first(extra, "tool_call_id")
    if (role == "tool" or answers) and not any(isinstance(part, ToolResult) for part in parts):
        if "contents" in message or "parts" in message:
            return (ToolResult(word(message, "tool_call_id"), word(message, "name"), tuple(parts)),)
        return (read_result({**message, "content": content, "tool_call_id": answers}),)

    if thought := word(message, *names.REASONING) or word(extra, "reasoning_content"):
        parts.insert(0, Reasoning(thought))
    parts += read_parts(word(message, "refusal"))
    # LangChain and OpenInference write a call twice: among the parts, and in a list of calls.
    known = {part.id or part for part in parts if isinstance(part, ToolCall)}
    parts += [call for call in _calls(message) or _calls(extra) if (call.id or call) not in known]
    return tuple(parts)


def _calls(message: Any) -> list[ToolCall]:
    listed = items(parsed(first(message, *names.TOOL_CALL_LISTS)))
    if name := word(message, "function_call_name"):
        listed.append({"name": name, "arguments": message.get("function_call_arguments_json")})
    return [read_call(parsed(each)) for each in listed]


def read_instructions(content: Any) -> Message:
    """Instructions held outside the history: a text, parts, or (Gemini) a message."""
    inner = first(content, "parts")
    return Message("system", read_parts(content if inner is None else inner), "", content, size_of(content))


def read_tools(value: Any) -> list[Tool]:
    """The tools of one entry in a list of tools. Gemini puts several in one."""
    entry = from_repr(parsed(first(first(value, "tool"), "json_schema") or value))
    declared = items(first(entry, *names.FUNCTION_LISTS)) or [entry]
    return [_tool(each, size_of(value) // len(declared)) for each in declared]


def _tool(value: Any, size: int) -> Tool:
    function = first(value, *names.FUNCTION_WRAPPERS) or value
    schema = parsed(first(function, *names.SCHEMA))
    name = word(function, "name") or word(value, "type")
    if not name:
        name = ", ".join(value) if isinstance(value, Mapping) else as_text(value)
    elif schema is None and word(value, "type") in ("", "function"):
        schema = {"type": "object", "properties": {}}
    return Tool(name, word(function, "description"), first(schema, "json") or schema, value, size)
