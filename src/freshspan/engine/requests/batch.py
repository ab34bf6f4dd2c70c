"""Turn a batch of spans into requests, one at a time, and settle what each one carried."""

from collections import deque
from collections.abc import Sequence

from freshspan.engine.admitting import Admitter
from freshspan.engine.counters import totals
from freshspan.engine.drafting import Admitted, Draft
from freshspan.engine.history.calls import AdmittedCall
from freshspan.engine.history.catch_ups import Resending
from freshspan.engine.requests import oversize
from freshspan.engine.requests.carried import NOTHING, Carried
from freshspan.layout import LayoutError
from freshspan.spans import Origin, Span


class Request:
    """Spans that arrive together or not at all, and so may rely on each other."""

    def __init__(self) -> None:
        self.spans: list[Span] = []
        #: As OTLP protobuf. It is over the limit only if the request is a single span that cannot shrink.
        self.size = 0
        self.carried = Carried()
        #: What its spans have added to `totals.bytes_before`.
        self.bytes_before = 0
        self._origins: set[Origin] = set()

    def size_with(self, draft: Draft) -> int:
        origin = draft.span.origin
        return self.size + draft.size + (0 if origin in self._origins else origin.size)

    def add(self, draft: Draft) -> None:
        self.size = self.size_with(draft)
        self.spans.append(draft.span)
        self._origins.add(draft.span.origin)
        self.carried.add(draft.carried)
        size_as_it_came = draft.size + draft.saved
        self.bytes_before += size_as_it_came
        totals.bytes_before += size_as_it_came
        totals.bytes_after += draft.size


class Batch:
    """After each `next_request`, call one of `delivered`, `failed` and `try_again`. It may be abandoned."""

    def __init__(self, spans: Sequence[Span], admitter: Admitter) -> None:
        self._spans, self._admitter = spans, admitter
        self._state = admitter.state
        #: How many of the spans have been admitted so far.
        self._admitted = 0
        #: Of those, the ones that are in no request yet, and the ones in the request under way.
        self._waiting: deque[Admitted | Draft] = deque()
        self._sent: list[Admitted | Draft] = []
        self._request = Request()
        self._oversized: oversize.Oversized | None = None

    def __len__(self) -> int:
        """How many spans are still to go, besides those of the request under way."""
        return len(self._spans) - self._admitted + len(self._waiting)

    def next_request(self, max_bytes: int | None = None) -> Request | None:
        """The next request, of at most `max_bytes` (default: `max_request_bytes`), or None at the end."""
        limit = max_bytes or self._state.options.max_request_bytes
        self._sent = []
        self._request = request = Request()
        while len(self):
            draft = self._draft_next(limit)
            travels_alone = draft.travels_alone
            if request.spans and (travels_alone or request.size_with(draft) > limit):
                break
            request.add(draft)
            if draft.carried.is_ahead:
                # The call itself is still to go, once this has been delivered.
                break
            self._sent.append(self._waiting.popleft())
            if travels_alone:
                break
        return request if request.spans else None

    def delivered(self) -> None:
        """The backend took all of the request. Only now may later spans leave out what it carried."""
        self._state.deliveries.settle(self._request.carried, self._request.size, self._admitter.resending)

    def try_again(self, *, may_be_crash: bool = True) -> None:
        """The request was not delivered, and its spans are to go into the next ones.

        Pass `may_be_crash=False` if the backend has said that the request itself was at fault.
        """
        self._waiting.extendleft(reversed(self._sent))
        self._sent = []
        # These spans will be counted again.
        totals.bytes_before -= self._request.bytes_before
        self._note_failure(may_be_crash)

    def failed(self, *, may_be_crash: bool = True) -> None:
        """The request's spans are given up. What they carried goes out with later spans."""
        request, state = self._request, self._state
        is_refused_message = request.carried.is_ahead and request.size > state.options.max_request_bytes
        if request.carried.is_ahead and not is_refused_message:
            # The call that it went ahead of could not be restored, and is given up too.
            self._waiting.popleft()
        self._note_failure(may_be_crash)
        if is_refused_message:
            state.problems.warn("a message over max_request_bytes was refused; restore will report a gap")
            # Sending it again would fail again, and hold up every later call.
            state.deliveries.settle(request.carried, 0, Resending.OFF)

    def _note_failure(self, may_be_crash: bool) -> None:
        totals.failed_requests += 1
        if may_be_crash:
            self._state.deliveries.note_failure(self._request.size)

    def _draft_next(self, limit: int) -> Draft:
        """The next span as it would be in the request under way, or a span that must go ahead of it."""
        if not self._waiting:
            self._waiting.append(self._admit(self._admitted))
            self._admitted += 1
        waiting = self._waiting[0]
        if isinstance(waiting, Draft):
            return waiting
        try:
            return self._draft(waiting, room=limit - waiting.span.origin.size)
        except Exception as error:
            self._waiting[0] = unchanged = self._unchanged(waiting.span, error)
            return unchanged

    def _admit(self, position: int) -> Admitted | Draft:
        try:
            return self._admitter.admit(position)
        except Exception as error:
            return self._unchanged(self._spans[position], error)

    def _draft(self, waiting: Admitted, room: int) -> Draft:
        request, state, oversized = self._request, self._state, self._oversized
        request.carried.losses_known.setdefault(waiting.pool, waiting.pool.losses)
        if oversized and oversized.call is waiting and oversized.has_more_ahead_than(room):
            return oversized.next_draft(room)

        draft = waiting.draft(request.carried, state.budget)
        state.note_draft(waiting.pool, draft)
        # Behind other spans, one that does not fit simply begins the next request.
        if draft.size <= room or request.spans or not state.options.policy.is_restorable:
            return draft

        waiting.sends_catch_ups = False
        if not isinstance(waiting, AdmittedCall):
            return waiting.draft(request.carried, state.budget)
        self._waiting[0] = call = oversize.with_every_list(waiting, state.store)
        self._oversized = oversize.Oversized(call, room)
        return self._oversized.next_draft(room)

    def _unchanged(self, span: Span, error: Exception) -> Draft:
        """The format cannot describe this span, or our own code has failed on it."""
        if isinstance(error, LayoutError):
            self._state.problems.warn(f"a span was exported unchanged, because {error}")
        else:
            self._state.problems.unexpected("a span was exported unchanged", error)
        totals.unread += 1
        try:
            return Draft.of(span)
        except Exception:
            # The fault may be in measuring it.
            return Draft(span, 0, NOTHING)
