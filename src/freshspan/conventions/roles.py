"""Reduce a message of any framework to one letter, so that a history's roles are one short string."""

import re
from collections.abc import Mapping
from typing import Any, Final

from openinference.semconv.trace import MessageAttributes

#: The fields of a flat message, then the members of any other, that may name its role.
FLAT_ROLE_FIELDS = (MessageAttributes.MESSAGE_ROLE, "role")
ROLE_MEMBERS = ("role", "type", "kind")
#: Members under which a serialiser puts the message proper.
MESSAGE_WRAPPERS = ("data", "kwargs", "message")
#: How a message's `repr` begins, where it is known to tell tool results from user messages.
REPR_ROLE = r"(?:\w+Message\(_?role=<\w+\.\w+: |Message\(role=)'([\w-]+)'"

INSTRUCTION_ROLES = {"system", "developer", "systemmessage"}
USER_ROLES = {"user", "human", "usermessage", "humanmessage", "request"}
ASSISTANT_ROLES = {
    *("assistant", "model", "ai", "chatbot", "reasoning", "response"),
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
_REPR_ROLE = re.compile(REPR_ROLE)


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


def repr_role(text: str) -> str:
    """The role of a message given as its `repr`."""
    match = _REPR_ROLE.match(text)
    return named_role(match[1]) if match else OPAQUE


def role_of(message: Any) -> str:
    """The role of a message given as parsed JSON or as a structured value."""
    if isinstance(message, list | tuple) and len(message) == 2:
        return named_role(message[0])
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
