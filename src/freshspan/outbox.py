"""Fill one request at a time, send it, and settle what it carried."""

import math
from collections.abc import Sequence

from msgspec import Struct
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from freshspan import metrics, wire
from freshspan.ledger import Numbering
from freshspan.problems import Problems
from freshspan.store import Clock

#: After failing for this long, the rest of a batch is dropped. Each request can take the exporter ten
#: seconds of retries, and the stock processor would have lost the whole batch with the first.
PATIENCE_SECONDS = 30

#: What proxies commonly accept (it is nginx's default), and how long requests are held to it.
CAUTIOUS_BYTES, CAUTION_SECONDS = 1_000_000, 60 * 60

#: For each list, owed numbers that are on their way.
Carried = dict[Numbering, set[int]]


class RequestLimit:
    """How large a request may be: `max_request_bytes`, or less if the backend seems to take less.

    A failure does not tell its cause. But what a refused request carried goes out again, so without this
    a conversation that is too large for the backend would fail in every request from then on.
    """

    def __init__(self, configured: int, problems: Problems, clock: Clock) -> None:
        self.configured, self._problems, self._clock = configured, problems, clock
        self._trusted = CAUTIOUS_BYTES
        self._cautious_until = -math.inf

    def current(self) -> int:
        return CAUTIOUS_BYTES if self._clock() < self._cautious_until else self.configured

    def learn(self, size: int, delivered: bool) -> None:
        if delivered:
            self._trusted = max(self._trusted, size)
        elif self._trusted < size <= self.configured:
            self._cautious_until = self._clock() + CAUTION_SECONDS
            self._problems.warn(
                "the largest request so far failed, so requests stay under 1 MB for an hour; "
                "if the backend takes less than max_request_bytes, lower that option"
            )


class Parcel(Struct):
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

    def __init__(self, exporter: SpanExporter, limit: RequestLimit, problems: Problems, clock: Clock) -> None:
        self._exporter, self._limit, self._problems, self._clock = exporter, limit, problems, clock
        self._max_bytes = limit.current()
        self._spans: list[ReadableSpan] = []
        self._size = 0
        #: Whether the request holds a span that nothing may join.
        self._sealed = False
        self._origins: dict[tuple[int, int], tuple[int, ReadableSpan]] = {}
        self._origins_sent: set[tuple[int, int]] = set()
        self._failing_since = math.inf
        #: What the request being filled carries. Its spans arrive together or not at all.
        self.carried: Carried = {}
        self.failed = self.given_up = False

    def room_for(self, span: ReadableSpan) -> int:
        """The most that a span of this resource and scope may take in a request of its own."""
        return self._max_bytes - self._origin_size(span)

    def is_too_large(self, parcel: Parcel) -> bool:
        return (parcel.size or 0) > self.room_for(parcel.span)

    def is_past_hope(self, parcel: Parcel) -> bool:
        """Whether the parcel is larger than the backend was ever said to take."""
        return (parcel.size or 0) + self._origin_size(parcel.span) > self._limit.configured

    def has_room(self, parcel: Parcel) -> bool:
        """Whether the parcel can join the request that is being filled."""
        fits = self._size + self._cost(parcel) <= self._max_bytes
        return fits and not self._sealed and parcel.size is not None

    def add(self, parcel: Parcel) -> None:
        self._size += self._cost(parcel)
        self._sealed = parcel.size is None
        self._origins_sent.add(_origin(parcel.span))
        self._spans.append(parcel.span)
        for numbering, numbers in parcel.carries:
            self.carried.setdefault(numbering, set()).update(numbers)
        metrics.totals.bytes_after += parcel.size or 0
        metrics.totals.bytes_before += (parcel.size or 0) + parcel.saved

    def send(self) -> bool:
        spans, carried, size = self._spans, self.carried, self._size
        if not spans:
            return True
        self._spans, self.carried, self._size, self._sealed, self._origins_sent = [], {}, 0, False, set()
        began = self._clock()
        delivered = self._deliver(spans)
        self._limit.learn(size, delivered)
        self._max_bytes = self._limit.current()
        if not delivered:
            metrics.totals.failed_requests += 1
            self.failed = True
            # That an oversized request is refused says nothing of the backend's health.
            if size <= self._limit.configured:
                self._failing_since = min(self._failing_since, began)
                self.given_up = self._clock() - self._failing_since > PATIENCE_SECONDS
            return False
        self._failing_since = math.inf
        for numbering, numbers in carried.items():
            numbering.settle(numbers)
        return True

    def _deliver(self, spans: list[ReadableSpan]) -> bool:
        name = type(self._exporter).__name__
        try:
            result = self._exporter.export(spans)
        except Exception as error:
            self._problems.warn(f"{name}.export raised {type(error).__name__}")
            return False
        if not isinstance(result, SpanExportResult):
            self._problems.warn(f"{name}.export must return SpanExportResult.SUCCESS, or nothing is left out")
        return result is SpanExportResult.SUCCESS

    def _cost(self, parcel: Parcel) -> int:
        if parcel.size is None or _origin(parcel.span) in self._origins_sent:
            return parcel.size or 0
        return parcel.size + self._origin_size(parcel.span)

    def _origin_size(self, span: ReadableSpan) -> int:
        origin = _origin(span)
        if origin not in self._origins:
            # Holding the span keeps the ids in `origin` from being used again.
            self._origins[origin] = (wire.origin_size(span), span)
        return self._origins[origin][0]


def _origin(span: ReadableSpan) -> tuple[int, int]:
    return id(span.resource), id(span.instrumentation_scope)
