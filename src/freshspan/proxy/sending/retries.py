"""Keep spans restorable when a client sends them again.

After a time-out or a server's error, the backend may have stored a request all the same. Of a span that
comes twice, Phoenix keeps the first copy and Jaeger both, and a backend may keep the last. So that it does
not matter which copy stays:

- A span that was sent before is bounded apart, with only the spans that were in its request. No later span
  relies on that copy, and it relies on no earlier span.
- A request settles nothing once its retry has arrived, since either may be stored first.
- A span that was delivered, though its client was never told so, is not sent again.

The first attempt may also have gone through another proxy, or one that was killed. Reading back finds that
out. Where the backend cannot be read, only a span's age hints at it, and the engine then relies on nothing in
the first request of a conversation that it joins midway.
"""

import itertools
import threading
import time
from collections import defaultdict
from collections.abc import Iterable

from cachetools import LRUCache, TTLCache
from xxhash import xxh3_128_digest

from freshspan.proxy.sending.sealed import SealedSpan
from freshspan.spans import Span

#: Of each kind. Together they take about 25 MB.
_MAX_SPANS = 50_000
#: Twice as long as the Collector retries. After this, a span that comes again is meant to be stored again.
_RETRY_SECONDS = 600
#: A span that ended more lately is no retry, and one that ended earlier is being replayed from a file.
_YOUNGEST_SECONDS, _OLDEST_SECONDS = 0.5, 3600
_NEVER_SENT = 0


class Retries:
    """The spans that came lately, by hash."""

    def __init__(self) -> None:
        #: Large requests are bounded in threads.
        self.lock = threading.Lock()
        #: The last attempt that held each opened span, and the number of the last request that it went in.
        self.sent: LRUCache[int, tuple[Attempt, int]] = LRUCache(_MAX_SPANS)
        #: The spans that were delivered, though their client has not heard of it.
        self.unacknowledged: TTLCache[int, None] = TTLCache(_MAX_SPANS, _RETRY_SECONDS)
        self.numbers = itertools.count(_NEVER_SENT + 1)


class Attempt:
    """One request of a client, which may hold spans that earlier ones held."""

    __slots__ = ("_credential", "_replaced", "_retries", "is_overtaken")

    def __init__(self, retries: Retries, credential: bytes) -> None:
        self._retries, self._credential = retries, credential
        #: Whether a later attempt holds one of its spans.
        self.is_overtaken = False
        self._replaced: dict[int, tuple[Attempt, int]] = {}

    def sort_out(self, spans: list[SealedSpan]) -> tuple[list[SealedSpan], list[SealedSpan]]:
        """The spans that an earlier attempt delivered, and those that are still to go."""
        if not self._any_unacknowledged():
            return [], spans
        delivered: list[SealedSpan] = []
        due: list[SealedSpan] = []
        for span in spans:
            key = self._content_key(span)
            with self._retries.lock:
                (delivered if key in self._retries.unacknowledged else due).append(span)
        return delivered, due

    def groups(self, spans: Iterable[Span]) -> list[tuple[bytes, list[Span]]]:
        """The spans that may be bounded together, each group with the credential that keeps it apart."""
        groups: defaultdict[int, list[Span]] = defaultdict(list)
        sent = self._retries.sent
        with self._retries.lock:
            for span in spans:
                key = self._id_key(span)
                attempt, number = sent.get(key, (self, _NEVER_SENT))
                if attempt is not self:
                    attempt.is_overtaken = True
                sent[key] = self, number
                groups[number].append(span)
        return [(b"%b%d" % (self._credential, number), members) for number, members in groups.items()]

    def note_request(self, spans: Iterable[Span]) -> None:
        """Call this before the request is sent."""
        sent = self._retries.sent
        with self._retries.lock:
            entry = self, next(self._retries.numbers)
            self._replaced = {key: sent.get(key, entry) for key in map(self._id_key, spans)}
            sent.update(dict.fromkeys(self._replaced, entry))

    def withdraw_request(self) -> None:
        """The backend has certainly stored none of the last request, so its spans need not be kept apart."""
        with self._retries.lock:
            if not self.is_overtaken:
                self._retries.sent.update(self._replaced)

    def note_unacknowledged(self, delivered: Iterable[SealedSpan]) -> None:
        keys = dict.fromkeys(map(self._content_key, delivered))
        with self._retries.lock:
            self._retries.unacknowledged.update(keys)

    def finish(self, delivered: Iterable[SealedSpan], *, is_acknowledged: bool) -> None:
        self._replaced = {}
        if not is_acknowledged:
            self.note_unacknowledged(delivered)
        elif self._any_unacknowledged():
            keys = list(map(self._content_key, delivered))
            with self._retries.lock:
                for key in keys:
                    self._retries.unacknowledged.pop(key, None)

    def _any_unacknowledged(self) -> bool:
        with self._retries.lock:
            return bool(self._retries.unacknowledged)

    def _content_key(self, span: SealedSpan) -> int:
        return hash((self._credential, span.envelope, xxh3_128_digest(span.encoded)))

    def _id_key(self, span: Span) -> int:
        # With the start time, since a program that seeds `random` repeats its ids.
        return hash((self._credential, span.origin.original, span.trace_id, span.span_id, span.start_time))


def may_be_retry(spans: Iterable[Span]) -> bool:
    now = time.time()
    return any(_YOUNGEST_SECONDS <= now - span.end_time / 1e9 <= _OLDEST_SECONDS for span in spans)
