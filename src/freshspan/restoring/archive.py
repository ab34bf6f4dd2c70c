"""File what bounded spans carry, and rebuild each of them from that."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from freshspan import layout
from freshspan.layout import Address, Layout, LayoutError, ListLayout, hint
from freshspan.layout.attributes import (
    BOOKKEEPING,
    CALL,
    HISTORY_SPAN,
    LAYOUT,
    LEDGER,
    MISSING,
    OMITTED,
)
from freshspan.layout.lists import SpanList, SplitSpan, reopen_lists
from freshspan.restoring.item_index import ItemIndex, Positions, holes, stretches
from freshspan.restoring.results import ListState, MissingSpansError, Restored
from freshspan.spans import Span

_MAX_COUNT = 2**53


class Archive:
    """The messages of a set of bounded spans, each held once, from which any of them can be restored."""

    def __init__(self, spans: Iterable[Span] = ()) -> None:
        self._indexes: dict[tuple[str, Address], ItemIndex] = {}
        self._sound_calls: dict[str, set[int]] = {}
        #: For each ledger that was asked about, the calls that are not among those.
        self._lost_calls: dict[str, list[range]] = {}
        for span in spans:
            self.add(span)

    def add(self, span: Span) -> None:
        if LAYOUT not in span.attributes:
            return
        with suppress(LayoutError):
            opened = _Opened.of(span)
            for entry, found in opened.sound:
                index = self._indexes.setdefault((opened.ledger, entry.address), ItemIndex())
                carried = (number for each in stretches(entry) if each.is_carried for number in each.numbers)
                for own, number in enumerate(carried):
                    if index.wants(number, opened.call):
                        index.put(number, opened.call, found.item(own))
            if not opened.damaged and not opened.layout.ahead:
                self._sound_calls.setdefault(opened.ledger, set()).add(opened.call)
                self._lost_calls.pop(opened.ledger, None)

    def restore_all(self, spans: Iterable[Span]) -> Iterator[Restored]:
        """Restore spans one at a time, leaving out those that only carried messages ahead."""
        return (self.restore(span) for span in spans if not is_history_span(span))

    def restore_spans(self, spans: Iterable[Span], *, partial: bool) -> list[Span]:
        """Raises `MissingSpansError` if a span is incomplete, unless `partial`."""
        results = list(self.restore_all(spans))
        if not partial and (incomplete := [result for result in results if result.missing]):
            raise MissingSpansError(incomplete)
        return [result.span for result in results]

    def restore(self, span: Span) -> Restored:
        attributes = span.attributes
        if attributes.keys().isdisjoint(BOOKKEEPING):
            return _without_bookkeeping(span, attributes)
        omitted = _integer(attributes.get(OMITTED))
        if attributes.keys().isdisjoint((LEDGER, CALL, LAYOUT)) and omitted is not None:
            reason = "the lossy window never exported its earlier messages"
            return Restored(_as_stored(span, omitted), omitted, reason if omitted else "")
        try:
            return self._rebuild(span, _Opened.of(span), omitted or 0)
        except LayoutError as error:
            return Restored(_as_stored(span, omitted or 1), omitted or 1, str(error))

    def _rebuild(self, span: Span, opened: "_Opened", omitted: int) -> Restored:
        body, lists = opened.reading.body(), {}
        for _, found in opened.damaged:
            if found is not None:
                found.leave(body)
        for entry, found in opened.sound:
            items, state = self._gather(opened.ledger, entry, found)
            lists[entry.address] = state
            if len(state.carried) == entry.length and not entry.indices:
                found.leave(body)
            else:
                found.write(body, items, None if state.gaps else entry)
        attributes = body.spliced()
        hint.remove(attributes, opened.layout.hint)

        missing = next(filter(None, (len(state.gaps) for state in lists.values())), 0)
        reason = f"{missing} of its messages or tools are on no span given" if missing else ""
        if opened.damaged:
            missing = max(missing, omitted, 1)
            reason = f"its {opened.damaged[0][0].attribute or 'events'} changed after export"
        restored = _finished(span, attributes, body.events, missing)
        missing_calls = self._missing_calls(opened) if missing else ()
        return Restored(restored, missing, reason, opened.ledger, opened.call, missing_calls, lists)

    def _gather(self, ledger: str, entry: ListLayout, found: SpanList) -> tuple[list[Any], ListState]:
        index = self._indexes.get((ledger, entry.address)) or ItemIndex()
        items: list[Any] = []
        carried: list[int] = []
        gaps: list[range] = []
        for position, numbers, is_carried in stretches(entry):
            if is_carried:
                items += map(found.item, range(len(carried), len(carried) + len(numbers)))
                carried += range(position, position + len(numbers))
                continue
            held = index.held(numbers)
            items += map(index.items.__getitem__, held)
            if len(held) < len(numbers):
                shift = position - numbers.start
                gaps += (range(hole.start + shift, hole.stop + shift) for hole in holes(held, numbers))
        return items, ListState(entry.length, carried, Positions(gaps))

    def _missing_calls(self, opened: "_Opened") -> list[range]:
        if opened.ledger not in self._lost_calls:
            sound = sorted(self._sound_calls.get(opened.ledger, set()) - {0})
            self._lost_calls[opened.ledger] = holes(sound, range(1, _MAX_COUNT + 1))
        lost = self._lost_calls[opened.ledger]
        lost = lost[: bisect_right(lost, opened.call, key=lambda run: run.start)]
        return [*lost[:-1], *(range(run.start, min(run.stop, opened.call + 1)) for run in lost[-1:])]


def is_history_span(span: Span) -> bool:
    return span.name == HISTORY_SPAN and LEDGER in span.attributes


def is_bounded(span: Span) -> bool:
    return not span.attributes.keys().isdisjoint(BOOKKEEPING)


def group_of(span: Span) -> tuple[str, str] | None:
    """An attribute and its value, which all the spans that this one may need have too."""
    return (LEDGER, str(span.attributes[LEDGER])) if LEDGER in span.attributes else None


class _Opened(NamedTuple):
    """A bounded span, with each list matched against its layout."""

    ledger: str
    call: int
    layout: Layout
    reading: SplitSpan
    sound: list[tuple[ListLayout, SpanList]]
    damaged: list[tuple[ListLayout, SpanList | None]]

    @classmethod
    def of(cls, span: Span) -> "_Opened":
        attributes = span.attributes
        ledger = str(attributes.get(LEDGER))
        decoded = layout.decode(attributes.get(LAYOUT), ledger)
        reading = reopen_lists(attributes, span.events, [entry.address for entry in decoded.lists])
        opened = cls(ledger, _integer(attributes.get(CALL)) or 0, decoded, reading, [], [])
        by_address = {found.address: found for found in reading.lists}
        for entry in decoded.lists:
            found = by_address.get(entry.address)
            if found is not None and len(found) == sum(entry.presence[::2]):
                opened.sound.append((entry, found))
            else:
                opened.damaged.append((entry, found))
        return opened


def _without_bookkeeping(span: Span, attributes: Mapping[str, Any]) -> Restored:
    """A span that was never bounded, unless something on it says otherwise."""
    if MISSING in attributes:
        missing = _integer(attributes[MISSING]) or 1
        return Restored(span, missing, f"an earlier restore lacked {missing} of its messages")
    if missing := hint.left_over(span):
        return Restored(_as_stored(span, missing), missing, "its freshspan.* attributes were removed")
    return Restored(span)


def _as_stored(span: Span, missing: int) -> Span:
    """A span that has no layout to go by, less freshspan's additions."""
    attributes = dict(span.attributes)
    hint.remove(attributes, hint.CREATED if missing else hint.ABSENT)
    return _finished(span, attributes, span.events, missing)


def _finished(span: Span, attributes: dict[str, Any], events: Sequence[Any], missing: int) -> Span:
    for key in BOOKKEEPING:
        attributes.pop(key, None)
    if missing:
        attributes[MISSING] = missing
    return span.with_content(attributes, events)


def _integer(value: object) -> int | None:
    """A count as stored, which may be text (Zipkin) or a float (a dataframe). None if it is no count."""
    with suppress(ValueError, OverflowError):
        if 0 <= (number := int(float(str(value)))) <= _MAX_COUNT:
            return number
    return None
