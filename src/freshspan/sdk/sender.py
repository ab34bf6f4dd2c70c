"""Send a batch's requests through an exporter, and make nobody wait much longer than one request would."""

import contextvars
import threading
from collections.abc import Callable
from dataclasses import dataclass

from opentelemetry.sdk.trace import ReadableSpan

from freshspan.engine import Batch, Options
from freshspan.engine.problems import Problems
from freshspan.engine.requests.request_limit import SLOW_SECONDS, RequestLimit, Search
from freshspan.engine.store import Clock
from freshspan.sdk import private
from freshspan.sdk.outbox import Outbox
from freshspan.spans import Span

Convert = Callable[[Span], ReadableSpan]

#: After a slow failure, the caller waits a little for the next answer: this share of the time that was lost,
#: or this many usual round trips if that is longer, and always within the two limits.
_GRACE_SHARE = 0.15
_GRACE_ROUND_TRIPS = 1.25
_MIN_GRACE_SECONDS = 0.25
_MAX_GRACE_SECONDS = 2.5
#: Requests grow beyond the default if they take this long, or `SLOW_SECONDS` while the queue is backing up.
_VERY_SLOW_SECONDS = 0.5
#: The OTLP exporters drop a request over 64 MiB.
_EXPORTERS_MAX_BYTES = 64_000_000
#: After their own retries or a time-out, the OTLP exporters fail no sooner than this.
_RETRIES_SECONDS = 5


@dataclass(slots=True)
class _Sending:
    """One batch on its way."""

    batch: Batch
    convert: Convert
    outbox: Outbox
    backlog: private.Backlog
    search: Search
    #: Set when a request is delivered or the batch is over, and cleared after a slow failure. It is made
    #: only then, since a Simple processor sends a batch for every span.
    answered: threading.Event | None = None
    #: The thread that took over after the last slow failure.
    thread: threading.Thread | None = None


class Sender:
    """Sends the batches of one pipeline, and remembers how quick its backend is and how much it takes."""

    def __init__(self, options: Options, problems: Problems, clock: Clock) -> None:
        self._options = options
        self._problems = problems
        self._clock = clock
        self._limit = RequestLimit(clock)
        #: The seconds that the backend last took to answer.
        self._round_trip = 0.0
        #: The last batch that was left to go on in the background.
        self._background: _Sending | None = None

    def send(self, batch: Batch, convert: Convert, outbox: Outbox, backlog: private.Backlog) -> None:
        """Afterwards `outbox.has_failed` tells whether any of the batch was not delivered."""
        self.wait()
        search = self._limit.search(self._options.max_request_bytes)
        self._run(_Sending(batch, convert, outbox, backlog, search))

    def wait(self) -> None:
        """Wait for a batch in the background, unless its backend has still not answered."""
        while (sending := self._background) and sending.thread and sending.answered:
            if not sending.answered.is_set():
                return
            self._background = None
            sending.thread.join()

    def _run(self, sending: _Sending) -> None:
        """Runs on the caller's thread, and again on each thread that takes the batch over."""
        try:
            seconds_lost = self._send_until_a_slow_failure(sending)
            if seconds_lost and self._go_on_in_background(sending, seconds_lost):
                return
        except Exception as error:
            sending.outbox.rescue(error)
        if sending.answered:
            sending.answered.set()

    def _send_until_a_slow_failure(self, sending: _Sending) -> float:
        """Return the seconds that the latest failures took, or 0 if the batch is over."""
        seconds_lost = 0.0
        while len(sending.batch) and not sending.search.is_over:
            if seconds_lost >= SLOW_SECONDS:
                return seconds_lost
            is_delivered, seconds = self._send_next(sending)
            seconds_lost = 0 if is_delivered else seconds_lost + seconds
        if sending.search.is_over:
            sending.outbox.has_failed = True
            self._problems.warn("the exporter kept failing, so the rest of a batch was dropped")
        if self._limit.is_confirmed:
            self._problems.warn(
                "the backend seems to refuse large requests, so their spans go again in smaller ones; "
                "set max_request_bytes to its limit to avoid that"
            )
        return 0

    def _send_next(self, sending: _Sending) -> tuple[bool, float]:
        """Return whether the request was delivered, and the seconds that it took."""
        batch, search = sending.batch, sending.search
        search.max_bytes = self._largest_request(sending.backlog)
        request = batch.next_request(search.next_size())
        assert request, "spans are left"
        spans = [sending.convert(span) for span in request.spans]
        originals = [span.original for span in request.spans if span.original is not None]

        began = self._clock()
        is_delivered = sending.outbox.send(spans, originals)
        seconds = self._clock() - began

        if is_delivered:
            self._round_trip = seconds
            batch.delivered()
            search.delivered(request.size)
            if sending.answered:
                sending.answered.set()
        elif self._should_try_again(sending, request.size, seconds):
            batch.try_again()
        else:
            sending.outbox.give_up(originals)
            batch.failed()
        return is_delivered, seconds

    def _should_try_again(self, sending: _Sending, size: int, seconds: float) -> bool:
        # A quick failure may be chance. Under a backlog a slower one counts as that too, since sending the
        # same again is then cheaper than round trips that carry little.
        may_be_chance = seconds < (_RETRIES_SECONDS if sending.backlog.is_long() else SLOW_SECONDS)
        if may_be_chance:
            self._round_trip = seconds
        search = sending.search
        return search.should_retry(size, seconds, may_be_chance=may_be_chance) or search.is_over

    def _go_on_in_background(self, sending: _Sending, seconds_lost: float) -> bool:
        """A hung backend and gRPC's size limit both fail slowly, and only another request tells them apart.

        A request cannot be cut short, so another thread sends it, and this one waits only if it is answered.
        Return whether that thread has taken the batch over.
        """
        grace = max(seconds_lost * _GRACE_SHARE, self._round_trip * _GRACE_ROUND_TRIPS, _MIN_GRACE_SECONDS)
        answered = sending.answered or threading.Event()
        answered.clear()
        sending.answered = answered
        # The context holds the SDK's flag that keeps the exporter's own requests from being traced.
        run = contextvars.copy_context().run
        thread = threading.Thread(target=run, args=(self._run, sending), name="freshspan-retry", daemon=True)
        try:
            thread.start()
        except RuntimeError:
            # The interpreter is exiting.
            sending.outbox.has_failed = True
            return False
        sending.thread = thread
        if answered.wait(min(grace, _MAX_GRACE_SECONDS)):
            thread.join()
        else:
            self._background = sending
            sending.outbox.has_failed = True
        return True

    def _largest_request(self, backlog: private.Backlog) -> int:
        """The stock processor waits once for a slow backend, however large the batch.

        Waiting once for every 4 MB would overflow the queue or outlast a shutdown, so the default gives way.
        """
        is_slow = self._round_trip >= (SLOW_SECONDS if backlog.is_long() else _VERY_SLOW_SECONDS)
        if is_slow and self._options.requests_may_grow:
            return _EXPORTERS_MAX_BYTES
        return self._options.max_request_bytes
