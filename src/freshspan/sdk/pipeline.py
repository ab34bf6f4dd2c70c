"""Drive the engine for one exporter.

Bounding comes after any queue, so a span that is unsampled or dropped is never referred to.
"""

import math
import os
import time
import weakref
from collections.abc import Sequence

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from freshspan.engine import Engine, Options
from freshspan.engine.store import Clock
from freshspan.sdk import metrics
from freshspan.sdk.spans import readable, view
from freshspan.sdk.tracker import Tracker

#: After failing for this long, the rest of a batch is dropped.
PATIENCE_SECONDS = 30

_live: "set[weakref.ref[Pipeline]]" = set()


class Pipeline:
    """All of freshspan's state for one exporter. `on_start` and `on_end` are optional: they add agents."""

    def __init__(self, exporter: SpanExporter, options: Options, clock: Clock = time.monotonic) -> None:
        self.exporter, self.options, self._clock = exporter, options, clock
        self.engine = Engine(options, clock, first_hand=True)
        self.tracker = Tracker(self.engine)
        # Not methods of this class, to spare the application's thread a call.
        self.on_start, self.on_end = self.tracker.on_start, self.tracker.on_end
        self._pid = os.getpid()
        _live.add(weakref.ref(self, _live.discard))
        metrics.publish(_ledgers_held)

    def forget(self) -> None:
        self.engine.forget()
        self._pid = os.getpid()

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        """Safe to call from several threads at once, as a Simple processor does."""
        # Servers that fork in C, such as uWSGI, may not run Python's fork hooks.
        if self._pid != os.getpid():
            self.forget()
        lineages, finished_agents = self.tracker.take_notes(spans)
        batch = self.engine.batch(list(map(view, spans)), lineages)
        result, failing_since = SpanExportResult.SUCCESS, math.inf
        while self._clock() - failing_since <= PATIENCE_SECONDS and (request := batch.next_request()):
            began = self._clock()
            if self._deliver(list(map(readable, request.spans))):
                batch.delivered()
                failing_since = math.inf
            else:
                batch.failed()
                result, failing_since = SpanExportResult.FAILURE, min(failing_since, began)
        for agent in finished_agents:
            self.engine.release(agent)
        return result

    def _deliver(self, spans: list[ReadableSpan]) -> bool:
        name, problems = type(self.exporter).__name__, self.engine.problems
        try:
            result = self.exporter.export(spans)
        except Exception as error:
            problems.warn(f"{name}.export raised {type(error).__name__}")
            return False
        if not isinstance(result, SpanExportResult):
            problems.warn(f"{name}.export must return SpanExportResult.SUCCESS, or nothing is left out")
        return result is SpanExportResult.SUCCESS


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
