"""What all reads share."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from freshspan.proxy.memory import MemoryBudget
from freshspan.proxy.metrics import Metrics
from freshspan.proxy.reading.allowances import Allowance, MemoryLine
from freshspan.proxy.reading.backend import Backend
from freshspan.proxy.reading.cache import Cache
from freshspan.proxy.reading.lookups import Lookups
from freshspan.proxy.reading.turns import Turns

#: Each read that waits for a lookup has a thread, so this many slow ones hold up no other.
_THREADS = 1000
_SWEEP_SECONDS = 5


class Facilities:
    """Make it on the event loop, and close it."""

    def __init__(
        self, backend_url: str, memory: MemoryBudget, metrics: Metrics, clock: Callable[[], float]
    ) -> None:
        self.backend = Backend(backend_url)
        self.lookups = Lookups(self.backend)
        self.cache = Cache(memory, clock)
        self.metrics = metrics
        self.threads = ThreadPoolExecutor(_THREADS, "freshspan-reading")
        self.turns = Turns()
        self._memory = memory
        self._line_for_memory = MemoryLine()
        self._sweeping = asyncio.create_task(self._sweep())

    def new_allowance(self) -> Allowance:
        return Allowance(self._memory, self._line_for_memory)

    async def close(self) -> None:
        self._sweeping.cancel()
        await self.backend.session.close()
        # Not on the loop itself: a thread may be waiting for the loop to fail its request.
        await asyncio.to_thread(self.threads.shutdown, cancel_futures=True)

    async def _sweep(self) -> None:
        """Otherwise an idle proxy would keep expired text for good."""
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            self.cache.drop_expired()
