"""What reading back asks of a backend, and the HTTP requests that carry its questions."""

import asyncio
from collections.abc import Sequence
from typing import Any, Protocol, TypeVar

import aiohttp
import msgspec
from yarl import URL

from freshspan.proxy.connections import REQUEST_IDS
from freshspan.proxy.readback.records import Sighting, SpanRecord
from freshspan.proxy.sending.answers import RETRYABLE
from freshspan.proxy.sending.callers import OtlpCaller

_MAX_REPLY_BYTES = 64 * 2**20

T = TypeVar("T")


class NoAnswer(Exception):
    """The backend has not said which spans it has. It may next time."""


class CannotRead(NoAnswer):
    """The backend refuses the question, or does not understand it."""


class ReplyTooLarge(NoAnswer):
    pass


class Asker(Protocol):
    """Asks one backend, with one caller's credentials. Its methods raise `NoAnswer`."""

    #: How many held spans to ask for at a time, and how many conversations to check.
    max_spans: int
    max_conversations: int

    async def find(self, records: Sequence[SpanRecord]) -> list[Sighting]:
        """Cheaply, those that are stored where they are expected."""

    async def look_up(self, records: Sequence[SpanRecord]) -> list[Sighting]:
        """Those that `find` cannot see. As this is costly, it stops after a few that are absent."""


class BackendApi:
    """The backend's API as one caller may use it. It follows no redirect, so credentials go nowhere else."""

    def __init__(self, session: aiohttp.ClientSession, url: str, caller: OtlpCaller) -> None:
        self._session = session
        self._url = str(URL(url))
        self._headers = [pair for pair in caller.headers if pair[0].lower() not in REQUEST_IDS]
        self._query = caller.query

    async def get(self, path: str, query: str, shape: type[T]) -> T:
        """Jaeger's 404 has a body like any other reply, so it is read as one."""
        return await self._request("GET", path, query, None, shape, statuses=(200, 404))

    async def post(self, path: str, body: Any, shape: type[T]) -> T:
        return await self._request("POST", path, "", body, shape, statuses=(200,))

    async def _request(
        self, method: str, path: str, query: str, body: Any, shape: type[T], statuses: tuple[int, ...]
    ) -> T:
        query = "&".join(filter(None, [self._query, query]))
        url = URL(f"{self._url.rstrip('/')}{path}?{query}", encoded=True)
        try:
            async with self._session.request(
                method, url, json=body, headers=self._headers, allow_redirects=False
            ) as reply:
                if reply.status in (500, *RETRYABLE):
                    raise NoAnswer
                if reply.status not in statuses:
                    raise CannotRead
                data = bytearray()
                async for piece in reply.content.iter_any():
                    data += piece
                    if len(data) > _MAX_REPLY_BYTES:
                        raise ReplyTooLarge
        except (aiohttp.ClientError, asyncio.TimeoutError):
            raise NoAnswer from None
        try:
            return msgspec.json.decode(data, type=shape)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise CannotRead from None


def batched(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
