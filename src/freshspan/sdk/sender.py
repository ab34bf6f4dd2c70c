"""Send a batch's requests through an exporter, and make nobody wait much longer than one request would."""

import contextvars
import threading
from collections.abc import Callable

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from freshspan.engine import Batch, Options
from freshspan.engine.problems import Problems
from freshspan.engine.requests.request_limit import SLOW_SECONDS, RequestLimit, Search
from freshspan.engine.store import Clock
from freshspan.sdk import private
from freshspan.spans import Span

Convert = Callable[[Span], ReadableSpan]

#: After a slow failure, the next answer is awaited for this share of its time, or for as long as is usual.
_GRACE_SHARE, _MIN_GRACE_SECONDS, _MAX_GRACE_SECONDS = 0.15, 0.25, 2.5
#: Requests grow beyond the default if they take this long, or `SLOW_SECONDS` while the queue is backing up.
_VERY_SLOW_SECONDS = 0.5
#: The OTLP exporters drop a request over 64 MiB. After retries or a time-out, they fail no sooner than this.
_EXPORTERS_MAX_BYTES, _RETRIES_SECONDS = 64_000_000, 5


class _Sending:
    """One batch on its way."""

    def __init__(self, batch: Batch, search: Search, convert: Convert, backlog: private.Backlog) -> None:
        self.batch, self.search, self.convert = batch, search, convert
        self.backlog, self.failed = backlog, False
        #: Set when a request is delivered or the batch is over, and cleared after a slow failure. It is made
        #: only then, since a Simple processor has a delivery for every span.
        self.answered: threading.Event | None = None
        self.thread: threading.Thread | None = None

    def note_answer(self) -> None:
        if self.answered:
            self.answered.set()


class Sender:
    def __init__(self, exporter: SpanExporter, options: Options, problems: Problems, clock: Clock) -> None:
        self._exporter, self._problems, self._clock = exporter, problems, clock
        self._max_bytes, self._limit = options.max_request_bytes, RequestLimit(clock)
        self._may_grow = options.requests_may_grow
        #: The seconds that the backend last took to answer.
        self._round_trip = 0.0
        #: The last batch that was left to go on in the background.
        self._background: _Sending | None = None

    def send(self, batch: Batch, convert: Convert, backlog: private.Backlog) -> bool:
        """Whether all of the batch was delivered."""
        self.wait()
        delivery = _Sending(batch, self._limit.search(self._max_bytes), convert, backlog)
        self._run(delivery)
        return not delivery.failed

    def wait(self) -> None:
        """Wait for a batch in the background, unless its backend has still not answered."""
        while (delivery := self._background) and delivery.thread and delivery.answered:
            if not delivery.answered.is_set():
                return
            self._background = None
            delivery.thread.join()

    def _run(self, delivery: _Sending) -> None:
        search, seconds_lost = delivery.search, 0.0
        while not search.is_over and len(delivery.batch):
            if seconds_lost >= SLOW_SECONDS:
                self._go_on_in_background(delivery, seconds_lost)
                return
            is_delivered, seconds = self._send_next(delivery)
            seconds_lost = 0 if is_delivered else seconds_lost + seconds
        if search.is_over:
            delivery.failed = True
            self._problems.warn("the exporter kept failing, so the rest of a batch was dropped")
        if self._limit.is_confirmed:
            self._problems.warn(
                "the backend seems to refuse large requests, so their spans go again in smaller ones; "
                "set max_request_bytes to its limit to avoid that"
            )
        delivery.note_answer()

    def _send_next(self, delivery: _Sending) -> tuple[bool, float]:
        """Whether the request was delivered, and the seconds that it took."""
        batch, search = delivery.batch, delivery.search
        search.max_bytes = self._largest_request(delivery.backlog)
        request = batch.next_request(search.next_size())
        assert request, "spans are left"
        spans, began = list(map(delivery.convert, request.spans)), self._clock()
        is_delivered, seconds = self._export(spans), self._clock() - began
        # Under a backlog, sending the same again is cheaper than round trips that carry little.
        may_be_chance = seconds < (_RETRIES_SECONDS if delivery.backlog.is_long() else SLOW_SECONDS)
        if is_delivered or may_be_chance:
            self._round_trip = seconds
        if is_delivered:
            batch.delivered()
            search.delivered(request.size)
            delivery.note_answer()
        elif search.should_retry(request.size, seconds, may_be_chance=may_be_chance) or search.is_over:
            batch.try_again()
        else:
            batch.failed()
            delivery.failed = True
        return is_delivered, seconds

    def _go_on_in_background(self, delivery: _Sending, seconds_lost: float) -> None:
        """A hung backend and gRPC's size limit both fail slowly, and only another request tells them apart.

        A request cannot be cut short, so another thread sends it, and this one waits only if it is answered.
        """
        delivery.answered = answered = delivery.answered or threading.Event()
        answered.clear()
        # The context holds the SDK's flag that keeps the exporter's own requests from being traced.
        run = contextvars.copy_context().run
        thread = threading.Thread(target=run, args=(self._run, delivery), name="freshspan-retry", daemon=True)
        try:
            thread.start()
        except RuntimeError:
            # The interpreter is exiting.
            delivery.failed = True
            return
        delivery.thread = thread
        grace = max(seconds_lost * _GRACE_SHARE, self._round_trip * 1.25, _MIN_GRACE_SECONDS)
        if answered.wait(min(grace, _MAX_GRACE_SECONDS)):
            thread.join()
        else:
            self._background, delivery.failed = delivery, True

    def _largest_request(self, backlog: private.Backlog) -> int:
        """The stock processor waits once for a slow backend, however large the batch.

        Waiting once for every 4 MB would overflow the queue or outlast a shutdown, so the default gives way.
        """
        is_slow = self._round_trip >= (SLOW_SECONDS if backlog.is_long() else _VERY_SLOW_SECONDS)
        return _EXPORTERS_MAX_BYTES if is_slow and self._may_grow else self._max_bytes

    def _export(self, spans: list[ReadableSpan]) -> bool:
        name = type(self._exporter).__name__
        try:
            result = self._exporter.export(spans)
        except Exception as error:
            self._problems.warn(f"{name}.export raised {type(error).__name__}")
            return False
        if not isinstance(result, SpanExportResult):
            self._problems.warn(f"{name}.export must return SpanExportResult.SUCCESS, or nothing is left out")
        return result is SpanExportResult.SUCCESS
