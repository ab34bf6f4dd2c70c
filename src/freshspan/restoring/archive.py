"""File what bounded spans carry, and rebuild each of them from that."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace

from freshspan.layout import LayoutError
from freshspan.layout.attributes import BOOKKEEPING, CALL, HISTORY_SPAN, LAYOUT, LEDGER, OMITTED, POOL
from freshspan.layout.pieces import MAX_TEXT_BYTES
from freshspan.restoring import without_layout
from freshspan.restoring.calls import SoundCalls
from freshspan.restoring.filling import FillsTooLarge
from freshspan.restoring.items import ItemIndex
from freshspan.restoring.opened import Opened, count_in
from freshspan.restoring.pieces import PieceIndex
from freshspan.restoring.previews import Previewer
from freshspan.restoring.rebuilding import Rebuilder
from freshspan.restoring.results import MissingSpansError, Restored
from freshspan.spans import Span


class Archive:
    """What a set of bounded spans carries, each thing held once, from which any of them can be restored.

    Spans may be added in any order, holders among them. Adding and restoring may take turns.
    """

    def __init__(self, spans: Iterable[Span] = ()) -> None:
        self._pieces = PieceIndex()
        self._items = ItemIndex()
        self._calls = SoundCalls()
        self._rebuilder: Rebuilder | None = None
        self._previewer: Previewer | None = None
        for span in spans:
            self.add(span)

    def add(self, span: Span) -> None:
        if LAYOUT not in span.attributes:
            return
        try:
            opened = Opened(span)
        except LayoutError:
            return
        # The span may fill a gap, or have a newer copy than one that was chosen.
        self._rebuilder = self._previewer = None
        self._pieces.add(opened)
        if not opened.layout.lists:
            return
        lists = opened.lists(opened.span, opened.layout.lists)
        for entry, found in lists.sound:
            self._items.add(opened, entry, found)
        self._items.add_loans(opened)
        if not lists.damaged and not opened.layout.ahead:
            self._calls.add(opened.ledger, opened.call)

    def restore_all(self, spans: Iterable[Span]) -> Iterator[Restored]:
        """Restore spans one at a time, leaving out those that only carried messages ahead."""
        return (self.restore(span) for span in spans if not is_history_span(span))

    def restore_spans(self, spans: Iterable[Span], *, partial: bool) -> list[Span]:
        """Raises `MissingSpansError` if a span is incomplete, unless `partial`."""
        results = list(self.restore_all(spans))
        if not partial and (incomplete := [result for result in results if result.missing]):
            raise MissingSpansError(incomplete)
        return [result.span for result in results]

    def restore(self, span: Span, *, max_bytes: float = math.inf, notes_in_lists: bool = True) -> Restored:
        """The span as it was made, or as much of it as there is, with a note in each gap.

        Args:
            max_bytes: If about this much more would have to be put back, stop early and put back nothing.
                The result is then incomplete, and `is_too_large`.
            notes_in_lists: False for a caller that shows absent messages, tools and instructions in its own
                way, from `Restored.lists`. Gaps inside values get their notes either way.
        """
        if not is_bounded(span):
            return without_layout.unbounded(span, notes_in_lists)
        omitted = count_in(span.attributes.get(OMITTED))
        if omitted is not None and span.attributes.keys().isdisjoint((LEDGER, CALL, POOL, LAYOUT)):
            return without_layout.lossy(span, omitted, notes_in_lists)
        try:
            opened = Opened(span)
        except LayoutError as error:
            return without_layout.damaged(span, omitted or 0, str(error), notes_in_lists)
        self._rebuilder = self._rebuilder or Rebuilder(self._pieces, self._items)
        try:
            restored = self._rebuilder.rebuild(opened, max_bytes, notes_in_lists)
        except FillsTooLarge:
            return _too_large(opened, omitted or 0, max_bytes, notes_in_lists)
        if restored.missing and opened.ledger:
            return replace(restored, missing_calls=self._calls.lacking(opened.ledger, opened.call))
        return restored

    def preview(
        self, span: Span, is_wanted: Callable[[str], bool], may_be_cut: Collection[str], length: int
    ) -> Span | None:
        """A bounded span with only the wanted attributes, restored. None if those cannot all be had.

        An attribute in `may_be_cut` may end at its first gap, if at least `length` characters come before it.
        """
        self._previewer = self._previewer or Previewer(self._pieces, self._items)
        try:
            return self._previewer.preview(Opened(span), is_wanted, may_be_cut, length)
        except (LayoutError, FillsTooLarge):
            return None


def as_incomplete(span: Span, reason: str) -> Restored:
    """A span whose sources could not be had: what it shows alone, with gap notes and this reason.

    A span that needs no other comes back whole.
    """
    restored = Archive([span]).restore(span)
    return replace(restored, reason=reason, missing_calls=()) if restored.missing else restored


def _too_large(opened: Opened, omitted: int, max_bytes: float, notes_in_lists: bool) -> Restored:
    size = f"more than {max_bytes:,.0f} bytes" if max_bytes < MAX_TEXT_BYTES else "an absurd size"
    reason = f"it would restore to {size}"
    try:
        restored = Rebuilder(PieceIndex(), ItemIndex()).rebuild(opened, math.inf, notes_in_lists)
    except FillsTooLarge:
        # It is too large even as it is stored.
        restored = without_layout.damaged(opened.span, omitted, reason, notes_in_lists)
    return replace(restored, reason=reason, missing_holders=(), is_too_large=True)


def is_history_span(span: Span) -> bool:
    return span.name == HISTORY_SPAN and LEDGER in span.attributes


def is_bounded(span: Span) -> bool:
    return not span.attributes.keys().isdisjoint(BOOKKEEPING)


def group_of(span: Span) -> tuple[str, str] | None:
    """An attribute and its value, which all the spans that this one may need have too, except holders."""
    for key in (POOL, LEDGER):
        if key in span.attributes:
            return key, str(span.attributes[key])
    return None
