"""Cut a client's spans into the requests that go to the backend.

Wherever bounding fails, the spans that are still to go are sent as they came.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from operator import methodcaller
from typing import NamedTuple

from freshspan.engine import Batch, Engine
from freshspan.layout.attributes import POOL
from freshspan.otlp.spans import SPAN_ID_BYTES, TRACE_ID_BYTES, message_of
from freshspan.proxy.memory import Reservation
from freshspan.proxy.readback import Outgoing, Ticket
from freshspan.proxy.sending import opening, packing
from freshspan.proxy.sending.retries import Attempt, may_be_retry
from freshspan.proxy.sending.sealed import Envelope, SealedSpan
from freshspan.restoring import holders_of
from freshspan.spans import Origin, Span
from freshspan.spans.sizes import field_size


class Part(NamedTuple):
    """One request to the backend."""

    data: bytes
    #: The client's spans in it, as they came. It has none if it carries history ahead of a large call.
    spans: list[SealedSpan]
    #: The spans that `data` holds.
    outgoing: list[Outgoing]


class Parts:
    """After each `next_part`, call one of `delivered`, `failed` and `try_again`. It may be abandoned.

    Its spans go as they came, unless `bound` is called first.
    """

    def __init__(self, spans: Sequence[SealedSpan], engine: Engine, attempt: Attempt) -> None:
        self._engine, self._attempt = engine, attempt
        #: The engine does not count the request's own fields, of which OTLP has none so far.
        self._unknown_bytes = len(spans[0].envelope.request) if spans else 0
        #: The opened spans that are still to go, each with its view, by the `id` of its parsed message.
        self._opened: dict[int, tuple[SealedSpan, Span]] = {}
        self._envelopes: dict[Origin, Envelope] = {}
        self._batches: list[Batch] = []
        self._rest = deque(spans)
        #: What the part under way was made from.
        self._batch: Batch | None = None
        self._views: Sequence[Span] = ()
        self._riders: list[SealedSpan] = []

    def __bool__(self) -> bool:
        """Whether any span is still to go, besides those of the part under way."""
        return bool(self._rest) or any(map(len, self._batches))

    def bound(self, reservation: Reservation, ticket: Ticket) -> None:
        """Hand the GenAI spans to the engine. Those that are read back need no guard against a loss."""
        with self._guarded():
            opened, rest = opening.open_genai(list(self._rest))
            self._opened = {id(view.original): (span, view) for span, view in opened}
            self._rest = deque(rest)
            self._envelopes = {view.origin: span.envelope for span, view in opened}
            reservation.add_taken(sum(_widening(span, view) for span, view in opened))
            for credential, views in self._attempt.groups(view for _, view in opened):
                batch = self._engine.batch(
                    views,
                    credential=credential,
                    may_be_retry=not ticket.finds_retries and may_be_retry(views),
                    resend=not ticket.is_read_back,
                )
                self._batches.append(batch)

    def next_part(self, max_bytes: int) -> Part:
        self._riders = []
        with self._guarded():
            return self._next_part(max_bytes)
        self._rest.extendleft(reversed(self._riders))
        return self._next_part(max_bytes)

    def delivered(self) -> None:
        self._close_part()
        if self._batch is not None and not self._attempt.is_overtaken:
            with self._guarded():
                self._batch.delivered()

    def failed(self, *, may_be_crash: bool) -> None:
        self._close_part()
        if self._batch is not None:
            with self._guarded():
                self._batch.failed(may_be_crash=may_be_crash)

    def try_again(self) -> None:
        """The part was too large."""
        self._rest.extendleft(reversed(self._riders))
        if self._batch is not None:
            with self._guarded():
                self._batch.try_again(may_be_crash=False)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """After a fault of ours, the engine is asked nothing more about these spans."""
        try:
            yield
        except Exception as error:
            self._engine.problems.unexpected("spans were forwarded unchanged", error)
            self._rest.extendleft(span for span, _ in reversed(self._opened.values()))
            self._opened, self._batches = {}, []

    def _next_part(self, max_bytes: int) -> Part:
        self._batch = next(filter(len, self._batches), None)
        room = max(max_bytes - self._unknown_bytes, 1)
        request = self._batch.next_request(room) if self._batch else None
        self._views = views = request.spans if request else []
        self._attempt.note_request(views)
        self._riders = self._take_rest(max_bytes - (request.size if request else 0), at_least_one=not views)
        spans = [self._opened[id(view.original)][0] for view in views if view.original is not None]
        outgoing = [*map(self._seal, views), *map(Outgoing, self._riders)]
        return Part(packing.pack([each.span for each in outgoing]), spans + self._riders, outgoing)

    def _close_part(self) -> None:
        for view in self._views:
            self._opened.pop(id(view.original), None)

    def _seal(self, view: Span) -> Outgoing:
        span, as_opened = self._opened.get(id(view.original), (None, None))
        if span is not None and view is as_opened:
            return Outgoing(span)
        span = SealedSpan(
            self._envelopes[view.origin],
            message_of(view).SerializeToString(),
            view.trace_id.to_bytes(TRACE_ID_BYTES, "big"),
            view.span_id.to_bytes(SPAN_ID_BYTES, "big"),
        )
        return Outgoing(span, str(view.attributes.get(POOL, "")), holders_of(view))

    def _take_rest(self, room: int, *, at_least_one: bool) -> list[SealedSpan]:
        taken: list[SealedSpan] = []
        envelope = None
        while self._rest:
            span = self._rest[0]
            room -= field_size(len(span.encoded)) + (0 if span.envelope is envelope else span.envelope.size)
            if room < 0 and (taken or not at_least_one):
                break
            envelope = span.envelope
            taken.append(self._rest.popleft())
        return taken


def _widening(span: SealedSpan, view: Span) -> int:
    """One emoji makes Python hold a whole string at four bytes a character, and the engine's copy too."""
    values = chain(view.attributes.values(), *(event.attributes.values() for event in view.events))
    return 2 * max(sum(map(methodcaller("__sizeof__"), values)) - len(span.encoded), 0)
