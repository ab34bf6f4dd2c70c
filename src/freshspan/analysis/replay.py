"""Play stored spans to live pipelines as an application would have, by the spans' own clock.

A file differs from a running program in one way that matters: nothing keeps a parent alive for a child
that starts late. So a span is started when a descendant first needs it, and ended no sooner than its
last child.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from openinference.semconv.trace import OpenInferenceSpanKindValues, SpanAttributes
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from freshspan import _sdk
from freshspan.analysis.spool import Entry, Spool, marks_of
from freshspan.kinds import Facts, facts_of
from freshspan.options import Options
from freshspan.pipeline import Pipeline
from freshspan.restoration import is_beyond_restoring


class Played(NamedTuple):
    entry: Entry
    span: ReadableSpan
    #: Its own or an ancestor's.
    has_session: bool
    #: What each pipeline exported for it: any `freshspan.history` spans, then the span itself.
    exported: list[list[ReadableSpan]]


@dataclass(slots=True)
class _Open:
    entry: Entry
    parent: "_Open | None"
    #: A pipeline remembers a span for as long as this object lives.
    stand_in: ReadableSpan
    has_session: bool
    children_left: int
    is_due: bool = False


class _Collector(SpanExporter):
    def __init__(self) -> None:
        self.spans: list[ReadableSpan] = []

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        self.spans += spans
        return SpanExportResult.SUCCESS


def replay(spool: Spool, options: Sequence[Options]) -> Iterator[Played]:
    """Give each span of the spool once, with what a pipeline for each of `options` made of it."""
    spool.link()
    return _Replay(spool, options).play()


class _Replay:
    def __init__(self, spool: Spool, options: Sequence[Options]) -> None:
        self._spool, self._collector, self._now = spool, _Collector(), 0.0
        self._open: dict[int, _Open] = {}
        self._pipelines = [
            Pipeline(self._collector, replace(each, lift_limits=False), lambda: self._now) for each in options
        ]

    def play(self) -> Iterator[Played]:
        for time, id, is_end in self._spool.moments():
            self._now, span = time / 1e9, self._spool.span(id)
            node = self._open.get(id) or self._start(self._spool.entry(id), span)
            node.is_due = is_end
            if not is_end or node.children_left:
                continue
            yield self._end(node, span)
            while (parent := node.parent) and parent.is_due and not parent.children_left:
                node = parent
                yield self._end(node, self._spool.span(node.entry.id))
        # Only spans that are their own ancestors, and those above them, are still open.
        for id, node in reversed(list(self._open.items())):
            yield self._end(node, self._spool.span(id))

    def _start(self, entry: Entry, span: ReadableSpan) -> _Open:
        unstarted = {entry.id: entry}
        above = entry.parent
        while above is not None and above not in self._open and above not in unstarted:
            unstarted[above] = self._spool.entry(above)
            above = unstarted[above].parent
        node = None if above is None else self._open.get(above)
        for each in reversed(unstarted.values()):
            node = self._start_under(node, each, span if each is entry else self._spool.span(each.id))
        return self._open[entry.id]

    def _start_under(self, parent: _Open | None, entry: Entry, span: ReadableSpan) -> _Open:
        facts = facts_of(span.name, _sdk.attributes_of(span))
        stand_in = ReadableSpan(
            span.name,
            span.context,
            parent.stand_in.context if parent else None,
            span.resource,
            _attributes_with(facts),
            marks_of(span),
        )
        for pipeline in self._pipelines:
            pipeline.on_start(stand_in)
        has_session = facts.session is not None or bool(parent and parent.has_session)
        node = self._open[entry.id] = _Open(entry, parent, stand_in, has_session, entry.children)
        return node

    def _end(self, node: _Open, span: ReadableSpan) -> Played:
        del self._open[node.entry.id]
        if node.parent:
            node.parent.children_left -= 1
        # Bounded, a span that lacks messages would restore as if it were whole.
        played = node.stand_in if is_beyond_restoring(span) else span
        exported = []
        for pipeline in self._pipelines:
            self._collector.spans = []
            pipeline.on_end(played)
            pipeline.export([played])
            exported.append(self._collector.spans if played is span else [span])
        return Played(node.entry, span, node.has_session, exported)


def _attributes_with(facts: Facts) -> dict[str, Any]:
    """All that a span's descendants read of it. Open spans can be many, and their content large."""
    attributes = {}
    if facts.agent is not None:
        attributes[SpanAttributes.OPENINFERENCE_SPAN_KIND] = OpenInferenceSpanKindValues.AGENT.value
        attributes[SpanAttributes.AGENT_NAME] = facts.agent
    if facts.session_key:
        attributes[facts.session_key] = facts.session
    if facts.user is not None:
        attributes[SpanAttributes.USER_ID] = facts.user
    return attributes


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
