"""What a backend's module works with: the caller of one request, and a plan for its reply.

These modules are plain blocking code, and run in worker threads.
"""

import asyncio
import hashlib
import json
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
from urllib.parse import urlencode

from aiohttp import hdrs
from multidict import CIMultiDict
from yarl import URL

from freshspan.proxy.connections import REQUEST_IDS
from freshspan.proxy.reading.backend import NETWORK_ERRORS, Backend, read_up_to
from freshspan.proxy.reading.cache import Cache
from freshspan.sources.errors import SourceError
from freshspan.sources.http import Refused

#: The most that is read into memory of one reply from the backend.
MAX_REPLY_BYTES = 256 * 2**20
_FETCH_SECONDS = 60

#: Headers that describe one request and not who sends it. Any other header may be a credential.
_OF_ONE_REQUEST = re.compile(
    r"(accept|content|if|sec-fetch|x-envoy)(-.*)?|range|referer|origin|priority|cache-control|pragma|"
    + "|".join(REQUEST_IDS),
    re.IGNORECASE,
)


class Caller:
    """Asks the backend for more on behalf of one request, with that request's credentials and no others."""

    def __init__(self, backend: Backend, base: str, headers: CIMultiDict[str], cache: Cache) -> None:
        """`base` is the path under which the request found the backend's API."""
        self._backend, self._base, self._loop = backend, base, asyncio.get_running_loop()
        self.headers = CIMultiDict(pair for pair in headers.items() if not _OF_ONE_REQUEST.fullmatch(pair[0]))
        self.name, self.cache = str(backend.origin), cache
        # The sort is stable, since the order of one header's values may matter to the backend.
        pairs = sorted(((name.lower(), value) for name, value in self.headers.items()), key=lambda p: p[0])
        #: The first part of every key in the cache. It covers all that a fetch sends of the caller's.
        self.identity = hashlib.sha256(ascii((base, pairs)).encode()).digest()

    def get(self, path: str, query: Mapping[str, Any] | None = None) -> Any:
        """The parsed JSON of a reply. Raises `Refused` for any other answer, and `SourceError` for none."""
        given = {name: value for name, value in (query or {}).items() if value is not None}
        return self._ask(hdrs.METH_GET, path, urlencode(given, doseq=True), None)

    def post(self, path: str, document: Any) -> Any:
        return self._ask(hdrs.METH_POST, path, "", encode(document))

    def _ask(self, method: str, path: str, query: str, body: bytes | None) -> Any:
        fetch = self._fetch(method, self._backend.url(self._base + path, query), body)
        try:
            waiting = asyncio.run_coroutine_threadsafe(asyncio.wait_for(fetch, _FETCH_SECONDS), self._loop)
            status, reply = waiting.result()
        except NETWORK_ERRORS as error:
            raise SourceError(f"no reply from {self.name} ({type(error).__name__})") from None
        if status != 200:
            raise Refused(f"{self.name} answered with HTTP {status}", status)
        if len(reply) > MAX_REPLY_BYTES:
            raise SourceError(f"a reply of {self.name} is over {MAX_REPLY_BYTES >> 20} MiB")
        try:
            return json.loads(reply)
        except ValueError:
            raise Refused(f"{self.name} did not answer with JSON", status) from None

    async def _fetch(self, method: str, url: URL, body: bytes | None) -> tuple[int, bytes]:
        headers = self.headers.copy()
        headers[hdrs.ACCEPT] = "application/json"
        if body:
            headers[hdrs.CONTENT_TYPE] = "application/json"
        async with await self._backend.send(method, url, headers, body, decompress=True) as reply:
            return reply.status, await read_up_to(reply.content, MAX_REPLY_BYTES)


class Plan(NamedTuple):
    """How to treat one request whose reply may hold spans."""

    #: Given the body of a successful reply, the body to send on. None leaves it as it came.
    restore: Callable[[bytes], bytes | None]
    #: To send in place of the request's own, so that the reply says which spans it holds.
    body: bytes | None = None
    url: URL | None = None
    #: A reply whose media type ends in none of these is passed on unread.
    media_types: tuple[str, ...] = ("json",)


#: Given a request's caller, address and body, a plan, or None if the reply can hold no span.
Planner = Callable[[Caller, URL, bytes], Plan | None]
#: The methods, and the end of the path, of the requests that a planner is asked about.
Route = tuple[tuple[str, ...], re.Pattern[str], Planner]


class RewriteRefused(Exception):
    """The backend did nothing with the request that a plan sent. The original is then sent, as it came."""


class Declined(Exception):
    """The request must not reach the backend. The argument is the JSON to answer it with."""


def encode(document: Any) -> bytes:
    """As Phoenix and Jaeger write JSON. A lone surrogate, which UTF-8 lacks, becomes its JSON escape."""
    return json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")
