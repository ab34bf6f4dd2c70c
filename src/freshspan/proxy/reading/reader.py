"""Decide for each request whether its reply may hold spans, and answer it."""

import asyncio
import gzip
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from aiohttp import hdrs, web
from multidict import CIMultiDict
from yarl import URL

from freshspan.proxy.reading import jaeger, phoenix
from freshspan.proxy.reading.backend import NETWORK_ERRORS, Backend, continued, read_up_to, request_headers
from freshspan.proxy.reading.cache import Cache
from freshspan.proxy.reading.exchange import MAX_REPLY_BYTES, Caller, Declined, Plan, Planner, RewriteRefused
from freshspan.proxy.reading.relay import relay_reply, relay_websocket

#: A longer request is passed on unread, and its reply is not restored.
MAX_QUERY_BYTES = 4 * 2**20
#: How many replies are restored at once. The threads keep the event loop free to take spans.
_THREADS = 16
_ROUTES = (*phoenix.ROUTES, *jaeger.ROUTES)
#: Headers that describe the bytes of a body, and so are wrong once it has been decompressed or restored.
_OF_THE_BYTES = (hdrs.CONTENT_LENGTH, hdrs.CONTENT_ENCODING)
_DIGESTS = (hdrs.ETAG, hdrs.CONTENT_MD5, "Content-Digest", "Repr-Digest", hdrs.DIGEST)

_log = logging.getLogger("freshspan")
T = TypeVar("T")


class Reader:
    """Serves a backend's UI and API with bounded spans restored. Use it with `async with`.

    Args:
        backend_url: The address of Phoenix's or Jaeger's UI, with its path prefix if it has one.
        cache: For other limits than the default ones.
    """

    def __init__(self, backend_url: str, cache: Cache | None = None) -> None:
        self._backend_url, self._cache = backend_url, cache or Cache()

    async def __aenter__(self) -> "Reader":
        self._backend = Backend(self._backend_url)
        self._threads = ThreadPoolExecutor(_THREADS, "freshspan-reading")
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._backend.session.close()
        # Not on the loop itself: a thread may be waiting for the loop to fail its request.
        await asyncio.to_thread(self._threads.shutdown, cancel_futures=True)

    async def handle(self, request: web.Request) -> web.StreamResponse:
        """Answer a request whose body is unread and not decompressed."""
        backend = self._backend
        url = backend.url(backend.path_of(request), request.rel_url.raw_query_string)
        if backend.prefix and ".." in request.path.replace("\\", "/").split("/"):
            return web.Response(status=400, text="freshspan: the path leads out of the backend's prefix\n")
        if _is_page(request) and not backend.has_prefix(request.rel_url.raw_path):
            # Both UIs find their page by the browser's own address.
            return web.Response(status=307, headers={hdrs.LOCATION: str(url.relative())})
        try:
            if request.headers.get(hdrs.UPGRADE, "").lower() == "websocket":
                return await relay_websocket(request, backend, url)
            for methods, path, planner in _ROUTES:
                if request.method in methods and (match := path.search(url.raw_path)):
                    return await self._inspect(request, url, planner, url.raw_path[: match.start()])
            return await self._pass_on(request, url, request.content if request.body_exists else None)
        except NETWORK_ERRORS as error:
            problem = f"no reply from {backend.origin} ({type(error).__name__})"
            _log.warning("%s", problem)
            return web.Response(status=502, text=f"freshspan: {problem}\n")

    async def _pass_on(self, request: web.Request, url: URL, body: Any) -> web.StreamResponse:
        async with await self._backend.send(request.method, url, request_headers(request), body) as reply:
            if request.method == hdrs.METH_DELETE and reply.ok:
                self._cache.clear()
            return await relay_reply(request, reply, self._backend.reply_headers(reply))

    async def _inspect(
        self, request: web.Request, url: URL, planner: Planner, base: str
    ) -> web.StreamResponse:
        body = await read_up_to(request.content, MAX_QUERY_BYTES)
        if len(body) > MAX_QUERY_BYTES:
            return await self._pass_on(request, url, continued(body, request.content))
        caller = Caller(self._backend, base, request_headers(request), self._cache)
        try:
            if plan := await self._guarded(planner, caller, url, body):
                return await self._follow(request, url, body, plan)
        except Declined as declined:
            return web.json_response(declined.args[0])
        except RewriteRefused:
            pass
        return await self._pass_on(request, url, body or None)

    async def _follow(self, request: web.Request, url: URL, body: bytes, plan: Plan) -> web.StreamResponse:
        headers = request_headers(request)
        headers.popall(hdrs.CONTENT_LENGTH, None)
        # Compressing a reply costs Phoenix several times as much as making it.
        headers[hdrs.ACCEPT_ENCODING] = "identity"
        sent = plan.url or url, headers, plan.body or body or None
        async with await self._backend.send(request.method, *sent, decompress=True) as reply:
            if reply.status in (400, 422) and (plan.url or plan.body):
                raise RewriteRefused
            headers = self._backend.reply_headers(reply)
            for name in _OF_THE_BYTES:
                headers.popall(name, None)
            if reply.status != 200 or not reply.content_type.endswith(plan.media_types):
                return await relay_reply(request, reply, headers)
            stored = await read_up_to(reply.content, MAX_REPLY_BYTES)
            if len(stored) > MAX_REPLY_BYTES:
                _log.warning("a reply of over %d MiB was not restored", MAX_REPLY_BYTES >> 20)
                return await relay_reply(request, reply, headers, stored)
        if restored := await self._guarded(plan.restore, stored):
            for digest in _DIGESTS:
                headers.popall(digest, None)
        return await self._respond(request, headers, restored or stored)

    async def _respond(self, request: web.Request, headers: CIMultiDict[str], body: bytes) -> web.Response:
        is_remote = request.remote not in ("127.0.0.1", "::1") or hdrs.X_FORWARDED_FOR in request.headers
        if is_remote and "gzip" in request.headers.get(hdrs.ACCEPT_ENCODING, "").replace(",", " ").split():
            body = await asyncio.to_thread(gzip.compress, body, 1)
            headers.extend({hdrs.CONTENT_ENCODING: "gzip", hdrs.VARY: hdrs.ACCEPT_ENCODING})
        return web.Response(body=body, headers=headers)

    async def _guarded(self, work: Callable[..., T], *arguments: Any) -> T | None:
        """Do the work in a thread. If it fails the answer is None, and things go on as they came."""
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)
        except (Declined, RewriteRefused):
            raise
        except Exception as error:
            # The error's own text could quote a message.
            _log.warning("a reply was not restored (%s)", type(error).__name__)
            return None


def _is_page(request: web.Request) -> bool:
    return request.method == hdrs.METH_GET and "text/html" in request.headers.get(hdrs.ACCEPT, "")
