"""Cut a client's spans into the requests that go to the backend."""

from collections import deque
from collections.abc import Sequence
from itertools import chain
from operator import methodcaller
from typing import NamedTuple

from freshspan.engine import Batch, Engine
from freshspan.otlp.spans import message_of
from freshspan.proxy.memory import Reservation
from freshspan.proxy.sending import sealed
from freshspan.proxy.sending.retries import Attempt, may_be_retry
from freshspan.proxy.sending.sealed import SealedSpan
from freshspan.spans import Span
from freshspan.spans.sizes import field_size


class Part(NamedTuple):
    """One request to the backend."""

    data: bytes
    #: The client's spans in it, as they came. It has none if it carries history ahead of a large call.
    spans: list[SealedSpan]


class Parts:
    """After each `next_part`, call one of `delivered`, `failed` and `try_again`. It may be abandoned."""

    def __init__(
        self, spans: Sequence[SealedSpan], engine: Engine, attempt: Attempt, reservation: Reservation
    ) -> None:
        opened, rest = sealed.open_genai(spans)
        reservation.add_taken(sum(_widening(span, view) for span, view in opened))
        self._attempt, self._problems = attempt, engine.problems
        self._opened = {id(view.original): (span, view) for span, view in opened}
        self._envelopes = {view.origin: span.envelope for span, view in opened}
        #: The engine does not count the request's own fields, of which OTLP has none so far.
        self._unknown_bytes = len(spans[0].envelope.request) if spans else 0
        groups = attempt.groups(view for _, view in opened)
        self._batches = [
            engine.batch(views, credential=credential, may_be_retry=may_be_retry(views))
            for credential, views in groups
        ]
        self._rest = deque(rest)
        #: What the part under way was made from.
        self._batch: Batch | None = None
        self._riders: list[SealedSpan] = []

    def __bool__(self) -> bool:
        """Whether any span is still to go, besides those of the part under way."""
        return bool(self._rest) or any(map(len, self._batches))

    def next_part(self, max_bytes: int) -> Part:
        self._batch = next(filter(len, self._batches), None)
        room = max(max_bytes - self._unknown_bytes, 1)
        request = self._batch.next_request(room) if self._batch else None
        views = request.spans if request else []
        self._attempt.note_request(views)
        self._riders = self._take_rest(max_bytes - (request.size if request else 0), at_least_one=not views)
        spans = [self._opened[id(view.original)][0] for view in views if view.original is not None]
        try:
            written = list(map(self._seal, views))
        except Exception as error:
            self._problems.unexpected("spans were forwarded unchanged", error)
            self.failed()
            self._batch, self._riders, written, spans = None, spans + self._riders, [], []
        return Part(sealed.pack(written + self._riders), spans + self._riders)

    def delivered(self) -> None:
        if self._batch is not None and not self._attempt.is_overtaken:
            self._batch.delivered()

    def failed(self) -> None:
        if self._batch is not None:
            self._batch.failed()

    def try_again(self) -> None:
        self._rest.extendleft(reversed(self._riders))
        if self._batch is not None:
            self._batch.try_again()

    def _seal(self, view: Span) -> SealedSpan:
        span, as_opened = self._opened.get(id(view.original), (None, None))
        if span is not None and view is as_opened:
            return span
        return SealedSpan(self._envelopes[view.origin], message_of(view).SerializeToString())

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
