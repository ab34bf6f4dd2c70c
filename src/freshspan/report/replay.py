"""Give stored spans to engines in the order in which they ended, by their own clock."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

from freshspan.engine import Engine, Options
from freshspan.report.spool import Spool
from freshspan.spans import Span
from freshspan.spans.ancestry import Family, Lineage

#: How many traces' ancestors stay in memory. Those of any other trace are read again.
_OPEN_TRACES = 4096


class Played(NamedTuple):
    number: int
    span: Span
    lineage: Lineage
    #: What each engine exported for it: any `freshspan.history` spans, then the span itself.
    exported: list[list[Span]]


class Replay:
    """One engine for each of `options`. Each span goes in a request of its own, which is delivered."""

    def __init__(self, spool: Spool, options: Sequence[Options]) -> None:
        self._spool, self._now = spool, 0.0
        self._engines = [Engine(each, lambda: self._now) for each in options]
        self._family = lru_cache(_OPEN_TRACES)(lambda trace_id: Family(spool.parents_in(trace_id)))
        self._no_family = Family()

    def play(self, load: Callable[[int], Span | None]) -> Iterator[Played]:
        """`load` gives the span to play for a number of the spool, or None to skip it."""
        for time, number, is_end in self._spool.moments():
            self._now = time / 1e9
            if not is_end:
                # A span with marks ends after the calls that they reach.
                marked = self._spool.span(number)
                for engine in self._engines:
                    engine.places.note_marks(marked, self._lineage(marked))
            elif span := load(number):
                lineage = self._lineage(span)
                yield Played(number, span, lineage, [_export(each, span, lineage) for each in self._engines])

    def latest_mark(self, played: Played) -> float:
        """When the last compaction before the span just played was marked. Minus infinity if none was."""
        return self._engines[0].places.place(played.span, played.lineage, b"").epoch.begin

    def _lineage(self, span: Span) -> Lineage:
        return (self._family(span.trace_id) if span.parent_id else self._no_family).lineage(span)


def _export(engine: Engine, span: Span, lineage: Lineage) -> list[Span]:
    exported, batch = [], engine.batch([span], [lineage])
    while batch and (request := batch.next_request()):
        exported += request.spans
        batch.delivered()
    return exported


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """What the engines log meanwhile, each cause once."""
    warnings: list[str] = []

    class Collect(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if (text := record.getMessage().removesuffix(" (logged once)")) not in warnings:
                warnings.append(text)

    logger, handler = logging.getLogger("freshspan"), Collect(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield warnings
    finally:
        logger.removeHandler(handler)
