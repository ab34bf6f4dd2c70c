"""Spans that have no layout to go by: never bounded, bounded by the `lossy` window, or damaged."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from freshspan.conventions.lists import ListKind
from freshspan.conventions.roles import INSTRUCTION
from freshspan.layout import hint
from freshspan.layout.attributes import MISSING
from freshspan.layout.lists import find_lists
from freshspan.layout.pieces import notes
from freshspan.layout.recognising import kind_of_span
from freshspan.restoring.gap_notes import counted
from freshspan.restoring.list_notes import with_notes
from freshspan.restoring.opened import count_in
from freshspan.restoring.results import Restored, finished
from freshspan.spans import Span


def unbounded(span: Span, notes_in_lists: bool) -> Restored:
    """A span without freshspan's attributes is whole, unless something else on it says otherwise."""
    if MISSING in span.attributes:
        missing = count_in(span.attributes[MISSING]) or 1
        return Restored(span, missing, f"an earlier restore found {counted(missing, 'thing')} missing")
    if omitted := hint.left_over(span):
        return damaged(span, omitted, "its freshspan.* attributes were removed", notes_in_lists)
    return Restored(span)


def lossy(span: Span, omitted: int, notes_in_lists: bool) -> Restored:
    if not omitted:
        return Restored(finished(span, 0))
    span = _with_history_noted(span, omitted, notes_in_lists)
    reason = "the lossy window never exported its earlier messages"
    return Restored(finished(span, omitted), omitted, reason, missing_messages=omitted)


def damaged(span: Span, omitted: int, reason: str, notes_in_lists: bool) -> Restored:
    """`omitted` is how many messages it left out, if it still says so."""
    span, holes = _with_gap_notes(span)
    span = _with_history_noted(span, omitted, notes_in_lists)
    missing = max(omitted + holes, 1)
    return Restored(finished(span, missing), missing, reason, missing_messages=omitted)


def _with_history_noted(span: Span, omitted: int, notes_in_lists: bool) -> Span:
    """Put a note in place of the hint. It stands after the instructions, where windows make their cut."""
    attributes = dict(span.attributes)
    hint.remove(attributes, hint.CREATED)
    if not omitted or not notes_in_lists:
        return span.with_content(attributes, span.events)
    reading = find_lists(attributes, span.events, kind_of_span(span), frozenset([ListKind.HISTORY]))
    body = reading.body()
    for found in reading.lists:
        items = [found.item(position) for position in range(len(found))]
        instructions = len(found) - len(found.outline.roles.lstrip(INSTRUCTION))
        found.write(body, with_notes(found, items, {instructions: omitted}))
    return span.with_content(body.spliced(), body.events)


def _with_gap_notes(span: Span) -> tuple[Span, int]:
    """Nothing will fill this span's holes, so its notes should say `missing`. Also return their count."""
    attributes, count = _as_gap_notes(span.attributes)
    events = []
    for event in span.events:
        in_event, more = _as_gap_notes(event.attributes or {})
        events.append(replace(event, attributes=in_event) if more else event)
        count += more
    return span.with_content(attributes, events), count


def _as_gap_notes(attributes: Mapping[str, Any]) -> tuple[dict[str, Any], int]:
    changed, count = dict(attributes), 0
    for key, value in attributes.items():
        if isinstance(value, str) and notes.START in value:
            changed[key], more = notes.as_gap_notes(value)
            count += more
    return changed, count
