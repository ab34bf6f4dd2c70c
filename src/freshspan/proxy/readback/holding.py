"""Hold one caller's requests until the backend shows their spans, and decide which are lost.

A backend may be minutes behind, and may store a small request ahead of a large one. So neither a span's age
nor the order of arrival proves a loss. A request is *overdue* when, for 30 seconds, nothing has appeared
of it or of any request before it, and one of these holds:

- It is *passed*: a span that was sent 30 seconds after it has appeared.
- The backend is *quiet*: it has answered for 30 seconds, and no span of any caller has appeared.

A quiet backend may be busy with other people's spans, so only one more request is sent again each time, as a
trial. It is the newest. Once it appears, whether as the first copy or the second, all before it are passed.
"""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice

from freshspan.proxy.readback.arrivals import PATIENCE_SECONDS, Arrivals
from freshspan.proxy.readback.records import SpanRecord
from freshspan.proxy.sending.sealed import SealedSpan

#: How often a span is sent, counting the first time.
MAX_TRIES = 5
#: A request is given up at this age even if the backend would never take it again.
_MAX_HELD_SECONDS = 3600
#: A backend that keeps up has stored a span by then. To ask sooner would mean asking twice.
_STORING_SECONDS = 0.4
#: Of a request that showed nothing last time, only so many spans are asked for. They are stored in order.
_SAMPLE = 8
#: A span that stays absent this long may be filed elsewhere. Each is looked up again after the patience.
_STRAY_SECONDS = 2
#: The memory of the records and tables around a held span and a request, rounded up.
_BYTES_PER_SPAN, _BYTES_PER_REQUEST = 600, 800


@dataclass(slots=True, eq=False)
class HeldRequest:
    #: The spans that have not appeared, as they were sent.
    spans: dict[SpanRecord, SealedSpan]
    #: How many it had at first, and the memory that it takes now.
    total: int
    size: int
    first_sent: float
    last_sent: float
    #: When it was last sent, or one of its spans last appeared.
    changed: float
    next_ask: float
    tries: int = 1
    #: Whether nothing of it appeared when it was last asked for.
    is_stalled: bool = False
    looked_up: float = -math.inf


class Holding:
    def __init__(self, arrivals: Arrivals) -> None:
        self._arrivals = arrivals
        #: The same requests in two orders: by when they were last sent, and by when they were last asked for.
        self._by_sending: OrderedDict[HeldRequest, None] = OrderedDict()
        self._by_asking: OrderedDict[HeldRequest, None] = OrderedDict()
        self._request_of: dict[SpanRecord, HeldRequest] = {}
        #: Absent spans that someone has probably deleted, and that must not come back.
        self._suspected_deleted: set[SpanRecord] = set()
        self._last_trial = -math.inf
        #: In bytes of memory.
        self.size = 0

    def __len__(self) -> int:
        """How many spans it holds."""
        return len(self._request_of)

    def __contains__(self, record: SpanRecord) -> bool:
        return record in self._request_of

    def add(self, spans: Mapping[SpanRecord, SealedSpan], now: float) -> None:
        """The backend has just acknowledged a request with these spans."""
        size = size_of(spans.values())
        request = HeldRequest(
            dict(spans), len(spans), size, now, now, changed=now, next_ask=now + _STORING_SECONDS
        )
        self._by_sending[request] = self._by_asking[request] = None
        self._request_of.update(dict.fromkeys(spans, request))
        self.size += size

    def oldest(self, now: float, count: int) -> list[SpanRecord]:
        """The spans to ask for first. They are the next that a lagging backend stores."""
        return _due(self._by_sending, now, count)

    def others(self, now: float, count: int) -> list[SpanRecord]:
        """The oldest may be lost. So the newest are asked for too, and all the rest in turn."""
        newest = _due(reversed(self._by_sending), now, count // 2)
        return list(dict.fromkeys(newest + _due(self._by_asking, now, count // 2)))

    def note_answer(self, asked: Iterable[SpanRecord], shown: Iterable[SpanRecord], now: float) -> int:
        """Let go of the spans that have appeared. Returns how many requests that has completed."""
        shown = {record for record in shown if record in self}
        advanced = set(map(self._request_of.__getitem__, shown))
        # A request that showed all that it was asked for may have more to show at once.
        short = [self._request_of[record] for record in asked if record in self and record not in shown]
        for request in dict.fromkeys(short):
            request.is_stalled = request not in advanced
            pause = min((now - request.changed) / 4, self._arrivals.patience / 6)
            request.next_ask = now + max(pause, 0.1)
            self._by_asking.move_to_end(request)
        for request in advanced:
            self._note_progress(request, now)
        self.remove(shown)
        return sum(not request.spans for request in advanced)

    def _note_progress(self, request: HeldRequest, now: float) -> None:
        arrivals = self._arrivals
        request.is_stalled = False
        request.changed = now
        arrivals.note(request.last_sent, now)
        lead = 0 if request.tries > 1 else PATIENCE_SECONDS
        arrivals.passed = max(arrivals.passed, request.first_sent - lead)

    def to_look_up(self, now: float, count: int) -> list[SpanRecord]:
        """The spans of a few requests that may be under another project, or stored as another copy."""
        stalled = (
            request
            for request in reversed(self._by_asking)
            if request.is_stalled
            and now - request.changed >= _STRAY_SECONDS
            and now - request.looked_up >= self._arrivals.patience
        )
        requests = list(islice(stalled, count))
        for request in requests:
            request.looked_up = now
        return spans_of(requests)

    def overdue(self, now: float, answering_since: float) -> Iterator[HeldRequest]:
        """Oldest first. What the backend still lacks of these, when asked once more, is lost."""
        arrivals = self._arrivals
        long_ago = now - arrivals.patience
        still_arriving = arrivals.earliest_sending(now)
        is_quiet = still_arriving == math.inf and answering_since <= long_ago
        trial = None
        for request in self._by_sending:
            if request.last_sent > long_ago or request.last_sent >= still_arriving:
                break
            if request.last_sent <= arrivals.passed or (is_quiet and request.tries > 1):
                yield request
            elif is_quiet:
                trial = request
            else:
                break
        if trial and self._last_trial <= long_ago:
            yield trial

    def note_resent(self, request: HeldRequest, now: float, *, was_taken: bool) -> None:
        """A request that the backend could not take just now has not used up a try."""
        if request.tries == 1 and request.last_sent > self._arrivals.passed:
            self._last_trial = now
        if request.spans:
            request.tries += was_taken
            request.last_sent = request.changed = now
            request.next_ask = now + _STORING_SECONDS
            request.is_stalled = False
            self._by_sending.move_to_end(request)

    def suspect_deletion(self, is_affected: Callable[[SpanRecord], bool]) -> None:
        """These may have been stored and deleted before we saw them. They may also still be on their way."""
        self._suspected_deleted.update(filter(is_affected, self._request_of))

    def suspected_deleted(self, request: HeldRequest) -> list[SpanRecord]:
        return [record for record in request.spans if record in self._suspected_deleted]

    def remove(self, records: Iterable[SpanRecord]) -> None:
        for record in records:
            request = self._request_of.pop(record)
            self._suspected_deleted.discard(record)
            freed = _span_size(request.spans.pop(record))
            if not request.spans:
                freed = request.size
                del self._by_sending[request], self._by_asking[request]
            request.size -= freed
            self.size -= freed

    def drop_newest(self) -> int:
        """Let go of one request, and return how many spans it had. Catch-ups reach the newest best."""
        records = list(next(reversed(self._by_sending)).spans)
        self.remove(records)
        return len(records)

    def drop_all(self) -> int:
        count = len(self)
        self.remove(list(self._request_of))
        return count


def _due(requests: Iterable[HeldRequest], now: float, count: int) -> list[SpanRecord]:
    due = (request for request in requests if request.next_ask <= now)
    spans = (islice(request.spans, _SAMPLE if request.is_stalled else None) for request in due)
    return list(islice(chain.from_iterable(spans), count))


def is_hopeless(request: HeldRequest, now: float) -> bool:
    """Whether an overdue request is given up, and not sent again."""
    return request.tries >= MAX_TRIES or now - request.first_sent >= _MAX_HELD_SECONDS


def spans_of(requests: Iterable[HeldRequest]) -> list[SpanRecord]:
    """One span of each request comes first, since looking up by id stops early where it finds nothing."""
    firsts: list[SpanRecord] = []
    others: list[SpanRecord] = []
    for request in requests:
        firsts += islice(request.spans, 1)
        others += islice(request.spans, 1, None)
    return firsts + others


def size_of(spans: Iterable[SealedSpan]) -> int:
    """The memory that holding a request of these spans takes."""
    spans = list(spans)
    envelopes = {span.envelope for span in spans}
    return _BYTES_PER_REQUEST + sum(map(_span_size, spans)) + sum(envelope.size for envelope in envelopes)


def _span_size(span: SealedSpan) -> int:
    return _BYTES_PER_SPAN + len(span.encoded)
