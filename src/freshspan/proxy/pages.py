"""The proxy's own pages, under /freshspan/."""

import asyncio
from functools import partial

import aiohttp
import prometheus_client
from aiohttp import hdrs, web

from freshspan.proxy.connections import cause_of, new_session
from freshspan.proxy.memory import USES, MemoryBudget
from freshspan.proxy.sending.sender import Forwarder

_PROBE_SECONDS = 3
#: What a gateway answers for a backend that it cannot reach.
_GATEWAY_FAILURES = (502, 503, 504)


class OwnPages:
    def __init__(self, forwarder: Forwarder, memory: MemoryBudget) -> None:
        self._forwarder = forwarder
        metrics = forwarder.metrics
        metrics.requests_in_flight.set_function(lambda: forwarder.intake.requests)
        metrics.reserved_bytes.set_function(lambda: memory.used["sending"])
        metrics.ledgers_held.set_function(lambda: len(forwarder.engine.store))
        for use in USES:
            metrics.memory_bytes.labels(use).set_function(partial(memory.used.__getitem__, use))

    def add_routes(self, router: web.UrlDispatcher) -> None:
        router.add_route("*", "/freshspan/health", self._health)
        router.add_route("*", "/freshspan/ready", self._ready)
        router.add_route("*", "/freshspan/metrics", self._metrics)
        router.add_route("*", "/freshspan/{page:.*}", self._not_found)

    async def _health(self, _: web.Request) -> web.Response:
        if self._forwarder.intake.is_draining:
            return web.Response(status=503, text="draining\n")
        return web.Response(text="ok\n")

    async def _ready(self, request: web.Request) -> web.Response:
        """Only the OTLP receiver is asked. A UI that is down must not take the intake out of service."""
        if problem := await probe(self._forwarder.settings.otlp_url):
            return web.Response(status=503, text=f"cannot reach the backend: {problem}\n")
        return await self._health(request)

    async def _metrics(self, _: web.Request) -> web.Response:
        text = prometheus_client.generate_latest(self._forwarder.metrics.registry)
        return web.Response(
            body=text, headers={hdrs.CONTENT_TYPE: "text/plain; version=0.0.4; charset=utf-8"}
        )

    async def _not_found(self, _: web.Request) -> web.Response:
        pages = "/freshspan/health, /freshspan/ready and /freshspan/metrics"
        return web.Response(status=404, text=f"There are {pages}.\n")


async def probe(url: str) -> str | None:
    """Why the backend cannot be reached, or None if it can. Even a 401 or 404 shows that it is up."""
    try:
        async with (
            new_session(timeout=aiohttp.ClientTimeout(total=_PROBE_SECONDS)) as session,
            session.head(f"{url}/") as reply,
        ):
            return f"it answered {reply.status}" if reply.status in _GATEWAY_FAILURES else None
    except (aiohttp.ClientError, asyncio.TimeoutError) as error:
        return cause_of(error)
