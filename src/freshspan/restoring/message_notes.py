"""Put a gap's note at the start of a message, whichever framework wrote it. No message is invented."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from openinference.semconv.trace import MessageAttributes

from freshspan.conventions.roles import MESSAGE_WRAPPERS, PART_LISTS, from_json, spelled_out
from freshspan.restoring import gap_notes

#: The fields of a flat message that hold its text.
_FLAT_TEXT = re.compile(r"(message\.)?content|message\.contents\.[0-9]+\.message_content\.text")
#: Where the text begins in a message's `repr`, which may itself stand in a JSON string.
#: It is a named field, or the second of a pair such as `('user', 'Hello')`.
_REPR_TEXT = re.compile(r"""(?:\b(?:content|text)(?:=|': )|^[(\[]'\w+', )\\?['"]""")
#: The members that may hold a message's text or its parts. The Responses API has a tool's in `output`.
_TEXT_MEMBERS = (*PART_LISTS, "text", "output")


def in_flat_message(note: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    for name, value in fields.items():
        if _FLAT_TEXT.fullmatch(name) and isinstance(value, str):
            return {**fields, name: gap_notes.before_text(note, value)}
    is_openinference = any(name.startswith("message.") for name in fields)
    return {**fields, MessageAttributes.MESSAGE_CONTENT if is_openinference else "content": note}


def in_json_message(note: str, text: str) -> str:
    try:
        marked = in_message(note, json.loads(text, strict=False))
        # Only an escape can stand for a lone surrogate, which must stay escaped.
        return json.dumps(marked, ensure_ascii="\\u" in text)
    except (ValueError, RecursionError):
        return gap_notes.inside_json(note, text) or text


def in_repr(note: str, text: str) -> str | None:
    """None if the `repr` has no place for it."""
    found = _REPR_TEXT.search(text)
    if found:
        return f"{text[: found.end()]}{note} {text[found.end() :]}"
    if text.startswith("{'"):
        return f"{{'{gap_notes.MEMBER}': '{note}', {text[1:]}"
    return None


def in_message(note: str, message: Any) -> Any:
    """For a message that is parsed JSON, a structured value, or the attributes of an event."""
    if isinstance(message, Mapping):
        return _in_object(note, message)
    if isinstance(message, str):
        return _in_string(note, message)
    if isinstance(message, list | tuple):
        # A pair of a role and a text.
        if len(message) == 2 and isinstance(message[0], str):
            pair = (message[0], _in_content(note, message[1]))
            return pair if isinstance(message, tuple) else list(pair)
        return _in_parts(note, message, "text")
    return message


def _in_string(note: str, message: str) -> str:
    """A message may be JSON, a `repr`, or a text behind its role: `user: Hi`."""
    if from_json(message) is not message:
        return in_json_message(note, message)
    if isinstance(labelled := spelled_out(message), dict):
        return f"{labelled['role']}: {gap_notes.before_text(note, labelled['content'])}"
    looks_like_repr = message.startswith("{'") or (message.endswith(")") and "(" in message[:200])
    return (looks_like_repr and in_repr(note, message)) or gap_notes.before_text(note, message)


def _in_content(note: str, content: Any) -> Any:
    return gap_notes.before_text(note, content) if isinstance(content, str) else in_message(note, content)


def _in_object(note: str, message: Mapping[str, Any]) -> dict[str, Any]:
    if (spelled := spelled_out(message)) is not message:
        # Its role is its only member: `{"user": "Hi"}`.
        return {spelled["role"]: _in_content(note, spelled["content"])}
    for name in _TEXT_MEMBERS:
        value = message.get(name)
        if isinstance(value, str):
            return {**message, name: gap_notes.before_text(note, value)}
        if isinstance(value, list | tuple):
            return {**message, name: _in_parts(note, value, "content" if name == "parts" else "text")}
    for name in MESSAGE_WRAPPERS:
        if isinstance(message.get(name), Mapping):
            return {**message, name: _in_object(note, message[name])}
    if "role" in message and message.get("content") is None:
        # An assistant message that only calls tools.
        return {**message, "content": note}
    return {gap_notes.MEMBER: note, **message}


def _in_parts(note: str, parts: Sequence[Any], text_member: str) -> Sequence[Any]:
    """Add a text part in the style of the others."""
    first = parts[0] if parts else {"type": "text"}
    part: Any = note
    if isinstance(first, Mapping):
        # Gemini's and Bedrock's parts have no type.
        part = {"type": "text", text_member: note} if "type" in first else {"text": note}
    return (part, *parts) if isinstance(parts, tuple) else [part, *parts]
