"""The last step before the exporter, and what is left to do when our own code fails.

Nothing here uses the engine, its views or its size estimates, since any of those may be what failed.
"""

import math
from collections.abc import Iterable, Iterator, Sequence

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from freshspan.engine.counters import totals
from freshspan.engine.problems import Problems

#: One failure may be due to a single span. After this many in a row, the backend is taken to be down.
_MAX_FAILURES_IN_A_ROW = 2


class Outbox:
    """Knows which spans of one batch have gone out, so that after a fault the others go, and only they."""

    def __init__(
        self, spans: Sequence[ReadableSpan], exporter: SpanExporter, max_bytes: int, problems: Problems
    ) -> None:
        self._spans = spans
        self._exporter = exporter
        self._max_bytes = max_bytes
        self._problems = problems
        #: The `id` of each span that has been delivered or given up.
        self._finished: set[int] = set()
        self.has_failed = False

    def send(self, request: Sequence[ReadableSpan], originals: Iterable[ReadableSpan]) -> bool:
        """Export a request that was made from these spans of the batch. Return whether it was delivered."""
        name = type(self._exporter).__name__
        try:
            result = self._exporter.export(request)
        except Exception as error:
            self._problems.warn(f"{name}.export raised {type(error).__name__}")
            return False
        if result is SpanExportResult.SUCCESS:
            self._finished.update(map(id, originals))
            return True
        if not isinstance(result, SpanExportResult):
            self._problems.warn(f"{name}.export must return SpanExportResult.SUCCESS, or nothing is left out")
        return False

    def give_up(self, originals: Iterable[ReadableSpan]) -> None:
        self._finished.update(map(id, originals))
        self.has_failed = True

    def rescue(self, error: Exception) -> None:
        """After a fault of ours, export all that is left of the batch as it came."""
        rest = [span for span in self._spans if id(span) not in self._finished]
        self.send_as_they_came(rest)
        outcome = "the rest of a batch went to the exporter as it came" if rest else "no span was affected"
        self._problems.unexpected(outcome, error)

    def send_as_they_came(self, spans: Sequence[ReadableSpan]) -> None:
        totals.unread += len(spans)
        failures_in_a_row = 0
        for request in _split(spans, self._max_bytes):
            if failures_in_a_row == _MAX_FAILURES_IN_A_ROW:
                self._problems.warn("the exporter kept failing, so the rest of a batch was dropped")
                self.give_up(request)
            elif self.send(request, request):
                failures_in_a_row = 0
            else:
                failures_in_a_row += 1
                totals.failed_requests += 1
                self.give_up(request)


def _split(spans: Sequence[ReadableSpan], max_bytes: int) -> Iterator[list[ReadableSpan]]:
    request: list[ReadableSpan] = []
    request_size = 0.0
    for span in spans:
        size = _encoded_size(span)
        if request and request_size + size > max_bytes:
            yield request
            request, request_size = [], 0
        request.append(span)
        request_size += size
    if request:
        yield request


def _encoded_size(span: ReadableSpan) -> float:
    try:
        # Imported here, so that `import freshspan` does not load protobuf.
        from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

        return encode_spans([span]).ByteSize()
    except Exception:
        # It would fail any OTLP request that it is in, so it gets one of its own.
        return math.inf
