"""Rebuild the original spans from bounded ones. It never guesses: what is not there is reported."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from opentelemetry.sdk.trace import ReadableSpan

from freshspan import _sdk, hint, layout
from freshspan.attributes import (
    BOOKKEEPING,
    CALL,
    HISTORY_SPAN,
    LAYOUT,
    LEDGER,
    MISSING,
    OMITTED,
)
from freshspan.codecs import Found, Reading, reopen_lists
from freshspan.kinds import Kind, kind_of
from freshspan.layout import Address, Layout, LayoutError, ListLayout
from freshspan.restored import ListState, MissingSpansError, Restored
from freshspan.shelf import Positions, Shelf, holes, stretches

__all__ = ["Archive", "ListState", "MissingSpansError", "Restored", "is_history_span", "restore"]

_MAX_COUNT = 2**53


def restore(spans: Iterable[ReadableSpan], *, partial: bool = False) -> list[ReadableSpan]:
    """Return the spans as they were before freshspan bounded them, in the order given.

    The order does not matter to the result, but every span of a conversation since it was last fresh
    must be there. Other spans pass through, and `freshspan.history` spans are used up.

    Raises:
        MissingSpansError: Some span lacks messages. With `partial=True` it is returned instead, with
            what could be found and a `freshspan.missing` count.
    """
    spans = list(spans)
    results = list(Archive(spans).restore_all(spans))
    incomplete = [result for result in results if result.missing]
    if incomplete and not partial:
        raise MissingSpansError(incomplete)
    return [result.span for result in results]


class Archive:
    """The messages of a set of bounded spans, each held once, from which any of them can be restored."""

    def __init__(self, spans: Iterable[ReadableSpan] = ()) -> None:
        self._shelves: dict[tuple[str, Address], Shelf] = {}
        self._sound_calls: dict[str, set[int]] = {}
        #: For each ledger that was asked about, the calls that are not among those.
        self._lost_calls: dict[str, list[range]] = {}
        for span in spans:
            self.add(span)

    def add(self, span: ReadableSpan) -> None:
        if LAYOUT not in _sdk.attributes_of(span):
            return
        with suppress(LayoutError):
            opened = _Opened.of(span)
            for entry, found in opened.sound:
                shelf = self._shelves.setdefault((opened.ledger, entry.address), Shelf())
                carried = (number for each in stretches(entry) if each.is_carried for number in each.numbers)
                for own, number in enumerate(carried):
                    if shelf.wants(number, opened.call):
                        shelf.put(number, opened.call, found.item(own))
            if not opened.damaged and not opened.layout.ahead:
                self._sound_calls.setdefault(opened.ledger, set()).add(opened.call)
                self._lost_calls.pop(opened.ledger, None)

    def restore_all(self, spans: Iterable[ReadableSpan]) -> Iterator[Restored]:
        """Restore spans one at a time, leaving out those that only carried messages ahead."""
        return (self.restore(span) for span in spans if not is_history_span(span))

    def restore(self, span: ReadableSpan) -> Restored:
        attributes = _sdk.attributes_of(span)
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

    def _rebuild(self, span: ReadableSpan, opened: "_Opened", omitted: int) -> Restored:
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

    def _gather(self, ledger: str, entry: ListLayout, found: Found) -> tuple[list[Any], ListState]:
        shelf = self._shelves.get((ledger, entry.address)) or Shelf()
        items: list[Any] = []
        carried: list[int] = []
        gaps: list[range] = []
        for position, numbers, is_carried in stretches(entry):
            if is_carried:
                items += map(found.item, range(len(carried), len(carried) + len(numbers)))
                carried += range(position, position + len(numbers))
                continue
            held = shelf.held(numbers)
            items += map(shelf.items.__getitem__, held)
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


def is_history_span(span: ReadableSpan) -> bool:
    return span.name == HISTORY_SPAN and LEDGER in _sdk.attributes_of(span)


def is_beyond_restoring(span: ReadableSpan) -> bool:
    """Whether the span says that it lacks messages, and has nothing left by which to find them."""
    attributes = _sdk.attributes_of(span)
    return attributes.keys().isdisjoint(BOOKKEEPING) and bool(_without_bookkeeping(span, attributes).missing)


class _Opened(NamedTuple):
    """A bounded span, with each list matched against its layout."""

    ledger: str
    call: int
    layout: Layout
    reading: Reading
    sound: list[tuple[ListLayout, Found]]
    damaged: list[tuple[ListLayout, Found | None]]

    @classmethod
    def of(cls, span: ReadableSpan) -> "_Opened":
        attributes = _sdk.attributes_of(span)
        ledger = str(attributes.get(LEDGER))
        decoded = layout.decode(attributes.get(LAYOUT), ledger)
        reading = reopen_lists(attributes, _sdk.events_of(span), [entry.address for entry in decoded.lists])
        opened = cls(ledger, _integer(attributes.get(CALL)) or 0, decoded, reading, [], [])
        by_address = {found.address: found for found in reading.lists}
        for entry in decoded.lists:
            found = by_address.get(entry.address)
            if found is not None and len(found) == sum(entry.presence[::2]):
                opened.sound.append((entry, found))
            else:
                opened.damaged.append((entry, found))
        return opened


def _without_bookkeeping(span: ReadableSpan, attributes: Mapping[str, Any]) -> Restored:
    """A span that was never bounded, unless something on it says otherwise."""
    if MISSING in attributes:
        missing = _integer(attributes[MISSING]) or 1
        return Restored(span, missing, f"an earlier restore lacked {missing} of its messages")
    if (hinted := hint.read(attributes)) and kind_of(attributes) is Kind.CALL:
        missing = _integer(hinted) or 1
        return Restored(_as_stored(span, missing), missing, "its freshspan.* attributes were removed")
    return Restored(span)


def _as_stored(span: ReadableSpan, missing: int) -> ReadableSpan:
    """A span that has no layout to go by, less freshspan's additions."""
    attributes = dict(_sdk.attributes_of(span))
    hint.remove(attributes, hint.CREATED if missing else hint.ABSENT)
    return _finished(span, attributes, span.events, missing)


def _finished(
    span: ReadableSpan, attributes: dict[str, Any], events: Sequence[Any], missing: int
) -> ReadableSpan:
    for key in BOOKKEEPING:
        attributes.pop(key, None)
    if missing:
        attributes[MISSING] = missing
    return _sdk.copy_with(span, attributes, events)


def _integer(value: object) -> int | None:
    """A count as stored, which may be text (Zipkin) or a float (a dataframe). None if it is no count."""
    with suppress(ValueError, OverflowError):
        if 0 <= (number := int(float(str(value)))) <= _MAX_COUNT:
            return number
    return None
