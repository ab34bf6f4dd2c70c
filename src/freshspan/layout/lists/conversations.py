"""Find the conversations on a span by what they are, under names that no table has."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from freshspan.conventions import calls, signs, texts
from freshspan.conventions.flattening import under
from freshspan.layout import Address
from freshspan.layout.lists import flat, in_event, json_text, python_text, structured
from freshspan.layout.lists.judging import is_conversation
from freshspan.layout.lists.paths import Path
from freshspan.spans import Event

#: How far a value is searched: levels, and at each the members of an object or the items of an array.
_MAX_DEPTH, _MAX_MEMBERS, _MAX_ITEMS = 5, 64, 4
#: The first message of a flat list, such as `chat.messages.0.role`, has a key that ends so.
_FIRST_ROLE = (".0.role", ".0.message.role")
#: How JSON or a `repr` begins.
_OPENINGS = frozenset("[{\n ")
#: Where each field has an attribute of its own, one of the values is such a role.
_FIRST_ROLES = frozenset(("system", "developer", "user", "human", "tool"))
_LONGEST_ROLE = max(map(len, _FIRST_ROLES))
#: How a message begins that is a string: `{"role": ...`, `HumanMessage(...`, `user: ...`.
_MESSAGE_OPENING = re.compile(r"[{(]|\w+(?:\(|: )")
_CONTAINERS = (tuple, list, dict)
#: A name in a path enters the layout, so it must look like a parameter and not like content.
_PARAMETER = re.compile(r"[A-Za-z_]{1,32}")

# The standard library's decoder, because it takes what `json_text` does, such as `NaN`.
_decode = json.JSONDecoder(strict=False).decode


class Conversation(NamedTuple):
    #: The attribute that has it, or for a flat list the prefix.
    attribute: str
    #: None if a layout cannot name the place. Such a conversation only loses its repeats.
    address: Address | None
    #: Its messages, parsed or as strings.
    items: Sequence[Any]
    #: The object of which it is a member, if any. It may have the instructions and the tools too.
    request: Any = None


class _InValue(NamedTuple):
    path: Path
    items: Sequence[Any]
    request: Any = None


def may_hold_conversation(attributes: Mapping[str, Any]) -> bool:
    """A quick test of a span's attributes or an event's: whether a value begins as a conversation could."""
    for value in attributes.values():
        if isinstance(value, str):
            if value[:1] in _OPENINGS or (len(value) <= _LONGEST_ROLE and value in _FIRST_ROLES):
                return True
        elif isinstance(value, _CONTAINERS) and _may_have_messages(value):
            return True
    return False


def _may_have_messages(value: Any) -> bool:
    """Most sequences on spans are of numbers or of plain words, such as HTTP headers."""
    first = value[0] if value and not isinstance(value, dict) else value
    return bool(_MESSAGE_OPENING.match(first) if isinstance(first, str) else isinstance(first, _CONTAINERS))


def conversations_in(
    attributes: Mapping[str, Any], events: Sequence[Event], *, on_call: bool = False, in_text: bool = True
) -> list[Conversation]:
    """The span's conversations, the likeliest prompt first.

    Args:
        on_call: Whether the span is known to be a model call.
        in_text: Whether to look for those made of strings too: JSON, a `repr`, or a string for each field.
            Otherwise only sequences and mappings are searched.
    """
    found = list(_in_attributes(attributes, on_call, in_text))
    found += _in_events(events, on_call, in_text)
    if in_text:
        found += _flat(attributes, on_call)
        found += _as_events(events, on_call)
    return sorted(found, key=_unlikeliness)


def _unlikeliness(found: Conversation) -> tuple[bool, bool]:
    """A reply may repeat the prompt, and a list with an unusual name may hold examples."""
    name = ".".join([found.attribute, *map(str, found.address.path if found.address else ())])
    is_usual = any(usual in name for usual in (*calls.REQUEST_HISTORIES, *calls.STATE_HISTORIES))
    return bool(texts.REPLY.search(found.attribute)), not is_usual


def _in_attributes(attributes: Mapping[str, Any], on_call: bool, in_text: bool) -> Iterator[Conversation]:
    for key, value in attributes.items():
        if isinstance(value, _CONTAINERS) and _may_have_messages(value):
            codec, inside = structured.CODEC, list(_search(value, (), None, on_call))
        elif in_text and isinstance(value, str) and json_text.looks_like_json(value):
            codec, inside = _in_text(value, on_call)
        else:
            continue
        if inside and key != calls.PROMPTS and not texts.UNTOUCHED.search(key):
            for path, items, request in inside:
                address = Address(codec, key, path) if all(map(_can_be_named, path)) else None
                yield Conversation(key, address, items, request)


def _can_be_named(step: str | int) -> bool:
    return step == 0 or (isinstance(step, str) and _PARAMETER.fullmatch(step) is not None)


def _in_text(text: str, on_call: bool) -> tuple[str, list[_InValue]]:
    """The text's codec, and what it holds."""
    if not signs.text_has_sign(text):
        return json_text.CODEC, []
    try:
        return json_text.CODEC, list(_search(_decode(text), (), None, on_call))
    except (ValueError, RecursionError):
        return python_text.CODEC, _in_repr(text, on_call)


def _in_repr(text: str, on_call: bool) -> list[_InValue]:
    try:
        lists = list(python_text.lists_in(text))
    except ValueError:
        return []
    return [_InValue(each.path, each.items) for each in lists if is_conversation(each.items, on_call)]


def _search(value: Any, path: Path, holder: Any, on_call: bool) -> Iterator[_InValue]:
    inner: Iterator[tuple[str | int, Any]]
    if isinstance(value, dict):
        holder, inner = value, islice(value.items(), _MAX_MEMBERS)
    elif is_conversation(value, on_call):
        yield _InValue(path, value, holder)
        return
    else:
        inner = enumerate(value[:_MAX_ITEMS])
    if len(path) < _MAX_DEPTH:
        for step, member in inner:
            if isinstance(member, _CONTAINERS):
                yield from _search(member, (*path, step), holder, on_call)


def _flat(attributes: Mapping[str, Any], on_call: bool) -> Iterator[Conversation]:
    for key in attributes:
        if key.endswith(_FIRST_ROLE):
            prefix = key.rpartition(".0.")[0]
            items = under(attributes, prefix)
            if isinstance(items, list) and is_conversation(items, on_call):
                yield Conversation(prefix, Address(flat.CODEC, prefix), items)


def _in_events(events: Sequence[Event], on_call: bool, in_text: bool) -> Iterator[Conversation]:
    for at, event in enumerate(events):
        if event.name == "exception" or not may_hold_conversation(event.attributes):
            continue
        for found in _in_attributes(event.attributes, on_call, in_text):
            # A layout can name only the first event of a name that has the attribute.
            if found.address and in_event.first_with(events, event.name, found.attribute) == at:
                yield found._replace(address=in_event.outside(event.name, found.address))
            else:
                yield found._replace(address=None)


def _as_events(events: Sequence[Event], on_call: bool) -> Iterator[Conversation]:
    """Events of one name that are a message each."""
    by_name: dict[str, list[Any]] = defaultdict(list)
    for event in events:
        if "role" in event.attributes:
            by_name[event.name].append(dict(event.attributes))
    for name, messages in by_name.items():
        if is_conversation(messages, on_call):
            yield Conversation(name, None, messages)
