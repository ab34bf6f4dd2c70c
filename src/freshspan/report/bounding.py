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
        self._spool = spool
        # Arrays, since lists would take several times the memory.
        self._arrivals = array("q", map(spool.add, spans))
        #: By a span's number, the first and last numbers of what takes its place. At first, its own.
        self._firsts = array("q", range(max(self._arrivals, default=0) + 1))
        self._lasts = self._firsts[:]
        self.bounded = self.already_bounded = self.bytes_before = self.bytes_after = 0

    def run(self, options: Options, on_progress: Callable[[int], None]) -> None:
        """A file loses no request, so nothing is resent."""
        replay = Replay(self._spool, [replace(options, resend=False)])
        for done, played in enumerate(replay.play(self._spool.span), 1):
            (exported,) = played.exported
            size = span_size(played.span)
            self.bytes_before += size
            if exported[-1] is played.span:
                self.already_bounded += is_bounded(played.span)
                self.bytes_after += size
            else:
                numbers = list(map(self._spool.keep, exported))
                self._firsts[played.number] = numbers[0]
                self._lasts[played.number] = numbers[-1]
                self.bounded += 1
                self.bytes_after += sum(map(span_size, exported))
            on_progress(done)

    def __iter__(self) -> Iterator[Span]:
        for number in self._arrivals:
            yield from map(self._spool.span, range(self._firsts[number], self._lasts[number] + 1))
