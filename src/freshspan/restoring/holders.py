"""Spans of other sessions that carry the instructions and tools which a span leaves out."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from freshspan.layout import HolderLayout, LayoutError, named_holders
from freshspan.layout.attributes import LAYOUT
from freshspan.layout.runs import unpack_runs
from freshspan.spans import Span


def holders_of(span: Span) -> list[tuple[int, int]]:
    """The trace id and span id of each holder that this span names. Most spans name none.

    To restore a span, an archive needs its group and the holders that any span of that group names.
    """
    if LAYOUT not in span.attributes:
        return []
    try:
        holders = [NamedHolder.of(entry) for entry in named_holders(span.attributes)]
    except LayoutError:
        return []
    return list(dict.fromkeys((holder.trace_id, holder.span_id) for holder in holders))


class NamedHolder(NamedTuple):
    trace_id: int
    span_id: int
    pool: str

    @classmethod
    def of(cls, entry: HolderLayout) -> "NamedHolder":
        return cls(int(entry.trace_id, 16), int(entry.span_id, 16), entry.pool)


class BorrowedRun(NamedTuple):
    """Consecutive numbers of the borrower's. Add `shift` to one, and it is the holder's number."""

    numbers: range
    shift: int


class Loan(NamedTuple):
    """The pieces, or the items of one list, that a holder has for a borrower.

    They are kept as runs, since a layout of a few bytes can claim 100,000 of them.
    """

    holder: NamedHolder
    #: Ascending, and no two overlap.
    runs: tuple[BorrowedRun, ...]

    @classmethod
    def of(cls, holder: NamedHolder, ours: Sequence[int], theirs: Sequence[int]) -> "Loan":
        """From packed numbers of equal count."""
        runs: list[BorrowedRun] = []
        end = 0
        for numbers, shift in sorted(_paired(ours, theirs), key=lambda run: run.numbers.start):
            if numbers.stop > end:
                runs.append(BorrowedRun(range(max(numbers.start, end), numbers.stop), shift))
                end = numbers.stop
        return cls(holder, tuple(runs))

    def their_number(self, number: int) -> int | None:
        run = self._last_run_up_to(number)
        return number + run.shift if run and number in run.numbers else None

    def covers_any(self, numbers: range) -> bool:
        run = self._last_run_up_to(numbers[-1])
        return run is not None and run.numbers.stop > numbers.start

    def _last_run_up_to(self, number: int) -> BorrowedRun | None:
        after = bisect_right(self.runs, number, key=lambda run: run.numbers.start)
        return self.runs[after - 1] if after else None


def _paired(ours: Sequence[int], theirs: Sequence[int]) -> Iterator[BorrowedRun]:
    """Cut two lists of runs where either has a break."""
    their_runs, their_run = iter(unpack_runs(theirs)), range(0)
    for run in unpack_runs(ours):
        while run:
            their_run = their_run or next(their_runs)
            length = min(len(run), len(their_run))
            yield BorrowedRun(run[:length], their_run.start - run.start)
            run, their_run = run[length:], their_run[length:]
