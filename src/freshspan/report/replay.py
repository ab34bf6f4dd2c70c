"""Give stored spans to engines in the order in which they ended, by their own clock."""

import logging
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from freshspan.engine import Engine, Options
from freshspan.engine.problems import logger
from freshspan.engine.requests.batch import Batch
from freshspan.report.spool import Load, Spool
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
    """One engine for each of `options`. Each span goes in a request of its own, which is delivered.

    So any three sessions can hold what the service shares, since holders must be of three requests.
    """

    def __init__(self, spool: Spool, options: Sequence[Options]) -> None:
        self._spool, self._now = spool, 0.0
        self.engines = [Engine(each, lambda: self._now) for each in options]
        self._family = lru_cache(_OPEN_TRACES)(lambda trace_id: Family(spool.parents_in(trace_id)))

    def play(self, load: Load, only: Container[int] | None = None) -> Iterator[Played]:
        """Play all spans, or `only` those with these numbers. `load` gives each, or None to skip it."""
        for time, number, is_end in self._spool.moments():
            self._now = time / 1e9
            if not is_end:
                # A span with marks ends after the calls that they reach.
                marked = self._spool.span(number)
                for engine in self.engines:
                    engine.places.note_marks(marked, self._lineage(marked))
            elif (only is None or number in only) and (span := load(number)):
                lineage = self._lineage(span)
                exported = [export(engine.batch([span], [lineage])) for engine in self.engines]
                yield Played(number, span, lineage, exported)

    def order(self, numbers: Container[int]) -> list[int]:
        """These numbers, in the order in which `play` loads their spans."""
        return [number for _, number, is_end in self._spool.moments() if is_end and number in numbers]

    def _lineage(self, span: Span) -> Lineage:
        return (self._family(span.trace_id) if span.parent_id else Family()).lineage(span)


def latest_marks(spool: Spool, options: Options) -> dict[int, float]:
    """By a span's number, when the last compaction that reaches it was marked."""
    if not spool.has_marks:
        return {}
    replay = Replay(spool, [replace(options, window="full")])
    (engine,) = replay.engines
    return {
        played.number: engine.places.place(played.span, played.lineage, b"").epoch.begin
        for played in replay.play(spool.span)
    }


def export(batch: Batch) -> list[Span]:
    """What a batch exports if each of its requests is delivered."""
    exported = []
    while batch and (request := batch.next_request()):
        exported += request.spans
        batch.delivered()
    return exported


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """What the engines log meanwhile, each cause once."""
    warnings: list[str] = []

    def collect(record: logging.LogRecord) -> bool:
        if (text := record.getMessage().removesuffix(" (logged once)")) not in warnings:
            warnings.append(text)
        return False

    logger.addFilter(collect)
    try:
        yield warnings
    finally:
        logger.removeFilter(collect)
