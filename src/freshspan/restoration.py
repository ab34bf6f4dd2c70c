"""Rebuild the original spans from bounded ones. It never guesses: what is not there is reported."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

from opentelemetry.sdk.trace import ReadableSpan

from freshspan import _sdk, hint, layout
from freshspan.attributes import BOOKKEEPING, CALL, FRESHNESS, HISTORY_SPAN, LAYOUT, LEDGER, MISSING, OMITTED
from freshspan.codecs import Found, Reading, reopen_lists
from freshspan.layout import Address, Layout, LayoutError, ListLayout


class ListState(NamedTuple):
    """How one list of a span was restored. Positions count in the original list."""

    length: int
    #: The items that the bounded span carried itself.
    carried: Sequence[int]
    #: The items that could not be found. The restored list has all the others, in order.
    gaps: Sequence[int]


@dataclass(frozen=True)
class Restored:
    """A span as far as it could be rebuilt, and what it lacks."""

    span: ReadableSpan
    #: How many messages it lacks; at least 1 if it is incomplete in any way.
    missing: int = 0
    reason: str = ""
    ledger: str | None = None
    call: int | None = None
    #: The calls of its ledger up to this one that are absent or damaged, if it is incomplete.
    missing_calls: Sequence[range] = ()
    #: Its lists, the flat history first. One that disagrees with the layout is not among them.
    lists: Mapping[Address, ListState] = field(default_factory=dict)

    def describe(self) -> str:
        """One line on an incomplete span, with no content."""
        line = f"span {self.span.context.span_id:016x}"
        if self.ledger:
            line += f" (call {self.call} of ledger {self.ledger})"
        line += f": {self.reason}"
        if self.missing_calls:
            runs = [
                f"{r.start}" if r.stop == r.start + 1 else f"{r.start}-{r.stop - 1}"
                for r in self.missing_calls
            ]
            line += f"; missing or damaged calls: {', '.join(runs[:20])}{', ...' if runs[20:] else ''}"
        return line


class MissingSpansError(LookupError):
    """Some spans cannot be rebuilt from the ones given.

    Attributes:
        incomplete: Those spans, each with what could be found and what is missing.
        span_ids: Their ids, in hexadecimal.
        missing_calls: For each ledger, the ranges of call numbers that are absent or damaged.
    """

    def __init__(self, incomplete: Sequence[Restored]) -> None:
        self.incomplete = incomplete
        self.span_ids = [f"{each.span.context.span_id:016x}" for each in incomplete]
        by_call = sorted(incomplete, key=lambda each: each.call or 0)
        self.missing_calls = {each.ledger: each.missing_calls for each in by_call if each.ledger}
        lines = [each.describe() for each in incomplete[:10]]
        if len(incomplete) > len(lines):
            lines.append(f"and {len(incomplete) - len(lines)} more")
        heading = f"{len(incomplete)} span(s) cannot be restored whole (partial=True returns what there is):"
        super().__init__("\n  ".join([heading, *lines]))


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
        #: By ledger and list, then by number: the earliest call that carries the item, and the item.
        self._items: dict[tuple[str, Address], dict[int, tuple[int, Any]]] = {}
        self._sound_calls: dict[str, set[int]] = {}
        for span in spans:
            self.add(span)

    def add(self, span: ReadableSpan) -> None:
        if LAYOUT not in _sdk.attributes_of(span):
            return
        with suppress(LayoutError):
            opened = _Opened.of(span)
            for entry, found in opened.sound:
                items = self._items.setdefault((opened.ledger, entry.address), {})
                numbers = layout.unpack_numbers(entry.numbers)
                for own, position in enumerate(entry.present()):
                    known = items.get(numbers[position])
                    if known is None or opened.call < known[0]:
                        items[numbers[position]] = (opened.call, found.item(own))
            if not opened.damaged and not opened.layout.ahead:
                self._sound_calls.setdefault(opened.ledger, set()).add(opened.call)

    def restore_all(self, spans: Iterable[ReadableSpan]) -> Iterator[Restored]:
        """Restore spans one at a time, leaving out those that only carried messages ahead."""
        return (self.restore(span) for span in spans if not is_history_span(span))

    def restore(self, span: ReadableSpan) -> Restored:
        attributes = _sdk.attributes_of(span)
        if not any(key in attributes for key in (FRESHNESS, LEDGER, LAYOUT)):
            return Restored(span)
        omitted = _integer(attributes.get(OMITTED))
        if LEDGER not in attributes and LAYOUT not in attributes:
            reason = "the lossy window never exported its earlier messages"
            return Restored(_as_stored(span, omitted), omitted, reason if omitted else "")
        try:
            return self._rebuild(span, _Opened.of(span), omitted)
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
        others = self._items.get((ledger, entry.address), {})
        own = {position: index for index, position in enumerate(entry.present())}
        items, gaps = [], []
        for position, number in enumerate(layout.unpack_numbers(entry.numbers)):
            if position in own:
                items.append(found.item(own[position]))
            elif number in others:
                items.append(others[number][1])
            else:
                gaps.append(position)
        return items, ListState(entry.length, list(own), gaps)

    def _missing_calls(self, opened: "_Opened") -> list[range]:
        sound = sorted(call for call in self._sound_calls.get(opened.ledger, ()) if call <= opened.call)
        return [range(a + 1, b) for a, b in pairwise([0, *sound, opened.call + 1]) if b > a + 1]


def is_history_span(span: ReadableSpan) -> bool:
    return span.name == HISTORY_SPAN and LEDGER in _sdk.attributes_of(span)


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
        opened = cls(ledger, _integer(attributes.get(CALL)), decoded, reading, [], [])
        by_address = {found.address: found for found in reading.lists}
        for entry in decoded.lists:
            found = by_address.get(entry.address)
            if found is not None and len(found) == sum(entry.presence[::2]):
                opened.sound.append((entry, found))
            else:
                opened.damaged.append((entry, found))
        return opened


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


def _integer(value: object) -> int:
    """A count as stored, which may be text (Zipkin) or a float (a dataframe). 0 if it is no count."""
    with suppress(ValueError, OverflowError):
        return max(int(float(str(value))), 0)
    return 0
