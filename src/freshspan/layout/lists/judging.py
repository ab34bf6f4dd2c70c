"""Tell whether a list under an unknown name is plainly a conversation.

Ordinary spans have lists that come close, and must stay untouched:

    [{"name": "Ann", "role": "user"}]               no content
    [{"type": "user", "text": "@ann"}]              no member named `role`, and no reply
    ("user: ann", "system: linux")                  likewise
    [{"role": "user", "content": "Hi", "votes": 3}] one speaker, and a member that no message has
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from freshspan.conventions import messages as names
from freshspan.conventions import roles
from freshspan.conventions.roles import ASSISTANT, INSTRUCTION, OPAQUE, TOOL, USER
from freshspan.layout.lists.python_values import from_repr

#: How many items are looked at, at either end of a list.
_SAMPLE = 6
#: Instructions and a question have at least this many words together. Two labels do not.
_MIN_WORDS = 10


class _Item(NamedTuple):
    role: str
    #: Empty unless the item is a message.
    message: dict[str, Any] = {}  # noqa: RUF012
    #: Whether it has a member named `role`, or is the `repr` of a class of messages.
    is_explicit: bool = False


def is_conversation(values: Sequence[Any], on_call: bool) -> bool:
    """`on_call` says that the span is known to be a model call, so that less proof is needed."""
    sample = values if len(values) <= 2 * _SAMPLE else [*values[:_SAMPLE], *values[-_SAMPLE:]]
    items = [_read(value) for value in sample]
    letters = "".join(item.role for item in items)
    if 2 * letters.count(OPAQUE) >= len(letters) or not (USER in letters or TOOL in letters):
        return False
    if on_call or (USER in letters and ASSISTANT in letters):
        return True
    return OPAQUE not in letters and _is_first_prompt(items, letters)


def _is_first_prompt(items: list[_Item], letters: str) -> bool:
    """For messages that are not a question and an answer."""
    if not all(item.is_explicit for item in items):
        texts = (value for item in items for value in item.message.values() if isinstance(value, str))
        return letters == INSTRUCTION + USER and sum(text.count(" ") for text in texts) >= _MIN_WORDS
    if len(set(letters)) > 1:
        return True
    return all(names.PLAIN_MEMBERS.issuperset(item.message) for item in items)


def _read(value: Any) -> _Item:
    written = roles.from_json(from_repr(value))
    message = roles.spelled_out(written)
    if not isinstance(message, dict) or names.CONTENT_SIGNS.isdisjoint(message):
        return _Item(OPAQUE)
    role = roles.role_of(message)
    if isinstance(value, str) and roles.class_role(value) != OPAQUE:
        return _Item(role, {"content": message.get("content")}, is_explicit=True)
    return _Item(role, message, is_explicit=message is written and "role" in message)
