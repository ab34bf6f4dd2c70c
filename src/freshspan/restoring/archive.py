"""File what bounded spans carry, and rebuild each of them from that."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from freshspan.layout import Address, LayoutError, ListLayout, hint
from freshspan.layout.attributes import (
    BOOKKEEPING,
    CALL,
    HISTORY_SPAN,
    LAYOUT,
    LEDGER,
    MISSING,
    OMITTED,
    POOL,
    REASON,
    UNORDERED,
)
from freshspan.layout.lists import SpanList
from freshspan.restoring.item_index import ItemIndex, Positions, carried_numbers, holes, stretches
from freshspan.restoring.opened import MAX_COUNT, Opened, count_in, may_have_holes, texts_in
from freshspan.restoring.pieces import PieceIndexes
from freshspan.restoring.results import ListState, MissingSpansError, Restored
from freshspan.spans import Span

_RECENT_SOURCES = 8


class Archive:
    """What a set of bounded spans carries, each thing held once, from which any of them can be restored."""

    def __init__(self, spans: Iterable[Span] = ()) -> None:
        self._items: dict[tuple[str | None, Address], ItemIndex] = {}
        self._pieces = PieceIndexes()
        self._sound_calls: dict[str | None, set[int]] = {}
        #: For each ledger that was asked about, the calls that are not among those.
        self._lost_calls: dict[str | None, list[range]] = {}
        # Neighbours in a list mostly come from the same span.
        self._filled_items = lru_cache(maxsize=_RECENT_SOURCES)(partial(_filled_items, self._pieces))
        for span in spans:
            self.add(span)

    def add(self, span: Span) -> None:
        if LAYOUT not in span.attributes:
            return
        with suppress(LayoutError):
            opened = Opened(span)
            self._filled_items.cache_clear()
            for text in opened.texts:
                for number, template in text.matcher.given if text.template else ():
                    self._pieces.of(opened.pool).add(number, text.family, span.start_time, template)
            if opened.layout.lists:
                self._add_items(opened)

    def _add_items(self, opened: Opened) -> None:
        lists, with_holes = (
            opened.lists(opened.span.attributes, opened.span.events),
            opened.texts_with_holes(),
        )
        for entry, found in lists.sound:
            index, texts = (
                self._items.setdefault((opened.ledger, entry.address), ItemIndex()),
                texts_in(entry, with_holes),
            )
            for own, number in enumerate(carried_numbers(entry)):
                if not index.wants(number, opened.call):
                    continue
                if may_have_holes(item := found.item(own), entry, texts):
                    index.defer(number, opened)
                else:
                    index.put(number, opened.call, item)
        if not lists.damaged and not opened.layout.ahead:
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
        omitted = count_in(attributes.get(OMITTED))
        if attributes.keys().isdisjoint((LEDGER, CALL, POOL, LAYOUT)) and omitted is not None:
            reason = "the lossy window never exported its earlier messages"
            return Restored(_as_stored(span, omitted), omitted, reason if omitted else "")
        try:
            return self._rebuild(Opened(span), omitted or 0)
        except LayoutError as error:
            return Restored(_as_stored(span, omitted or 1), omitted or 1, str(error))

    def _rebuild(self, opened: Opened, omitted: int) -> Restored:
        span, incomplete, lacking = opened.filled(self._pieces.of(opened.pool), opened.texts)
        matched, lists = opened.lists(span.attributes, span.events), {}
        body = matched.reading.body()
        for _, found in matched.damaged:
            if found is not None:
                found.leave(body)
        for entry, found in matched.sound:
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
        if incomplete and not missing:
            missing, name = max(lacking, 1), incomplete[0].layout.attribute
            reason = f"{lacking} piece(s) of its {name} are on no span given"
            if lacking < 1:
                reason = (
                    f"its {name} {'would restore to an absurd size' if lacking else 'changed after export'}"
                )
        if matched.damaged:
            missing = max(missing, omitted, 1)
            reason = f"its {matched.damaged[0][0].attribute or 'events'} changed after export"
        holed = frozenset(text.layout.attribute for text in incomplete)
        restored = _finished(span, attributes, body.events, missing)
        missing_calls = self._missing_calls(opened) if missing and opened.ledger else ()
        return Restored(
            restored, missing, reason, opened.ledger, opened.call or None, missing_calls, lists, holed
        )

    def _gather(self, ledger: str | None, entry: ListLayout, found: SpanList) -> tuple[list[Any], ListState]:
        index = self._items.get((ledger, entry.address)) or ItemIndex()
        items: list[Any] = []
        carried: list[int] = []
        gaps: list[range] = []
        for position, numbers, is_carried in stretches(entry):
            if is_carried:
                items += map(found.item, range(len(carried), len(carried) + len(numbers)))
                carried += range(position, position + len(numbers))
                continue
            for number, sources in index.deferred(numbers):
                self._resolve(index, entry.address, number, sources)
            held = index.held(numbers)
            items += map(index.items.__getitem__, held)
            if len(held) < len(numbers):
                shift = position - numbers.start
                gaps += (range(hole.start + shift, hole.stop + shift) for hole in holes(held, numbers))
        return items, ListState(entry.length, carried, Positions(gaps))

    def _resolve(self, index: ItemIndex, address: Address, number: int, sources: list[Opened]) -> None:
        for source in sorted(sources, key=lambda each: each.call):
            if (item := self._filled_items(source).get((address, number))) is not None:
                index.put(number, source.call, item)
                return

    def _missing_calls(self, opened: Opened) -> list[range]:
        if opened.ledger not in self._lost_calls:
            sound = sorted(self._sound_calls.get(opened.ledger, set()) - {0})
            self._lost_calls[opened.ledger] = holes(sound, range(1, MAX_COUNT + 1))
        lost = self._lost_calls[opened.ledger]
        lost = lost[: bisect_right(lost, opened.call, key=lambda run: run.start)]
        return [*lost[:-1], *(range(run.start, min(run.stop, opened.call + 1)) for run in lost[-1:])]


def is_history_span(span: Span) -> bool:
    return span.name == HISTORY_SPAN and LEDGER in span.attributes


def is_bounded(span: Span) -> bool:
    return not span.attributes.keys().isdisjoint(BOOKKEEPING)


def group_of(span: Span) -> tuple[str, str] | None:
    """An attribute and its value, which all the spans that this one may need have too."""
    return next(((key, str(span.attributes[key])) for key in (POOL, LEDGER) if key in span.attributes), None)


def _filled_items(pieces: PieceIndexes, opened: Opened) -> dict[tuple[Address, int], Any]:
    """The span's items that are whole once its holes are filled."""
    in_lists = [text for entry in opened.layout.lists for text in texts_in(entry, opened.texts)]
    span, incomplete, _ = opened.filled(pieces.of(opened.pool), in_lists)
    items = {}
    for entry, found in opened.lists(span.attributes, span.events).sound:
        texts = texts_in(entry, incomplete)
        for own, number in enumerate(carried_numbers(entry)):
            if not may_have_holes(item := found.item(own), entry, texts):
                items[entry.address, number] = item
    return items


def _without_bookkeeping(span: Span, attributes: Mapping[str, Any]) -> Restored:
    """A span that was never bounded, unless something on it says otherwise."""
    if MISSING in attributes:
        missing = count_in(attributes[MISSING]) or 1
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
    for key in (*BOOKKEEPING, UNORDERED, MISSING, REASON):
        attributes.pop(key, None)
    if missing:
        attributes[MISSING] = missing
    return span.with_content(attributes, events)
