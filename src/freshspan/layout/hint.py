"""Two hints that a model call omits messages.

One is a member of the metadata, which Phoenix copies to datasets. The other is the name of the flat message
after the gap, which it shows on a span's first screen.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from openinference.semconv.trace import MessageAttributes, SpanAttributes

from freshspan.conventions.kinds import Kind
from freshspan.layout.attributes import METADATA_HINT
from freshspan.layout.lists import find_lists
from freshspan.layout.pieces import notes
from freshspan.layout.recognising import kind_of_span
from freshspan.layout.runs import MAX_ITEMS
from freshspan.spans import Span

#: The values of `Layout.hint`: there is no hint; it made the attribute `metadata`; it joined the object
#: that was there; it is the attribute `FLAT_KEY`.
ABSENT, CREATED, JOINED, FLAT = 0, 1, 2, 3

LABELLED_LIST = SpanAttributes.LLM_INPUT_MESSAGES

_KEY = SpanAttributes.METADATA
_FLAT_PREFIX = f"{_KEY}."
FLAT_KEY = _FLAT_PREFIX + METADATA_HINT

_MEMBER = rf'"{METADATA_HINT}"\s*:\s*[0-9]+(?:\.0)?'
#: The hint with one comma: as the first member, or wherever a backend that wrote the object anew put it.
_HINT_IN_TEXT = re.compile(rf"(?<=\{{)\s*{_MEMBER}(?:\s*, ?)?|,\s*{_MEMBER}")
_LABEL = re.compile(r"[0-9]+_earlier_messages?_omitted")


def add(attributes: dict[str, Any], omitted: int) -> int:
    """Add the hint, unless `metadata` is something other than an object without one. Return how."""
    if _KEY in attributes:
        return _join(attributes, omitted)
    if not any(key.startswith(_FLAT_PREFIX) for key in attributes):
        attributes[_KEY] = json.dumps({METADATA_HINT: omitted})
        return CREATED
    # With `metadata` beside them, Phoenix no longer nests `metadata.KEY`, and filters on them fail.
    if FLAT_KEY in attributes:
        return ABSENT
    attributes[FLAT_KEY] = omitted
    return FLAT


def _join(attributes: dict[str, Any], omitted: int) -> int:
    metadata = attributes[_KEY]
    if isinstance(metadata, dict) and METADATA_HINT not in metadata:
        attributes[_KEY] = {METADATA_HINT: omitted, **metadata}
        return JOINED
    if not isinstance(metadata, str) or METADATA_HINT in metadata:
        return ABSENT
    members = _members(metadata)
    if members is None:
        return ABSENT
    comma = ", " if members else ""
    attributes[_KEY] = metadata.replace("{", f'{{"{METADATA_HINT}": {omitted}{comma}', 1)
    return JOINED


def remove(attributes: dict[str, Any], how: int) -> None:
    """Take the hint out of either form: a backend may have flattened or nested the metadata."""
    if how == ABSENT:
        return
    if how != JOINED or _KEY not in attributes:
        attributes.pop(FLAT_KEY, None)
    metadata = attributes.get(_KEY)
    if isinstance(metadata, str):
        attributes[_KEY] = _HINT_IN_TEXT.sub("", metadata, count=1)
    elif isinstance(metadata, dict):
        attributes[_KEY] = {key: value for key, value in metadata.items() if key != METADATA_HINT}
    if how == CREATED and _members(attributes.get(_KEY)) == {}:
        del attributes[_KEY]


def left_over(span: Span) -> int:
    """The count on a span that has lost freshspan's attributes, or 0.

    The application's own metadata may have this member too. Ours is a positive integer, and stands only
    on a model call with a history.
    """
    attributes = span.attributes
    count = attributes[FLAT_KEY] if FLAT_KEY in attributes else _count_in_metadata(attributes)
    if type(count) is not int or not 0 < count <= MAX_ITEMS or kind_of_span(span) is not Kind.CALL:
        return 0
    found = find_lists(attributes, span.events, Kind.CALL)
    return count if found.histories or found.unreadable else 0


def _count_in_metadata(attributes: Mapping[str, Any]) -> object:
    """We write it as the first member. If it stands elsewhere, the span must bear another sign of ours."""
    if METADATA_HINT not in str(attributes.get(_KEY)):
        return None
    members = _members(attributes[_KEY]) or {}
    is_first = next(iter(members), None) == METADATA_HINT
    if is_first or any(_is_our_sign(value) for value in attributes.values()):
        return members.get(METADATA_HINT)
    return None


def _is_our_sign(value: object) -> bool:
    return isinstance(value, str) and (notes.START in value or is_label(value))


def add_label(attributes: dict[str, Any], runs: Sequence[range], omitted: int) -> int:
    """Name the first message after a gap that has no name, given the runs kept. Return its index, or -1."""
    begins_at_start = bool(runs) and runs[0].start == 0
    after_gap = len(runs[0]) if begins_at_start else 0
    kept = sum(len(run) for run in runs)
    for index in range(after_gap, kept):
        key = label_key(index)
        if key not in attributes:
            # Providers accept only letters, digits, `_` and `-` in a name.
            attributes[key] = f"{omitted}_earlier_message{'s' if omitted > 1 else ''}_omitted"
            return index
    return -1


def label_key(index: int) -> str:
    return f"{LABELLED_LIST}.{index}.{MessageAttributes.MESSAGE_NAME}"


def is_label(name: str) -> bool:
    return _LABEL.fullmatch(name) is not None


def _members(metadata: object) -> dict[str, Any] | None:
    """Of a mapping, or of a JSON object in text. None for anything else."""
    if isinstance(metadata, str):
        try:
            metadata = json.loads(metadata)
        except (ValueError, RecursionError):
            return None
    return metadata if isinstance(metadata, dict) else None
