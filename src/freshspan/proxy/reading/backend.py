"""The backend's address, and the one HTTP client that talks to it."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from typing import Any

import aiohttp
from aiohttp import hdrs, web
from multidict import CIMultiDict
from yarl import URL

from freshspan.proxy.connections import end_to_end, new_session

_CONNECT_SECONDS = 10


class UpgradeDeclined(Exception):
    """The backend answered a WebSocket handshake with an ordinary reply."""

    def __init__(self, reply: aiohttp.ClientResponse) -> None:
        self.reply = reply


class Backend:
    """Sends requests to one address. It keeps no cookies, follows no redirect and has no credentials."""

    def __init__(self, url: str) -> None:
        address = URL(url)
        self.origin = address.origin()
        #: The path under which the backend is served, such as "/phoenix", or "".
        self.prefix = address.raw_path.rstrip("/")
        self.session = new_session(
            skip_auto_headers=(hdrs.ACCEPT, hdrs.ACCEPT_ENCODING, hdrs.CONTENT_TYPE, hdrs.USER_AGENT),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
            auto_decompress=False,
            middlewares=[_stop_at_declined_upgrade],
        )

    def has_prefix(self, path: str) -> bool:
        return f"{path}/".startswith(f"{self.prefix}/")

    def path_of(self, request: web.Request) -> str:
        """The backend's own pages name its prefix in their links, and API clients need not."""
        path = request.rel_url.raw_path
        return path if self.has_prefix(path) else self.prefix + path

    def url(self, path: str, query: str = "") -> URL:
        """Both arguments are already percent-encoded, and stay as they are."""
        scheme, authority = self.origin.scheme, self.origin.raw_authority
        return URL.build(scheme=scheme, authority=authority, path=path, query_string=query, encoded=True)

    async def send(
        self, method: str, url: URL, headers: Mapping[str, str], body: Any, *, decompress: bool = False
    ) -> aiohttp.ClientResponse:
        return await self.session.request(
            method, url, headers=headers, data=body, allow_redirects=False, auto_decompress=decompress
        )

    def reply_headers(self, reply: aiohttp.ClientResponse) -> CIMultiDict[str]:
        """The reply's headers for the caller, whom a redirect must not lead past the proxy."""
        headers = end_to_end(reply.headers)
        with suppress(KeyError, ValueError):
            target = URL(headers[hdrs.LOCATION], encoded=True)
            here = self.origin.scheme, self.origin.host, self.origin.port
            # A path that starts with "//" would be read as another host.
            if (target.scheme, target.host, target.port) == here and not target.raw_path.startswith("//"):
                headers[hdrs.LOCATION] = str(target.relative()) or "/"
        return headers


def request_headers(request: web.Request) -> CIMultiDict[str]:
    """The caller's headers for the backend."""
    headers = end_to_end(request.headers)
    for name in (hdrs.HOST, hdrs.EXPECT):
        headers.popall(name, None)
    headers.setdefault(hdrs.X_FORWARDED_HOST, request.host)
    return headers


async def read_up_to(stream: aiohttp.StreamReader, limit: int) -> bytes:
    """All of the stream, or else its start, which is then longer than `limit`."""
    chunks, size = [], 0
    while size <= limit and (chunk := await stream.readany()):
        chunks.append(chunk)
        size += len(chunk)
    return b"".join(chunks)


async def continued(start: bytes, stream: aiohttp.StreamReader) -> AsyncIterator[bytes]:
    """What `read_up_to` took from a stream, and then the rest."""
    if start:
        yield start
    async for chunk in stream.iter_any():
        yield chunk


async def _stop_at_declined_upgrade(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Left alone, aiohttp's WebSocket client follows redirects and hides the body of a refusal."""
    reply = await send(request)
    if hdrs.UPGRADE in request.headers and reply.status != 101:
        raise UpgradeDeclined(reply)
    return reply


#: What the client raises when the backend cannot be reached or breaks off.
NETWORK_ERRORS = (aiohttp.ClientError, asyncio.TimeoutError)
