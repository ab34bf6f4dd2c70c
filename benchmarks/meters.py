"""Measure time and memory."""

import resource
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple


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


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
