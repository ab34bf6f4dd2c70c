"""Give stored spans to engines in the order in which they ended, by their own clock."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from freshspan.engine import Engine
from freshspan.engine.options import Options
from freshspan.report.spool import Entry, Spool
from freshspan.spans import Span
from freshspan.spans.ancestry import Family


class Played(NamedTuple):
    entry: Entry
    span: Span
    #: Its own or an ancestor's.
    has_session: bool
    #: What each pipeline exported for it: any `freshspan.history` spans, then the span itself.
    exported: list[list[Span]]


def replay(spool: Spool, options: Sequence[Options]) -> Iterator[Played]:
    """Give each span of the spool once, with what an engine for each of `options` made of it."""
    spool.link()
    now, family = 0.0, Family()
    for _, id, is_end in spool.moments():
        if is_end and spool.entry(id).children:
            family.add(spool.span(id))
    engines = [Engine(replace(each, resend=False), lambda: now) for each in options]
    for time, id, is_end in spool.moments():
        now, span = time / 1e9, spool.span(id)
        lineage = family.lineage(span)
        if not is_end:
            for engine in engines:
                engine.places.note_marks(span, lineage)
            continue
        exported: list[list[Span]] = []
        for engine in engines:
            exported.append([])
            batch = engine.batch([span], [lineage])
            while request := batch.next_request():
                exported[-1] += request.spans
                batch.delivered()
        yield Played(spool.entry(id), span, any(each.session is not None for each in lineage.facts), exported)


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """What the pipelines log meanwhile, each cause once."""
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
