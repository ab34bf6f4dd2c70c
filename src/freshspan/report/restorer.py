"""Restore the bounded spans of a spool, one group at a time, and count how that goes."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable

from freshspan.layout.attributes import FRESH, FRESHNESS, LAYOUT
from freshspan.report.findings import Bounded
from freshspan.report.spool import Load, Spool
from freshspan.restoring import Archive, Restored, group_of, holders_of, is_bounded, is_history_span
from freshspan.sources.selection import Ids, ids_of
from freshspan.spans import Span
from freshspan.spans.sizes import span_size

#: How many incomplete spans get a line of their own.
_EXPLAINED = 3


class Restorer:
    def __init__(self, spool: Spool) -> None:
        self._spool, self._bounded = spool, Bounded()
        #: The numbers of each group's spans, and the holders that those name.
        self._groups: dict[Hashable, list[int]] = defaultdict(list)
        self._holders: dict[Hashable, set[Ids]] = defaultdict(set)
        #: A program that seeds `random` repeats its ids, so there may be several spans with a holder's.
        self._numbers_by_ids: dict[Ids, list[int]] = defaultdict(list)
        #: The wanted spans that are still to be counted, and whether each is of the `lossy` window.
        self._pending: dict[int, bool] = {}
        #: By number, the size of each bounded span once restored.
        self.sizes: dict[int, int] = {}

    def add(self, number: int, span: Span, wanted: bool) -> None:
        if not is_bounded(span):
            return
        group = group_of(span)
        self._groups[group or number].append(number)
        self._numbers_by_ids[ids_of(span)].append(number)
        if holders := holders_of(span):
            self._holders[group].update(holders)
        if is_history_span(span):
            self.sizes[number] = 0
        elif wanted:
            self._pending[number] = group is None and LAYOUT not in span.attributes
            self._bounded.spans += 1
            self._bounded.fresh += span.attributes.get(FRESHNESS) == FRESH

    def count(self, number: int, restored: Restored) -> None:
        """Take a span that has been restored elsewhere, to save doing it again."""
        if number not in self._pending:
            return
        bounded = self._bounded
        is_lossy = self._pending.pop(number)
        self.sizes[number] = span_size(restored.span)
        if not restored.missing:
            bounded.restorable += 1
        elif is_lossy:
            bounded.lossy += 1
        elif len(bounded.incomplete) < _EXPLAINED:
            bounded.incomplete.append(restored.describe())

    def finish(self) -> Bounded | None:
        """Count the spans that are left. None if no span is bounded."""
        for group, members in self._groups.items():
            if pending := [number for number in members if number in self._pending]:
                archive = self._archive([group])
                for number in pending:
                    self.count(number, archive.restore(self._spool.span(number)))
        return self._bounded if self._bounded.spans else None

    def loader(self, numbers: Collection[int]) -> Load:
        """A function that gives each of these spans restored, and None for one that only carries history."""
        needed = [group for group, members in self._groups.items() if any(n in numbers for n in members)]
        archive = self._archive(needed)

        def load(number: int) -> Span | None:
            span = self._spool.span(number)
            return None if is_history_span(span) else archive.restore(span).span

        return load

    def _archive(self, groups: Iterable[Hashable]) -> Archive:
        """The spans of these groups, and the holders that they name."""
        numbers: set[int] = set()
        for group in groups:
            numbers.update(self._groups[group])
            for ids in self._holders.get(group, ()):
                numbers.update(self._numbers_by_ids.get(ids, ()))
        return Archive(map(self._spool.span, sorted(numbers)))
