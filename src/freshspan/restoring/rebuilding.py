"""Rebuild one span by its layout: fill the holes of its texts, and then put its lists back."""

from freshspan.layout import Address, ListLayout, hint
from freshspan.layout.lists import SpanBuilder, SpanList
from freshspan.layout.pieces import notes
from freshspan.restoring import gap_notes
from freshspan.restoring.filling import HoleFiller
from freshspan.restoring.gathering import GatheredList, ItemGatherer
from freshspan.restoring.items import ItemIndex
from freshspan.restoring.list_notes import with_notes
from freshspan.restoring.opened import MatchedText, Opened
from freshspan.restoring.pieces import PieceIndex
from freshspan.restoring.results import ListState, Restored, finished
from freshspan.restoring.shortfall import Shortfall
from freshspan.spans import Span, changed_content


class Rebuilder:
    """It remembers what it has looked up, so make a new one when either index changes."""

    def __init__(self, pieces: PieceIndex, items: ItemIndex) -> None:
        self._filler = HoleFiller(pieces)
        self._gatherer = ItemGatherer(items, self._filler)

    def rebuild(self, opened: Opened, room: float, notes_in_lists: bool) -> Restored:
        """Raises `FillsTooLarge` if more than `room` bytes would be put back."""
        shortfall = Shortfall()
        filled = self._filler.fill(opened, opened.texts, room)
        shortfall.add_filled(filled)
        room -= filled.size

        matched = opened.lists(filled.span, opened.layout.lists)
        body = matched.reading.body()
        states: dict[Address, ListState] = {}
        for entry, found in matched.sound:
            gathered = self._gatherer.gather(opened.ledger, entry, found, room)
            room -= gathered.size
            states[entry.address] = gathered.state
            shortfall.add_list(entry, gathered)
            _write(body, entry, found, gathered, notes_in_lists)
        for entry, damaged in matched.damaged:
            shortfall.add_damaged_list(entry)
            if damaged is not None:
                _write_damaged(body, entry, damaged, notes_in_lists)
        attributes = body.spliced()
        hint.remove(attributes, opened.layout.hint)
        span = filled.span.with_content(attributes, body.events)

        for text in opened.texts:
            if text.has_changed:
                shortfall.add_changed_text(text)
                span = _with_changed_text_noted(span, text)
        reason = shortfall.reason()
        if reason and opened.has_unordered_events:
            reason = "Jaeger lost the order of its events"
        return Restored(
            finished(span, shortfall.count),
            missing=shortfall.count,
            reason=reason,
            ledger=opened.ledger,
            call=opened.call or None,
            lists=states,
            with_holes=frozenset(shortfall.with_holes),
            missing_messages=shortfall.messages,
            missing_holders=[(holder.trace_id, holder.span_id) for holder in sorted(shortfall.holders)],
        )


def _write(
    body: SpanBuilder, entry: ListLayout, found: SpanList, gathered: GatheredList, notes_in_lists: bool
) -> None:
    gaps = gathered.state.gaps
    if gaps and notes_in_lists:
        found.write(body, with_notes(found, gathered.items, gaps.among_the_rest()))
    elif gaps:
        found.write(body, gathered.items)
    elif entry.carried < entry.length or entry.indices:
        found.write(body, gathered.items, entry)
    else:
        found.leave(body)


def _write_damaged(body: SpanBuilder, entry: ListLayout, found: SpanList, notes_in_lists: bool) -> None:
    """Its numbers cannot be trusted, so it keeps the items that it has. The note stands at its first gap."""
    left_out = entry.length - entry.carried
    if left_out and notes_in_lists:
        items = [found.item(position) for position in range(len(found))]
        first_gap = min(entry.presence[0], len(items))
        found.write(body, with_notes(found, items, {first_gap: left_out}))
    else:
        found.leave(body)


def _with_changed_text_noted(span: Span, text: MatchedText) -> Span:
    """Nothing says any more where the text's holes are. But its notes do, and else JSON can take one."""
    at, name = text.layout.event, text.layout.attribute
    if at >= len(span.events):
        return span
    value = (span.attributes if at < 0 else span.events[at].attributes or {}).get(name)
    if not isinstance(value, str):
        return span
    value, _ = notes.as_gap_notes(value)
    if not notes.has_gap_note(value):
        value = gap_notes.inside_json(notes.gap_note("parts"), value) or value
    return span.with_content(*changed_content(span.attributes, span.events, {at: {name: value}}))
