"""Two hints that a model call omits messages.

One is a member of `metadata`, which Phoenix copies to datasets. The other is the name of the flat message
after the gap, which it shows on a span's first screen.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

from openinference.semconv.trace import MessageAttributes, SpanAttributes

from freshspan.conventions.kinds import Kind, kind_of
from freshspan.layout.attributes import METADATA_HINT
from freshspan.layout.lists import find_lists
from freshspan.spans import Span

#: The values of `Layout.hint`.
ABSENT, CREATED, JOINED = 0, 1, 2

LABELLED_LIST = SpanAttributes.LLM_INPUT_MESSAGES

_KEY = SpanAttributes.METADATA
_MEMBER = rf'"{METADATA_HINT}"\s*:\s*[0-9]+'
# As `add` writes it, and wherever a backend that dumps the object again may have put it.
_HINT = re.compile(rf"(?<=\{{){_MEMBER}(?:, ?)?|,\s*{_MEMBER}")
#: As `add` writes it, in text or in the `str` of a structured value.
_FIRST_MEMBER = re.compile(rf"""\s*\{{\s*["']{METADATA_HINT}["']\s*:\s*([1-9][0-9]{{0,5}})\s*[,}}]""")


def add(attributes: dict[str, Any], omitted: int) -> int:
    """Add the hint, unless `metadata` is something other than an object without one."""
    member = f'"{METADATA_HINT}": {omitted}'
    if _KEY not in attributes:
        attributes[_KEY] = f"{{{member}}}"
        return CREATED
    metadata = attributes[_KEY]
    if isinstance(metadata, dict) and METADATA_HINT not in metadata:
        attributes[_KEY] = {METADATA_HINT: omitted, **metadata}
        return JOINED
    if (
        isinstance(metadata, str)
        and METADATA_HINT not in metadata
        and (parsed := _object(metadata)) is not None
    ):
        attributes[_KEY] = metadata.replace("{", f"{{{member}, " if parsed else f"{{{member}", 1)
        return JOINED
    return ABSENT


def left_over(span: Span) -> int:
    """The count on a span that has lost freshspan's attributes, or 0.

    The application's own metadata may have this member too. Ours is the first member, is a positive
    integer, and stands only on a model call with a history.
    """
    attributes = span.attributes
    match = _KEY in attributes and _FIRST_MEMBER.match(str(attributes[_KEY]))
    if not match or kind_of(attributes) is not Kind.CALL:
        return 0
    found = find_lists(attributes, span.events, Kind.CALL)
    return int(match[1]) if found.histories or found.unreadable else 0


def remove(attributes: dict[str, Any], how: int) -> None:
    metadata = attributes.get(_KEY)
    if how == ABSENT or not isinstance(metadata, str | dict):
        return
    if isinstance(metadata, str):
        attributes[_KEY] = _HINT.sub("", metadata, count=1)
    else:
        attributes[_KEY] = {key: value for key, value in metadata.items() if key != METADATA_HINT}
    if how == CREATED and attributes[_KEY] in ("{}", {}):
        del attributes[_KEY]


def add_label(attributes: dict[str, Any], runs: Sequence[range], omitted: int) -> int:
    """Name the first message after a gap that has no name, given the runs kept. Return its index, or -1."""
    for index in range(len(runs[0]) if runs and not runs[0].start else 0, sum(map(len, runs))):
        if (key := label_key(index)) not in attributes:
            # Providers accept only letters, digits, `_` and `-` in a name.
            attributes[key] = f"{omitted}_earlier_message{'s' if omitted > 1 else ''}_omitted"
            return index
    return -1


def label_key(index: int) -> str:
    return f"{LABELLED_LIST}.{index}.{MessageAttributes.MESSAGE_NAME}"


def _object(text: str) -> dict[str, Any] | None:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None
