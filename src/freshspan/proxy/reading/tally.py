"""Log and count how one read went."""

import logging

from freshspan.proxy.metrics import Metrics
from freshspan.proxy.reading.allowances import MemoryInUse, OverTheCap
from freshspan.sources.errors import SourceError

_log = logging.getLogger("freshspan")


class ReadTally:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._logged: set[str] = set()
        #: For the metric of reads: "whole", "incomplete", "refused", "failed" or "abandoned".
        self.outcome = "whole"

    def count_whole(self) -> None:
        self._metrics.restored_spans.inc()

    def count_incomplete(self, error: Exception | None) -> None:
        """A span, or a reply whose spans cannot be counted. With no error, the backend lacks its sources."""
        self.outcome = "incomplete"
        self._metrics.incomplete_restores.labels(_cause_of(error)).inc()
        if error and (problem := describe(error)) not in self._logged:
            self._logged.add(problem)
            _log.warning("spans were not restored: %s", problem)

    def count_refused_rewrite(self, path: str) -> None:
        self._metrics.refused_rewrites.inc()
        _log.warning("the backend refused a request to %s as the proxy had rewritten it", path)


def describe(error: Exception) -> str:
    if isinstance(error, SourceError):
        return str(error)
    # Any other error's own text could quote a message.
    return f"the proxy failed with {type(error).__name__}"


def _cause_of(error: Exception | None) -> str:
    if error is None:
        return "sources_absent"
    if isinstance(error, OverTheCap):
        return "too_large"
    if isinstance(error, MemoryInUse):
        return "memory_in_use"
    return "lookup_failed" if isinstance(error, SourceError) else "error"
