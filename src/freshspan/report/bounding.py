"""Bound stored spans."""

from array import array
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from freshspan.engine import Options
from freshspan.report.replay import Replay
from freshspan.report.spool import Spool
from freshspan.restoring import is_bounded
from freshspan.spans import Span
from freshspan.spans.sizes import span_size


class Bounding:
    """`run` it, then iterate for the spans in the order given. Figures count each distinct span once."""

    def __init__(self, spool: Spool, spans: Iterable[Span]) -> None:
        self._spool, self._arrivals = spool, array("q", map(spool.add, spans))
        #: By a span's number, the numbers of what takes its place. Arrays take 16 bytes a span.
        self._firsts = array("q", range(max(self._arrivals, default=0) + 1))
        self._lasts = self._firsts[:]
        self.bounded = self.already_bounded = self.bytes_before = self.bytes_after = 0

    def run(self, options: Options, on_progress: Callable[[int], None]) -> None:
        """A file loses no request, so nothing is resent."""
        replay = Replay(self._spool, [replace(options, resend=False)])
        for done, (number, span, _, (exported,)) in enumerate(replay.play(self._spool.span)):
            self.bytes_before += (size := span_size(span))
            if exported[-1] is span:
                self.already_bounded += is_bounded(span)
                self.bytes_after += size
            else:
                numbers = list(map(self._spool.keep, exported))
                self._firsts[number], self._lasts[number] = numbers[0], numbers[-1]
                self.bounded += 1
                self.bytes_after += sum(map(span_size, exported))
            on_progress(done)

    def __iter__(self) -> Iterator[Span]:
        for number in self._arrivals:
            yield from map(self._spool.span, range(self._firsts[number], self._lasts[number] + 1))
