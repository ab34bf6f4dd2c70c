"""Turn a batch of spans into requests, one at a time, and settle what each one carried."""

from collections import deque
from collections.abc import Callable, Sequence

from freshspan.engine.budget import Budget
from freshspan.engine.counters import totals
from freshspan.engine.drafting import Admitted, Draft
from freshspan.engine.history.calls import AdmittedCall
from freshspan.engine.options import Options
from freshspan.engine.problems import Problems
from freshspan.engine.requests import oversize
from freshspan.engine.requests.carried import NOTHING, Carried
from freshspan.engine.store import Store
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

    def add(self, draft: Draft, size_with: int) -> None:
        self.size = size_with
        self.spans.append(draft.span)
        self._origins.add(draft.span.origin)
        if draft.carried is not NOTHING:
            self.carried.add(draft.carried)
        before = draft.size + draft.saved
        self.bytes_before += before
        totals.bytes_after += draft.size
        totals.bytes_before += before


class Batch:
    """After each `next_request`, call one of `delivered`, `failed` and `try_again`. It may be abandoned."""

    def __init__(
        self,
        spans: Sequence[Span],
        admit: Callable[[int], Admitted | Draft],
        store: Store,
        budget: Budget,
        options: Options,
        problems: Problems,
    ) -> None:
        self._spans, self._admit, self._budget = spans, admit, budget
        self._store, self._options, self._problems = store, options, problems
        self._admitted = 0
        #: Spans that have been admitted and are in no request, and those in the request under way.
        self._waiting: deque[Admitted | Draft] = deque()
        self._sent: list[Admitted | Draft] = []
        self._request = Request()
        self._oversized: oversize.Oversized | None = None

    def __len__(self) -> int:
        """How many spans are still to go, besides those of the request under way."""
        return len(self._spans) - self._admitted + len(self._waiting)

    def next_request(self, max_bytes: int | None = None) -> Request | None:
        """The next request, of at most `max_bytes` (default: `max_request_bytes`), or None at the end."""
        limit = max_bytes or self._options.max_request_bytes
        request, self._sent = Request(), []
        self._request = request
        while self._waiting or self._admit_next():
            draft = self._draft(request, limit)
            size, travels_alone = request.size_with(draft), draft.travels_alone
            if request.spans and (size > limit or travels_alone):
                break
            request.add(draft, size)
            if draft.carried.is_ahead:
                break
            self._sent.append(self._waiting.popleft())
            if travels_alone:
                break
        return request if request.spans else None

    def delivered(self) -> None:
        """The backend took all of the request. Only now may later spans leave out what it carried."""
        self._store.settle(self._request.carried, self._options.resend)

    def try_again(self) -> None:
        """The request was not delivered, and its spans are to go into the next ones."""
        totals.failed_requests += 1
        # These spans will be counted again.
        totals.bytes_before -= self._request.bytes_before
        self._waiting.extendleft(reversed(self._sent))

    def failed(self) -> None:
        """The request's spans are given up. What they carried goes out with later spans."""
        totals.failed_requests += 1
        if not self._request.carried.is_ahead:
            return
        if self._request.size > self._options.max_request_bytes:
            self._problems.warn("a message over max_request_bytes was refused; restore will report a gap")
            self._store.settle(self._request.carried, resend=False)
        else:
            # The call that it went ahead of could not be restored.
            self._waiting.popleft()

    def _admit_next(self) -> bool:
        if self._admitted == len(self._spans):
            return False
        at, self._admitted = self._admitted, self._admitted + 1
        try:
            self._waiting.append(self._admit(at))
        except Exception as error:
            self._give_up_bounding(error)
            self._waiting.append(Draft.of(self._spans[at]))
        return True

    def _draft(self, request: Request, limit: int) -> Draft:
        """The first waiting span as it would be in this request, or a span that must go ahead of it."""
        waiting = self._waiting[0]
        if isinstance(waiting, Draft):
            return waiting
        try:
            room, oversized = limit - waiting.span.origin.size, self._oversized
            if oversized and oversized.call is waiting and oversized.has_more_ahead_than(room):
                return oversized.next_draft(room)
            draft = waiting.draft(request.carried, self._budget)
            self._store.account(waiting.pool)
            self._budget.note(draft.saved, draft.size)
            if draft.size <= room or request.spans or self._options.window == "lossy":
                return draft
            waiting.is_too_large = True
            if not isinstance(waiting, AdmittedCall):
                return waiting.draft(request.carried, self._budget)
            self._waiting[0] = waiting = oversize.with_every_list(waiting, self._store)
            self._oversized = oversize.Oversized(waiting, room)
            return self._oversized.next_draft(room)
        except Exception as error:
            self._give_up_bounding(error)
            self._waiting[0] = draft = Draft.of(waiting.span)
            return draft

    def _give_up_bounding(self, error: Exception) -> None:
        self._problems.unexpected("a span was exported unchanged", error)
        totals.unread += 1
