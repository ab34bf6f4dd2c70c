"""Measure time and memory."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult


class Discard(SpanExporter):
    """An exporter that costs nothing."""

    def __init__(self, succeeds: bool = True) -> None:
        self._result = SpanExportResult.SUCCESS if succeeds else SpanExportResult.FAILURE

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        return self._result


class Cost(NamedTuple):
    cpu_seconds: float
    #: How far the process's peak of resident memory rose.
    peak_bytes: int


class Meter:
    """Counts every thread of the process, from now on."""

    def __init__(self) -> None:
        self._peak, self._cpu = peak_bytes(), time.process_time()

    def uncounted(self, work: Callable, *arguments: object) -> Any:
        result, seconds = timed(work, *arguments)
        self._cpu += seconds
        return result

    def read(self) -> Cost:
        return Cost(time.process_time() - self._cpu, peak_bytes() - self._peak)


def timed(work: Callable, *arguments: object, clock: Callable = time.thread_time) -> tuple[Any, float]:
    """The result of the work, and the seconds that it took this thread."""
    began = clock()
    result = work(*arguments)
    return result, clock() - began


def needs_another_run(seconds: Sequence[float]) -> bool:
    """A short run is easily disturbed, so it is made up to three times, and the fastest counts."""
    return len(seconds) < 3 and sum(seconds) < 2


def in_new_process(work: Callable, *arguments: object) -> Any:
    # A spawned process would start with this one's peak memory on its account.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.contenders"])
    with ProcessPoolExecutor(1, context) as process:
        return process.submit(work, *arguments).result()


def peak_bytes(who: int = resource.RUSAGE_SELF) -> int:
    return resource.getrusage(who).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
