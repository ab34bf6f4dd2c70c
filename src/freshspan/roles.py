"""Reduce a message of any framework to one letter, so that a history's roles are one short string."""

import re
from collections.abc import Mapping
from typing import Any, Final

from freshspan import frameworks

INSTRUCTION: Final = "I"
USER: Final = "U"
ASSISTANT: Final = "A"
TOOL: Final = "T"
OPAQUE: Final = "?"

_LETTERS = {
    **dict.fromkeys(frameworks.INSTRUCTION_ROLES, INSTRUCTION),
    **dict.fromkeys(frameworks.USER_ROLES, USER),
    **dict.fromkeys(frameworks.ASSISTANT_ROLES, ASSISTANT),
    **dict.fromkeys(frameworks.TOOL_ROLES, TOOL),
}
_REPR_ROLE = re.compile(frameworks.REPR_ROLE)


def named_role(name: Any) -> str:
    if not isinstance(name, str):
        return OPAQUE
    if name in _LETTERS:
        return _LETTERS[name]
    # An enum written with `str` reads "MessageRole.USER".
    name = name.lower().rpartition(".")[2]
    if name in _LETTERS:
        return _LETTERS[name]
    if name.endswith(frameworks.RESULT_TYPE_SUFFIX):
        return TOOL
    return ASSISTANT if name.endswith(frameworks.CALL_TYPE_SUFFIX) else OPAQUE


def flat_role(fields: Mapping[str, Any]) -> str:
    """The role of a message given as the fields that follow `PREFIX.N.`."""
    role = named_role(next(filter(None, map(fields.get, frameworks.FLAT_ROLE_FIELDS)), None))
    return TOOL if role == USER and any(map(fields.get, frameworks.FLAT_RESULT_FIELDS)) else role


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
    for member in frameworks.ROLE_MEMBERS:
        role = named_role(message.get(member))
        if role != OPAQUE:
            return TOOL if role == USER and _holds_results(message) else role
    for wrapper in frameworks.MESSAGE_WRAPPERS:
        if isinstance(message.get(wrapper), dict):
            return role_of(message[wrapper])
    return OPAQUE


def _holds_results(message: dict[str, Any]) -> bool:
    for parts in map(message.get, frameworks.PART_LISTS):
        if isinstance(parts, list | tuple) and any(map(_is_result, parts)):
            return True
    return False


def _is_result(part: Any) -> bool:
    return isinstance(part, dict) and (
        str(part.get("type")) in frameworks.RESULT_PARTS or any(map(part.get, frameworks.RESULT_PARTS))
    )
