"""Write the note that shows a gap, in such a way that JSON stays valid and arrays keep their type."""

import json
from collections.abc import Sequence
from itertools import groupby

from freshspan.layout.pieces import notes, splitting
from freshspan.restoring.templates import Hole, HoleKind

#: The member that holds the note, where an object must show one.
MEMBER = "freshspan"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def as_json(note: str, like: str) -> str:
    """The note as a value of the same type as a JSON text that begins with `like`."""
    if like == "{":
        return json.dumps({MEMBER: note})
    return json.dumps([note] if like == "[" else note)


def in_hole(hole: Hole, pieces: Sequence[bytes | None]) -> bytes:
    """What to put in a hole that lacks some of its pieces, or all."""
    if hole.kind is HoleKind.EMPTIED:
        what = "object" if hole.stub == b"{}" else "items"
        return as_json(notes.gap_note(what), chr(hole.stub[0])).encode()
    if hole.kind is not HoleKind.ITEMS and not any(pieces):
        return notes.as_gap_notes(hole.stub.decode())[0].encode()
    parts: list[bytes] = []
    for is_found, run in groupby(pieces, key=bool):
        if is_found:
            parts += filter(None, run)
        elif hole.kind is HoleKind.LINES:
            parts.append(notes.gap_note("lines").encode() + splitting.line_end(hole.stub))
        else:
            note = notes.gap_note(counted(len(list(run)), "item"))
            parts.append(as_json(note, hole.next_item_begins.decode("latin-1")).encode())
    return hole.separator.join(parts) + hole.separator


def before_text(note: str, text: str) -> str:
    """The text with the note at its start. In a JSON object or array, that is inside the bracket."""
    return inside_json(note, text) or (f"{note}\n{text}" if text else note)


def inside_json(note: str, text: str) -> str | None:
    """A JSON object or array with the note as its first member or item. None for any other text."""
    try:
        value = json.loads(text, strict=False, parse_int=str)
    except (ValueError, RecursionError):
        return None
    if isinstance(value, dict):
        bracket, first = "{", f"{json.dumps(MEMBER)}: {json.dumps(note)}"
    elif isinstance(value, list):
        bracket, first = "[", as_json(note, "{" if value and isinstance(value[0], dict) else '"')
    else:
        return None
    return text.replace(bracket, f"{bracket}{first}, " if value else f"{bracket}{first}", 1)
