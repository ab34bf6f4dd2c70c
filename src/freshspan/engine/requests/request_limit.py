"""Find out how large a request the backend takes, without giving up the spans that it refuses.

An exporter does not say why a request failed. So its spans go again in a smaller request, and only if that
one gets through was size the likely cause. Even then it may have been chance, so the smaller size is kept
for a few requests only, and for more each time that a larger one fails again.

    search = limit.search(options.max_request_bytes)
    while not search.is_over and (request := batch.next_request(search.next_size())):
        if send(request.spans):
            batch.delivered()
            search.delivered(request.size)
        elif search.should_retry(request.size):
            batch.try_again()
        else:
            batch.failed()
"""

import math
import time
from collections.abc import Callable

#: No backend is expected to refuse a request of this size, so none is made smaller.
MIN_BYTES = 32_000
#: A request that takes this long holds up the queue, or whoever waits for a flush.
SLOW_SECONDS = 0.2

#: For how many requests a lowered limit holds: the first time, the second, and so on.
_HOLDS = (1, 4, 8, 16, 32)
#: A batch is given up after this many failures in a row. It takes four steps to get from 4 MB to `MIN_BYTES`.
_PATIENCE = 6


class RequestLimit:
    """What is known of one backend. Batches share it without a lock: a race costs one more request."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        #: The largest request that was delivered, and the smallest that seems to be too large.
        self._accepted, self._refused = 0, math.inf
        #: How often in a row a smaller request got through where a larger one had failed.
        self.times_lowered = self._lowered_to = self._requests_left = 0
        self._held_until = -math.inf
        #: Whether a batch was given up, and nothing has been delivered since.
        self.is_down = False

    def search(self, max_bytes: int) -> "Search":
        """Begin a batch, whose requests hold at most `max_bytes`."""
        return Search(self, max_bytes)

    @property
    def is_confirmed(self) -> bool:
        """Whether large requests have failed too often for chance."""
        return self.times_lowered > 2

    def cap(self, size: int) -> int:
        is_held = self._requests_left > 0 or self._clock() < self._held_until
        return min(size, self._lowered_to) if is_held else size

    def size_below(self, refused: int) -> int:
        guess = self._lowered_to if self.times_lowered and self._lowered_to < refused else refused // 4
        return max(guess, MIN_BYTES, self._accepted if self._accepted < refused else 0)

    def lower(self, refused: int, seconds: float) -> None:
        """A request failed after `seconds`, and a smaller one then got through."""
        if refused <= self._accepted:
            # That size used to get through. Either this was chance, or the backend has changed.
            self._accepted = self.times_lowered = 0
        self._refused, self._lowered_to = refused, self.size_below(refused)
        self._requests_left = _HOLDS[min(self.times_lowered, len(_HOLDS) - 1)]
        # gRPC's exporter takes seconds to give up on a request that is too large, so ask less often then.
        self._held_until = self._clock() + seconds * self._requests_left
        self.times_lowered += 1

    def note_delivery(self, size: int) -> None:
        self._accepted, self.is_down = max(self._accepted, size), False
        self._requests_left -= 1
        if size >= self._refused:
            self._refused, self._held_until = math.inf, -math.inf
            self.times_lowered = self._requests_left = 0


class Search:
    """The sizes of one batch's requests."""

    def __init__(self, limit: RequestLimit, max_bytes: int) -> None:
        self._limit, self.max_bytes = limit, max_bytes
        self._asked = max_bytes
        #: Since the last delivery: the size to try next, the last failure that may be due to size (with how
        #: long it took), and how much patience is used up.
        self._trial: int | None = None
        self._suspect: tuple[int, float] | None = None
        self._strikes = 0

    @property
    def is_over(self) -> bool:
        """Whether the backend seems to be down, so that the rest of the batch should be dropped."""
        return self._strikes >= _PATIENCE

    def next_size(self) -> int:
        self._asked = min(self._trial or self._limit.cap(self.max_bytes), self.max_bytes)
        return self._asked

    def delivered(self, size: int) -> None:
        if self._suspect:
            self._limit.lower(*self._suspect)
        self._limit.note_delivery(size)
        self._trial, self._suspect, self._strikes = None, None, 0

    def should_retry(self, size: int, seconds: float = 0, *, may_be_chance: bool = False) -> bool:
        """Note that a request failed after `seconds`. Say whether its spans should go again.

        `may_be_chance` says that the cause is unknown, so that the same request deserves one more try.
        """
        # A request that is larger than was asked for is a single span that cannot shrink.
        limit, can_shrink = self._limit, MIN_BYTES < size <= self._asked
        if may_be_chance and can_shrink and not (self._strikes or limit.times_lowered or limit.is_down):
            self._strikes = 1
            return True
        # Where failures cost time, or are to be expected, one small request decides whether to go on.
        is_costly = seconds >= SLOW_SECONDS or limit.is_down
        # That a span over the configured limit is refused says little of the backend's health.
        self._strikes += _PATIENCE // 2 if is_costly and size <= self.max_bytes else 1
        if self.is_over:
            limit.is_down = True
        if self.is_over or not can_shrink:
            return False
        self._suspect = size, seconds
        self._trial = MIN_BYTES if is_costly else limit.size_below(size)
        return True
