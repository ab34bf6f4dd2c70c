"""End the work for a request, and with it the requests to the backend, when its client has left."""

import asyncio

from aiohttp import web

_POLL_SECONDS = 0.25


class ClientWatch:
    """Cancels the current task if the client's connection closes within the `with` block.

    aiohttp can do that only for all requests of a server, and an export or a deletion must run to its end.
    """

    def __init__(self, request: web.Request) -> None:
        self._request = request
        self._task = asyncio.current_task()
        self._loop = asyncio.get_running_loop()

    def __enter__(self) -> "ClientWatch":
        self._timer = self._loop.call_later(_POLL_SECONDS, self._check)
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        self._timer.cancel()

    def _check(self) -> None:
        transport = self._request.transport
        if transport and not transport.is_closing():
            self._timer = self._loop.call_later(_POLL_SECONDS, self._check)
        elif self._task:
            self._task.cancel()
