"""Cut a client's spans into the requests that go to the backend."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from freshspan.engine import Batch, Engine
from freshspan.otlp.spans import request_of
from freshspan.proxy import sealed
from freshspan.proxy.retries import Attempt
from freshspan.proxy.sealed import SealedSpan
from freshspan.spans.sizes import field_size


class Part(NamedTuple):
    """One request to the backend."""

    data: bytes
    #: The client's spans in it, as they came. It has none if it carries history ahead of a large call.
    spans: list[SealedSpan]


class Parts:
    """After each `next_part`, call one of `delivered`, `failed` and `try_again`. It may be abandoned."""

    def __init__(self, spans: Sequence[SealedSpan], engine: Engine, attempt: Attempt) -> None:
        opened, rest = sealed.open_genai(spans)
        self._attempt = attempt
        self._as_sealed = {id(view.original): span for span, view in opened}
        groups = attempt.groups(view for _, view in opened)
        self._batches = deque(engine.batch(views, credential=credential) for credential, views in groups)
        self._rest = deque(rest)
        #: What the part under way was made from.
        self._batch: Batch | None = None
        self._riders: list[SealedSpan] = []

    def __bool__(self) -> bool:
        """Whether any span is still to go, besides those of the part under way."""
        return bool(self._rest) or any(map(len, self._batches))

    def next_part(self, max_bytes: int) -> Part:
        self._batch = next(filter(len, self._batches), None)
        request = self._batch.next_request(max_bytes) if self._batch else None
        views = request.spans if request else []
        self._attempt.note_request(views)
        data = request_of(views).SerializeToString()
        self._riders = self._take_rest(max_bytes - len(data), at_least_one=not views)
        spans = [self._as_sealed[id(view.original)] for view in views if view.original is not None]
        return Part(data + sealed.pack(self._riders), spans + self._riders)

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
