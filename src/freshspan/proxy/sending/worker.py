"""Do the CPU work of OTLP requests without keeping the event loop from its other clients."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

#: Work on fewer bytes takes a few milliseconds, and handing it to a thread would only add to that.
_LARGE_BYTES = 256 * 1024
#: Python runs one thread at a time. The second is there so that one huge request holds up no others.
_THREADS = 2

T = TypeVar("T")


class Worker:
    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(_THREADS, "freshspan-sending")
        self._turn = asyncio.Lock()

    async def run(self, size: int, work: Callable[..., T], *arguments: object) -> T:
        """Call `work`, which handles `size` bytes. Even if cancelled, this ends only once `work` has."""
        if size < _LARGE_BYTES:
            # One at a time, with a pass of the loop between them. Else a health check would wait for all.
            async with self._turn:
                await asyncio.sleep(0)
                return work(*arguments)
        running = asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            # A thread cannot be stopped, and the caller is about to release what it works on.
            await asyncio.wait([running])
            raise
