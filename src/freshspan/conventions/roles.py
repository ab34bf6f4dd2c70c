"""Reduce a message of any framework to one letter, so that a history's roles are one short string."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Final

import msgspec
from openinference.semconv.trace import MessageAttributes

#: The fields of a flat message, then the members of any other, that may name its role.
FLAT_ROLE_FIELDS = (MessageAttributes.MESSAGE_ROLE, "role")
ROLE_MEMBERS = ("role", "type", "kind", "speaker", "sender", "author", "from")
#: Members under which a serialiser puts the message proper.
MESSAGE_WRAPPERS = ("data", "kwargs", "message")
#: How a message's `repr` begins, where it is known to tell tool results from user messages.
REPR_ROLE = r"(?:\w+Message\(_?role=<\w+\.\w+: |Message\(role=|\()'([\w-]+)'"
#: The classes whose name is all that tells a message's role (LangChain).
MESSAGE_CLASS = r"((?:System|Human|AI|Tool)Message)\("
#: The names under which a message may stand for short: `{"user": "Hi"}` or `"user: Hi"`.
SHORT_ROLES = ("system", "developer", "user", "human", "assistant", "ai", "tool")

INSTRUCTION_ROLES = {"system", "developer", "systemmessage"}
USER_ROLES = {"user", "human", "usermessage", "humanmessage", "request"}
ASSISTANT_ROLES = {
    *("assistant", "model", "ai", "chatbot", "gpt", "reasoning", "response"),
    *("aimessage", "aimessagechunk", "assistantmessage", "tool-call"),
}
TOOL_ROLES = {"tool", "function", "ipython", "tool-response", "toolmessage", "functionexecutionresultmessage"}
#: The Responses API names its items `function_call`, `computer_call_output` and so on.
CALL_TYPE_SUFFIX, RESULT_TYPE_SUFFIX = "_call", "_output"

#: A user message is a tool message if one of its parts has such a type or member.
PART_LISTS = ("content", "parts")
RESULT_PARTS = {"tool_result", "tool_call_response", "function_response", "functionResponse", "toolResult"}
FLAT_RESULT_FIELDS = (MessageAttributes.MESSAGE_TOOL_CALL_ID, "tool_call_id")

INSTRUCTION: Final = "I"
USER: Final = "U"
ASSISTANT: Final = "A"
TOOL: Final = "T"
OPAQUE: Final = "?"

_LETTERS = {
    **dict.fromkeys(INSTRUCTION_ROLES, INSTRUCTION),
    **dict.fromkeys(USER_ROLES, USER),
    **dict.fromkeys(ASSISTANT_ROLES, ASSISTANT),
    **dict.fromkeys(TOOL_ROLES, TOOL),
}
_REPR_ROLE, _MESSAGE_CLASS = re.compile(REPR_ROLE), re.compile(MESSAGE_CLASS)
_ROLE_IN_DICT = re.compile(r"'role': '([\w-]+)'")
_RESULT_IN_DICT = re.compile("|".join(f"'{name}'" for name in RESULT_PARTS))
_ROLE_BEFORE_TEXT = re.compile(rf"({'|'.join(SHORT_ROLES)}): ", re.IGNORECASE)


def named_role(name: Any) -> str:
    if not isinstance(name, str):
        return OPAQUE
    if name in _LETTERS:
        return _LETTERS[name]
    # An enum written with `str` reads "MessageRole.USER".
    name = name.lower().rpartition(".")[2]
    if name in _LETTERS:
        return _LETTERS[name]
    if name.endswith(RESULT_TYPE_SUFFIX):
        return TOOL
    return ASSISTANT if name.endswith(CALL_TYPE_SUFFIX) else OPAQUE


def flat_role(fields: Mapping[str, Any]) -> str:
    """The role of a message given as the fields that follow `PREFIX.N.`."""
    role = named_role(next(filter(None, map(fields.get, FLAT_ROLE_FIELDS)), None))
    return TOOL if role == USER and any(map(fields.get, FLAT_RESULT_FIELDS)) else role


def class_role(text: str) -> str:
    """The role of a message whose `repr` begins with a class that tells it."""
    match = _MESSAGE_CLASS.match(text)
    return named_role(match[1]) if match else OPAQUE


def repr_role(text: str) -> str:
    """The role of a message given as its `repr`."""
    if match := _REPR_ROLE.match(text):
        return named_role(match[1])
    if text.startswith("{'") and (match := _ROLE_IN_DICT.search(text)):
        role = named_role(match[1])
        return TOOL if role == USER and _RESULT_IN_DICT.search(text) else role
    return class_role(text)


def from_json(item: Any) -> Any:
    """An attribute's array can hold only strings, so messages are written into it as JSON. Parse one."""
    if isinstance(item, str) and item.startswith("{"):
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(str(item))
    return item


def spelled_out(item: Any) -> Any:
    """`{"user": "Hi"}`, `["user", "Hi"]` and `"user: Hi"` as `{"role": "user", "content": "Hi"}`.

    Any other value is returned as it is.
    """
    if isinstance(item, str):
        match = _ROLE_BEFORE_TEXT.match(item)
        return {"role": match[1], "content": item[match.end() :]} if match else item
    if isinstance(item, dict) and len(item) == 1:
        ((role, content),) = item.items()
        return {"role": role, "content": content} if role in SHORT_ROLES else item
    if isinstance(item, list | tuple) and len(item) == 2 and named_role(item[0]) != OPAQUE:
        return {"role": item[0], "content": item[1]}
    return item


def role_of(message: Any) -> str:
    """The role of a message given as parsed JSON, as a structured value, or as a string."""
    message = spelled_out(from_json(message))
    if not isinstance(message, dict):
        return repr_role(message) if isinstance(message, str) else OPAQUE
    for member in ROLE_MEMBERS:
        role = named_role(message.get(member))
        if role != OPAQUE:
            return TOOL if role == USER and _holds_results(message) else role
    # LangChain.js tells the role only by the message's class, which is last in `id`.
    if isinstance(path := message.get("id"), list) and path and (role := named_role(path[-1])) != OPAQUE:
        return role
    for wrapper in MESSAGE_WRAPPERS:
        if isinstance(message.get(wrapper), dict):
            return role_of(message[wrapper])
    return OPAQUE


def _holds_results(message: dict[str, Any]) -> bool:
    for parts in map(message.get, PART_LISTS):
        if isinstance(parts, list | tuple) and any(map(_is_result, parts)):
            return True
    return False


def _is_result(part: Any) -> bool:
    return isinstance(part, dict) and (
        str(part.get("type")) in RESULT_PARTS or any(map(part.get, RESULT_PARTS))
    )
