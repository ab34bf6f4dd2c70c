"""Drive the engine for one exporter.

Bounding comes after any queue, so a span that is unsampled or dropped is never referred to.
"""

import math
import os
import time
import weakref
from collections.abc import Callable, Sequence

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from freshspan.engine import Engine, Options, langfuse
from freshspan.engine.store import Clock
from freshspan.sdk import metrics, private
from freshspan.sdk.destination import sends_to_langfuse
from freshspan.sdk.outbox import Outbox
from freshspan.sdk.sender import Sender
from freshspan.sdk.spans import child_of, readable, view
from freshspan.sdk.tracker import Tracker
from freshspan.spans import Span

#: A burst counts as going on for this long after the queue last backed up, as long as batches are full.
_BURST_SECONDS = 3

_live: "set[weakref.ref[Pipeline]]" = set()


class Pipeline:
    """All of freshspan's state for one exporter. Its tracker is optional: it adds agents and ancestors."""

    def __init__(self, exporter: SpanExporter, options: Options, clock: Clock = time.monotonic) -> None:
        if sends_to_langfuse(exporter):
            options = langfuse.safe_options(options)
        self.exporter = exporter
        self.options = options
        self._clock = clock
        self.engine = Engine(options, clock, first_hand=True)
        self.tracker = Tracker(self.engine)
        #: Whether it follows the spans of its providers even without `instrument`.
        self.has_processor = False
        self._backed_up_at = -math.inf
        self._start_in_this_process()
        _live.add(weakref.ref(self, _live.discard))
        metrics.publish(_ledgers_held)

    def forget(self) -> None:
        self.engine.forget()
        self._start_in_this_process()

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        """Safe to call from several threads at once, as a Simple processor does.

        Wherever our own code fails, the spans that have not gone out yet go as they came.
        """
        outbox = Outbox(spans, self.exporter, self.options.max_request_bytes, self.engine.problems)
        try:
            self._bound_and_send(spans, outbox)
        except Exception as error:
            outbox.rescue(error)
        return SpanExportResult.FAILURE if outbox.has_failed else SpanExportResult.SUCCESS

    def flush(self) -> None:
        try:
            self._sender.wait()
        except Exception as error:
            self.engine.problems.unexpected("a batch in the background was not waited for", error)

    def shutdown(self) -> None:
        self.flush()
        try:
            self.forget()
        except Exception as error:
            self.engine.problems.unexpected("memory was not freed at shutdown", error)

    def _bound_and_send(self, spans: Sequence[ReadableSpan], outbox: Outbox) -> None:
        # Servers that fork in C, such as uWSGI, may not run Python's fork hooks.
        if self._pid != os.getpid():
            self.forget()
        views = self._views(spans, outbox)
        backlog = private.Backlog()
        notes = self.tracker.take_notes(views)
        batch = self.engine.batch(views, notes.lineages, hurry=self._hurry(len(spans), backlog))

        def for_exporter(span: Span) -> ReadableSpan:
            if span.original is not None:
                return readable(span)
            call = next(
                each for each in views if (each.trace_id, each.span_id) == (span.trace_id, span.parent_id)
            )
            return child_of(call, span, may_be_masked=call.span_id in notes.rewritten)

        self._sender.send(batch, for_exporter, outbox, backlog)
        # The batch may still be going on in the background, so a fault here must not send it again.
        try:
            for agent in notes.finished_agents:
                self.engine.release(agent)
        except Exception as error:
            self.engine.problems.unexpected("a finished agent's ledgers are kept until they are idle", error)

    def _views(self, spans: Sequence[ReadableSpan], outbox: Outbox) -> list[Span]:
        """The views of the spans that can be read. Any others are exported at once, as they came."""
        views, unreadable = [], []
        for span in spans:
            try:
                views.append(view(span))
            except Exception as error:
                unreadable.append(span)
                self.engine.problems.unexpected("a span went to the exporter as it came", error)
        if unreadable:
            outbox.send_as_they_came(unreadable)
        return views

    def _hurry(self, count: int, backlog: private.Backlog) -> Callable[[], bool]:
        """Asked for each span, since a burst can fill the queue while one batch is bounded."""
        # Bounding again as soon as the queue dips would keep it a quarter full, with less room for a spike.
        is_burst = count >= backlog.batch_size and self._clock() - self._backed_up_at < _BURST_SECONDS

        def hurry() -> bool:
            if not backlog.is_long():
                return is_burst
            self._backed_up_at = self._clock()
            return True

        return hurry

    def _start_in_this_process(self) -> None:
        self._sender = Sender(self.options, self.engine.problems, self._clock)
        self._pid = os.getpid()


def all_pipelines() -> list[Pipeline]:
    # One may be added on another thread meanwhile, and copying the references is one step.
    return [pipeline for reference in list(_live) if (pipeline := reference())]


def _ledgers_held() -> int:
    return sum(len(pipeline.engine.store) for pipeline in all_pipelines())


def _after_fork() -> None:
    for pipeline in all_pipelines():
        pipeline.forget()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
