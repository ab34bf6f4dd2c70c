"""Show the gaps of a list: in the message after each, or as an item in place of tools or instructions."""

import json
import re
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any

from msgspec.structs import replace
from openinference.semconv.trace import SpanAttributes, ToolAttributes

from freshspan.layout import Address
from freshspan.layout.lists import SpanList, events, flat, in_event, json_text, python_text, reprs, structured
from freshspan.layout.pieces import notes
from freshspan.restoring import gap_notes, message_notes

_TOOLS = re.compile(r"(tools|functions|tool\.definitions)$")
_INSTRUCTIONS = re.compile(r"(instructions?|instruction_parts|system)$")


class ItemKind(Enum):
    """What a list holds. The value is the word for one item."""

    MESSAGE = "message"
    TOOL = "tool"
    INSTRUCTION = "instruction"


def item_kind(address: Address) -> ItemKind:
    """A layout does not say what a list holds, but the list's name does."""
    path = in_event.inside(address).path
    name = [address.attribute, *(step for step in path if isinstance(step, str))][-1]
    if _TOOLS.search(name):
        return ItemKind.TOOL
    return ItemKind.INSTRUCTION if _INSTRUCTIONS.search(name) else ItemKind.MESSAGE


def with_notes(found: SpanList, items: Sequence[Any], gaps: Mapping[int, int]) -> list[Any]:
    """The items for `found` to write. `gaps` says how many are missing before each position among them."""
    kind = item_kind(found.address)
    codec = found.address.codec.removeprefix(in_event.PREFIX)
    noted = list(items)
    # From the end, so that an added item moves no position that is still to come.
    for position, count in sorted(gaps.items(), reverse=True):
        note = notes.gap_note(gap_notes.counted(count, kind.value))
        if kind is not ItemKind.MESSAGE or not items:
            noted[position:position] = _note_items(note, codec, found, items)
        elif position < len(items):
            noted[position] = _in_message(note, codec, noted[position])
        else:
            note = notes.gap_note(gap_notes.counted(count, "later message"))
            noted[-1] = _in_message(note, codec, noted[-1])
    return noted


def _in_message(note: str, codec: str, item: Any) -> Any:
    if codec == flat.CODEC:
        return message_notes.in_flat_message(note, item)
    if codec == events.CODEC:
        attributes = {"content": "", **(item.attributes or {})}
        return replace(item, attributes=message_notes.in_message(note, attributes))
    if codec in (python_text.CODEC, reprs.CODEC):
        # A `repr` in which no text can be found gets the note as an item before it.
        return message_notes.in_repr(note, item) or f"'{note}', {item}"
    if codec in (json_text.CODEC, json_text.SINGLE_CODEC):
        return message_notes.in_json_message(note, item)
    return message_notes.in_message(note, item)


def _note_items(note: str, codec: str, found: SpanList, items: Sequence[Any]) -> list[Any]:
    """An item that is nothing but the note, and has the type of the list's other items."""
    as_object: dict[str, Any] = {gap_notes.MEMBER: note}
    if item_kind(found.address) is ItemKind.INSTRUCTION:
        # A text part, so that a viewer shows it as the system message.
        as_object = {"type": "text", "content": note}
    if codec == flat.CODEC:
        if found.address.attribute == SpanAttributes.LLM_TOOLS:
            return [{ToolAttributes.TOOL_JSON_SCHEMA: json.dumps(as_object)}]
        return [{"name" if item_kind(found.address) is ItemKind.TOOL else "content": note}]
    if codec == json_text.CODEC:
        return [json.dumps(note if items and items[0].startswith('"') else as_object)]
    if codec == json_text.SINGLE_CODEC:
        return [json.dumps(note)]
    if codec == structured.CODEC:
        # Only the `gen_ai.*` conventions have sequences of objects. Others hold each item as JSON text.
        holds_objects = (
            isinstance(items[0], Mapping) if items else found.address.attribute.startswith("gen_ai.")
        )
        return [as_object if holds_objects else json.dumps(as_object)]
    if codec in (python_text.CODEC, reprs.CODEC):
        return [f"'{note}'"]
    return [] if codec == events.CODEC else [note]
