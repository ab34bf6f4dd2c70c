"""Decide for each request whether its reply may hold spans, or whether it deletes some, and answer it."""

import asyncio
import logging
import re
import time
from collections.abc import Callable

from aiohttp import hdrs, web
from yarl import URL

from freshspan.proxy.memory import MemoryBudget
from freshspan.proxy.metrics import Metrics
from freshspan.proxy.reading import jaeger, phoenix
from freshspan.proxy.reading.backend import NETWORK_ERRORS, may_have_arrived, may_have_worked
from freshspan.proxy.reading.exchange import Caller, Planner
from freshspan.proxy.reading.facilities import Facilities
from freshspan.proxy.reading.inspection import Inspection
from freshspan.proxy.reading.leaving import ClientWatch
from freshspan.proxy.reading.relay import refusal, relay_reply, relay_websocket
from freshspan.proxy.settings import Settings

_ROUTES = (*phoenix.ROUTES, *jaeger.ROUTES)
#: The end of a path that takes a POST to delete or move spans, such as Phoenix's `/v1/traces/transfer`.
_DELETING_PATH = re.compile(r"/(delete|clear|purge|transfer)[\w-]*/?$", re.IGNORECASE)

_log = logging.getLogger("freshspan")


class Reader:
    """Serves a backend's UI and API with bounded spans restored. Use it with `async with`.

    Args:
        backend_url: The address of Phoenix's or Jaeger's UI, with its path prefix if it has one.
        on_deletion: Called on the event loop when a request has deleted or moved spans, or may have,
            before its client is answered.
        clock: By which the cache ages.
    """

    def __init__(
        self,
        backend_url: str,
        *,
        memory: MemoryBudget | None = None,
        metrics: Metrics | None = None,
        on_deletion: Callable[[], None] = lambda: None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._backend_url = backend_url
        self._memory = memory or MemoryBudget(Settings.max_memory_bytes)
        self._metrics = metrics or Metrics()
        self._on_deletion = on_deletion
        self._clock = clock

    async def __aenter__(self) -> "Reader":
        self._facilities = Facilities(self._backend_url, self._memory, self._metrics, self._clock)
        self._backend = self._facilities.backend
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._facilities.close()

    async def handle(self, request: web.Request) -> web.StreamResponse:
        """Answer a request whose body is unread and not decompressed."""
        backend = self._backend
        url = backend.url(backend.path_of(request), request.rel_url.raw_query_string)
        if backend.prefix and ".." in request.path.replace("\\", "/").split("/"):
            return refusal(request, 400, "the path leads out of the backend's prefix")
        if _is_page(request) and not backend.has_prefix(request.rel_url.raw_path):
            # Both UIs find their page by the browser's own address.
            return web.Response(status=307, headers={hdrs.LOCATION: str(url.relative())})
        try:
            if request.headers.get(hdrs.UPGRADE, "").lower() == "websocket":
                return await relay_websocket(request, backend, url)
            with ClientWatch(request) as watch:
                return await self._route(request, url, watch)
        except NETWORK_ERRORS as error:
            problem = backend.no_reply(error)
            _log.warning("%s", problem)
            return refusal(request, 502, problem)

    async def _route(self, request: web.Request, url: URL, watch: ClientWatch) -> web.StreamResponse:
        if _deletes(request):
            watch.stop()
            return await self._pass_on(request, url)
        for methods, path, planner in _ROUTES:
            if request.method in methods and (match := path.search(url.raw_path)):
                return await self._inspect(request, url, watch, planner, url.raw_path[: match.start()])
        return await self._pass_on(request, url)

    async def _pass_on(self, request: web.Request, url: URL) -> web.StreamResponse:
        body = request.content if request.body_exists else None
        try:
            reply = await self._backend.send(
                request.method, url, self._backend.request_headers(request), body
            )
        except NETWORK_ERRORS as error:
            if _deletes(request) and may_have_arrived(error):
                self._note_deletion()
            raise
        async with reply:
            if _deletes(request) and may_have_worked(reply):
                self._note_deletion()
            return await relay_reply(request, reply, self._backend.reply_headers(reply))

    async def _inspect(
        self, request: web.Request, url: URL, watch: ClientWatch, planner: Planner, base: str
    ) -> web.StreamResponse:
        with self._facilities.new_allowance() as allowance, self._metrics.read_seconds.time():
            caller = Caller(self._facilities, base, self._backend.request_headers(request), allowance)
            inspection = Inspection(self._backend, caller, request, url, watch, self._note_deletion)
            try:
                return await inspection.answer(planner)
            except asyncio.CancelledError:
                caller.tally.outcome = "abandoned"
                raise
            except Exception:
                caller.tally.outcome = "failed"
                raise
            finally:
                self._metrics.reads.labels(caller.tally.outcome).inc()

    def _note_deletion(self) -> None:
        self._facilities.cache.clear()
        self._on_deletion()


def _is_page(request: web.Request) -> bool:
    return request.method == hdrs.METH_GET and "text/html" in request.headers.get(hdrs.ACCEPT, "")


def _deletes(request: web.Request) -> bool:
    if request.method == hdrs.METH_POST:
        return bool(_DELETING_PATH.search(request.path))
    return request.method == hdrs.METH_DELETE
