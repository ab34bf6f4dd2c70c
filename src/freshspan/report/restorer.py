"""Restore the bounded spans of a spool, one group at a time, and count how that goes."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable
from itertools import chain

from freshspan.layout.attributes import FRESH, FRESHNESS, LAYOUT
from freshspan.report.findings import Bounded
from freshspan.report.spool import Spool
from freshspan.restoring import Archive, Restored, group_of, is_bounded, is_history_span
from freshspan.spans import Span
from freshspan.spans.sizes import span_size

_EXPLAINED = 3


class Restorer:
    def __init__(self, spool: Spool) -> None:
        self._spool, self._bounded = spool, Bounded()
        self._groups: dict[Hashable, list[int]] = defaultdict(list)
        #: The wanted spans that are still to be counted, and whether each is of the `lossy` window.
        self._pending: dict[int, bool] = {}
        #: By number, the size of each bounded span once restored.
        self.sizes: dict[int, int] = {}

    def add(self, number: int, span: Span, wanted: bool) -> None:
        if not is_bounded(span):
            return
        group = group_of(span)
        self._groups[group or number].append(number)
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
        bounded, is_lossy = self._bounded, self._pending.pop(number)
        self.sizes[number] = span_size(restored.span)
        if not restored.missing:
            bounded.restorable += 1
        elif is_lossy:
            bounded.lossy += 1
        elif len(bounded.incomplete) < _EXPLAINED:
            bounded.incomplete.append(restored.describe())

    def finish(self) -> Bounded | None:
        """Count the spans that are left. None if no span is bounded."""
        for members in self._groups.values():
            if pending := list(filter(self._pending.__contains__, members)):
                archive = self._archive(members)
                for number in pending:
                    self.count(number, archive.restore(self._spool.span(number)))
        return self._bounded if self._bounded.spans else None

    def loader(self, numbers: Collection[int]) -> Callable[[int], Span | None]:
        """A function that gives each of these spans restored, and None for one that only carries history."""
        needed = (members for members in self._groups.values() if any(each in numbers for each in members))
        archive = self._archive(chain.from_iterable(needed))
        return lambda n: None if self.sizes.get(n) == 0 else archive.restore(self._spool.span(n)).span

    def _archive(self, numbers: Iterable[int]) -> Archive:
        return Archive(map(self._spool.span, numbers))
