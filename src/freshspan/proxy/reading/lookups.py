"""The proxy's own requests to the backend. Equal ones that are under way together are made once."""

import asyncio
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from aiohttp import hdrs
from multidict import CIMultiDict
from yarl import URL

from freshspan.proxy.reading.allowances import Allowance
from freshspan.proxy.reading.backend import NETWORK_ERRORS, Backend
from freshspan.sources.errors import SourceError
from freshspan.sources.http import Refused

_LOOKUP_SECONDS = 60


class Lookup(NamedTuple):
    method: str
    url: URL
    body: bytes | None
    #: Lookups are equal only if this is. It stands for the headers.
    asker: Hashable


@dataclass
class _UnderWay:
    task: asyncio.Task[bytes]
    waiters: int = 0


class Lookups:
    """Use it on the event loop."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._under_way: dict[Lookup, _UnderWay] = {}

    async def reply_to(self, lookup: Lookup, headers: CIMultiDict[str], allowance: Allowance) -> bytes:
        """The body of a successful reply. Raises `Refused` for any other, and `SourceError` for none."""
        if lookup not in self._under_way:
            fetch = self._fetch_in_time(lookup, headers, allowance.for_a_lookup())
            self._under_way[lookup] = _UnderWay(asyncio.create_task(fetch))
        under_way = self._under_way[lookup]
        under_way.waiters += 1
        try:
            return await asyncio.shield(under_way.task)
        finally:
            under_way.waiters -= 1
            if not under_way.waiters:
                under_way.task.cancel()
                del self._under_way[lookup]

    async def _fetch_in_time(self, lookup: Lookup, headers: CIMultiDict[str], allowance: Allowance) -> bytes:
        try:
            with allowance:
                return await asyncio.wait_for(self._fetch(lookup, headers, allowance), _LOOKUP_SECONDS)
        except NETWORK_ERRORS as error:
            raise SourceError(self._backend.no_reply(error)) from None

    async def _fetch(self, lookup: Lookup, headers: CIMultiDict[str], allowance: Allowance) -> bytes:
        headers = headers.copy()
        headers[hdrs.ACCEPT] = "application/json"
        if lookup.body:
            headers[hdrs.CONTENT_TYPE] = "application/json"
        sending = self._backend.send(lookup.method, lookup.url, headers, lookup.body, decompress=True)
        async with await sending as reply:
            if reply.status != 200:
                raise Refused(f"{self._backend.origin} answered with HTTP {reply.status}", reply.status)
            return await allowance.read(reply.content, [])
