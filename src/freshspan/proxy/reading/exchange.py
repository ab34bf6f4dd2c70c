"""What a backend's module works with: the caller of one request, and a plan for its reply.

Those modules are plain blocking code. They run in worker threads, which compute one at a time (`turns.py`).
"""

import asyncio
import hashlib
import json
import re
from collections.abc import Callable, Coroutine, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlencode

import msgspec
from aiohttp import hdrs
from multidict import CIMultiDict
from yarl import URL

from freshspan.proxy.connections import REQUEST_IDS
from freshspan.proxy.reading.allowances import Allowance, size_when_parsed
from freshspan.proxy.reading.cache import CacheView
from freshspan.proxy.reading.facilities import Facilities
from freshspan.proxy.reading.lookups import Lookup
from freshspan.proxy.reading.tally import ReadTally
from freshspan.sources.http import Refused

T = TypeVar("T")

#: Headers that describe one request and not who sends it. Any other header may be a credential.
_OF_ONE_REQUEST = re.compile(
    r"(accept|content|if|sec-fetch|x-envoy)(-.*)?|range|referer|origin|priority|cache-control|pragma|"
    + "|".join(REQUEST_IDS),
    re.IGNORECASE,
)


class ClientLeft(BaseException):
    """Ends the work for a request that nobody waits for. Like a cancellation, it is no `Exception`."""


class Caller:
    """Asks the backend for more on behalf of one request, with that request's credentials and no others."""

    def __init__(
        self, facilities: Facilities, base: str, headers: CIMultiDict[str], allowance: Allowance
    ) -> None:
        """`base` is the path under which the request found the backend's API."""
        self._facilities = facilities
        self._base = base
        self._loop = asyncio.get_running_loop()
        self._has_left: Future[None] = Future()
        self._latest_reply_bytes = 0
        self.name = str(facilities.backend.origin)
        self.accept = headers.get(hdrs.ACCEPT, "")
        self.allowance = allowance
        self.cache = CacheView(facilities.cache)
        self.tally = ReadTally(facilities.metrics)
        self.headers = CIMultiDict(pair for pair in headers.items() if not _OF_ONE_REQUEST.fullmatch(pair[0]))
        # The sort is stable, since the order of one header's values may matter to the backend.
        pairs = sorted(((name.lower(), value) for name, value in self.headers.items()), key=lambda p: p[0])
        #: The first part of every key in the cache. It covers all that a lookup sends of the caller's.
        self.identity = hashlib.sha256(ascii((base, pairs)).encode()).digest()

    # In a worker thread

    def get(self, path: str, query: Mapping[str, Any] | None = None) -> Any:
        """The parsed JSON of a reply. Raises `Refused` for any other answer, and `SourceError` for none."""
        given = {name: value for name, value in (query or {}).items() if value is not None}
        return self._ask(hdrs.METH_GET, path, urlencode(given, doseq=True), None, is_shared=True)

    def post(self, path: str, document: Any, *, is_shared: bool = True) -> Any:
        """As `get`. A shared request may be answered by an equal one that is already under way."""
        return self._ask(hdrs.METH_POST, path, "", encode(document), is_shared)

    def reserve(self, size: int) -> None:
        """Call this before taking memory for the rest of the request. Raises `ShortOfMemory`."""
        if not self.allowance.add_at_once(size):
            self._on_the_loop(self.allowance.add(size))

    def report(self, error: Exception) -> None:
        """Log and count why something goes out unrestored."""
        self.tally.count_incomplete(error)

    def pause(self) -> None:
        """Let other reads compute, if this one has for a while."""
        self._facilities.turns.pause()
        if self._has_left.done():
            raise ClientLeft

    def wait_for(self, future: Future[T]) -> T:
        """Other reads compute meanwhile."""
        either: list[Future[Any]] = [future, self._has_left]
        with self._facilities.turns.given_up():
            wait(either, return_when=FIRST_COMPLETED)
        if self._has_left.done():
            raise ClientLeft
        return future.result()

    def _ask(self, method: str, path: str, query: str, body: bytes | None, is_shared: bool) -> Any:
        # By now the reply before this one has been used up.
        self.allowance.release(self._latest_reply_bytes)
        self._latest_reply_bytes = 0

        # A lookup that began before a deletion may bring deleted text.
        asker = (self.identity, self.cache.generation) if is_shared else self
        lookup = Lookup(method, self._facilities.backend.url(self._base + path, query), body, asker)
        reply = self._on_the_loop(self._facilities.lookups.reply_to(lookup, self.headers, self.allowance))
        size = size_when_parsed(reply)
        self.reserve(size)
        self._latest_reply_bytes = size
        try:
            return decode(reply)
        except ValueError:
            raise Refused(f"{self.name} did not answer with JSON", 200) from None

    def _on_the_loop(self, work: Coroutine[Any, Any, T]) -> T:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return self.wait_for(future)
        finally:
            future.cancel()

    # On the event loop

    async def in_a_thread(self, work: Callable[..., T], *arguments: Any) -> T:
        """If this is cancelled, the work ends at its next lookup or pause."""

        def in_turn() -> T:
            with self._facilities.turns.taken():
                return work(*arguments)

        future = self._loop.run_in_executor(self._facilities.threads, in_turn)
        try:
            return await asyncio.shield(future)
        except asyncio.CancelledError:
            self._has_left.set_result(None)
            # Its memory counts until it has ended.
            await asyncio.gather(future, return_exceptions=True)
            raise


#: The body to send on, whole or in chunks. None leaves it as it came.
Restore = Callable[[bytes], bytes | Iterator[bytes] | None]


class Plan(NamedTuple):
    """How to treat one request whose reply may hold spans."""

    #: Given the body of a successful reply. With None, the reply cannot be restored, and its spans say so.
    restore: Restore | None = lambda body: None
    #: To send in place of the request's own, so that the reply says which spans it holds.
    body: bytes | None = None
    url: URL | None = None
    #: A reply whose media type ends in none of these is passed on unread.
    media_types: tuple[str, ...] = ("json",)
    #: Given the body of a successful reply, whether the request deleted or moved spans.
    deletes: Callable[[bytes], bool] | None = None
    #: For a request that saves spans' content: the JSON to answer with if the backend refuses the rewrite.
    refusal: Any = None
    #: False if `restore` parses the reply bit by bit, and reserves the memory for that itself.
    parses_whole_reply: bool = True

    @property
    def rewrites(self) -> bool:
        return bool(self.body or self.url)

    @property
    def writes(self) -> bool:
        return self.deletes is not None or self.refusal is not None


#: Given a request's caller, address and body, a plan, or None if the reply can hold no span.
Planner = Callable[[Caller, URL, bytes], Plan | None]
#: The methods, and the end of the path, of the requests that a planner is asked about.
Route = tuple[tuple[str, ...], re.Pattern[str], Planner]


class RewriteRefused(Exception):
    """The backend did nothing with the request that a plan sent."""


class Declined(Exception):
    """The proxy answers the request itself, with this JSON. Any web page may read it, so it holds no span."""

    def __init__(self, document: Any, status: int = 200) -> None:
        super().__init__(document)
        self.document = document
        self.status = status


def decode(body: bytes | msgspec.Raw) -> Any:
    """Raises `ValueError`. Unlike `json.loads`, it makes no copy of the whole text."""
    try:
        return msgspec.json.decode(body)
    except msgspec.DecodeError:
        # It refuses NaN and lone surrogates.
        return json.loads(bytes(body))


def encode(document: Any) -> bytes:
    """As Phoenix and Jaeger write JSON. A lone surrogate, which UTF-8 lacks, becomes its JSON escape."""
    return json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")
