"""The engine: all the state behind one exporter, proxy or command."""

import time
from collections.abc import Callable, Hashable, Sequence

from freshspan.engine.admitting import Admitter
from freshspan.engine.history.catch_ups import Resending
from freshspan.engine.options import Options
from freshspan.engine.requests.batch import Batch
from freshspan.engine.state import EngineState
from freshspan.engine.store import Clock, Store
from freshspan.spans import Span
from freshspan.spans.ancestry import Lineage


class Engine:
    """Safe to use from several threads, with any number of batches under way.

    Args:
        across_instances: Whether the workers of one service share the ledgers of a session.
        first_hand: Whether spans come straight from the application. Others may have been bounded
            before and have lost freshspan's attributes since.
    """

    def __init__(
        self,
        options: Options,
        clock: Clock = time.monotonic,
        *,
        across_instances: bool = False,
        first_hand: bool = False,
    ) -> None:
        self._state = EngineState(options, clock, across_instances=across_instances, first_hand=first_hand)
        self.options, self.problems, self.places = options, self._state.problems, self._state.places

    @property
    def store(self) -> Store:
        return self._state.store

    def batch(
        self,
        spans: Sequence[Span],
        lineages: Sequence[Lineage | None] | None = None,
        *,
        credential: bytes = b"",
        hurry: Callable[[], bool] | None = None,
        may_be_retry: bool = False,
        resend: bool = True,
    ) -> Batch:
        """Begin to bound these spans, in this order.

        Args:
            lineages: Each span's ancestors, from a driver that follows spans and tells `places` of their
                marks. A span with none goes by the ancestors that came through this engine.
            credential: Spans that came with different ones share nothing.
            hurry: Tells whether a queue is backing up. Spans that would gain little then go as they came.
            may_be_retry: Whether another engine may have delivered these spans before. A backend that
                keeps the first span of an id then ignores ours. So where a conversation is joined midway,
                its first request settles nothing.
            resend: False from a driver that finds out by itself what the backend has lost. These spans
                then get no catch-ups, whatever the options say.
        """
        self.store.tidy()
        lineages = lineages or [None] * len(spans)
        resending = Resending.OFF
        if self.options.resend:
            resending = Resending.ON if resend else Resending.ON_STANDBY
        admitter = Admitter(self._state, spans, lineages, credential, hurry, may_be_retry, resending)
        admitter.note_ancestors()
        return Batch(spans, admitter)

    def release(self, agent: Hashable) -> None:
        """Forget the ledgers of an agent, by its id in lineages. Call it once all its spans are exported."""
        self.store.release(agent)
        self.places.release(agent)

    def forget(self) -> None:
        """Start with no ledgers, as a forked child must: it cannot know what its parent delivers."""
        self._state.forget()

    # For a driver that learns what became of delivered spans. A pool's id is their `freshspan.pool`.

    def delivered_requests(self, pool_id: str) -> int | None:
        """How many requests with a span of this pool were delivered. None if no later span can rely on it."""
        return self._state.deliveries.delivered_requests(pool_id)

    def undeliver(self, pool_id: str) -> None:
        """A span of this pool never arrived after all.

        The next call of each of the pool's conversations carries all its content again, under the same
        numbers. That mends the calls before it too.
        """
        self._state.deliveries.undeliver(pool_id)

    def forget_pool(self, pool_id: str) -> None:
        """Spans of this pool were deleted. Its conversations start afresh, and rely on nothing older."""
        self._state.deliveries.forget_pool(pool_id)

    def doubt_all(self) -> None:
        """Some spans were deleted. Every conversation starts afresh, unless `confirm_pool` comes first."""
        self._state.deliveries.doubt_all()

    def confirm_pool(self, pool_id: str) -> None:
        """Since the last `doubt_all`, the backend has shown that it still has this pool's spans."""
        self._state.deliveries.confirm_pool(pool_id)
