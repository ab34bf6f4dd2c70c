"""Fill one request at a time, send it, and settle what it carried."""

from collections.abc import Sequence
from typing import NamedTuple

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from freshspan import metrics, wire
from freshspan.ledger import Numbering
from freshspan.problems import Problems
from freshspan.store import Clock

#: After failing for this long, the rest of a batch is dropped. Each request can take the exporter ten
#: seconds of retries, and the stock processor would have lost the whole batch with the first.
PATIENCE_SECONDS = 30

#: For each list, owed numbers that are on their way.
Carried = dict[Numbering, set[int]]


class Parcel(NamedTuple):
    """A span that is ready to go."""

    span: ReadableSpan
    #: None if the encoder will raise on it. Such a span travels alone, so that it fails alone.
    size: int | None
    #: The owed numbers that it carries.
    carries: Sequence[tuple[Numbering, Sequence[int]]] = ()
    #: About how many bytes it leaves out.
    saved: int = 0

    @classmethod
    def of(cls, span: ReadableSpan) -> "Parcel":
        return cls(span, wire.span_size(span))


class Outbox:
    """The requests of one call to `export`."""

    def __init__(self, exporter: SpanExporter, max_bytes: int, problems: Problems, clock: Clock) -> None:
        self._exporter, self._max_bytes, self._problems, self._clock = exporter, max_bytes, problems, clock
        self._spans: list[ReadableSpan] = []
        self._size = 0
        self._origins: dict[tuple[int, int], tuple[int, ReadableSpan]] = {}
        self._origins_sent: set[tuple[int, int]] = set()
        self._failing_since: float | None = None
        #: What the request being filled carries. Its spans arrive together or not at all.
        self.carried: Carried = {}
        self.failed = False

    @property
    def given_up(self) -> bool:
        return self._failing_since is not None and self._clock() - self._failing_since > PATIENCE_SECONDS

    def room_for(self, span: ReadableSpan) -> int:
        """The most that a span of this resource and scope may take in a request of its own."""
        origin = _origin(span)
        if origin not in self._origins:
            # Holding the span keeps the ids in `origin` from being used again.
            self._origins[origin] = (wire.origin_size(span), span)
        return self._max_bytes - self._origins[origin][0]

    def is_too_large(self, parcel: Parcel) -> bool:
        return (parcel.size or 0) > self.room_for(parcel.span)

    def make_room(self, parcel: Parcel) -> bool:
        """Send the request if the parcel does not fit in. False if that failed, with all that it carried."""
        return self._size + self._cost(parcel) <= self._max_bytes or self.send()

    def add(self, parcel: Parcel) -> None:
        self._size += self._cost(parcel)
        self._origins_sent.add(_origin(parcel.span))
        self._spans.append(parcel.span)
        for numbering, numbers in parcel.carries:
            self.carried.setdefault(numbering, set()).update(numbers)
        metrics.totals.bytes_after += parcel.size or 0
        metrics.totals.bytes_before += (parcel.size or 0) + parcel.saved

    def send(self) -> bool:
        spans, carried, began = self._spans, self.carried, self._clock()
        self._spans, self.carried, self._size, self._origins_sent = [], {}, 0, set()
        if not spans:
            return True
        if not self._deliver(spans):
            metrics.totals.failed_requests += 1
            self.failed = True
            if self._failing_since is None:
                self._failing_since = began
            return False
        self._failing_since = None
        for numbering, numbers in carried.items():
            numbering.owed.difference_update(numbers)
        return True

    def _deliver(self, spans: list[ReadableSpan]) -> bool:
        try:
            return self._exporter.export(spans) is SpanExportResult.SUCCESS
        except Exception as error:
            self._problems.warn(f"{type(self._exporter).__name__}.export raised {type(error).__name__}")
            return False

    def _cost(self, parcel: Parcel) -> int:
        if parcel.size is None:
            return self._max_bytes
        if _origin(parcel.span) in self._origins_sent:
            return parcel.size
        return parcel.size + self._max_bytes - self.room_for(parcel.span)


def _origin(span: ReadableSpan) -> tuple[int, int]:
    return id(span.resource), id(span.instrumentation_scope)
