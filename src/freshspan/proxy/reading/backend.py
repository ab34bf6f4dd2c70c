"""The backend's address, and the one HTTP client that talks to it."""

import asyncio
import ipaddress
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from typing import Any

import aiohttp
from aiohttp import hdrs, web
from multidict import CIMultiDict
from yarl import URL

from freshspan.proxy.connections import cause_of, end_to_end, new_session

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
        self._place = address.scheme, address.host, address.port
        self._keeps_host = keeps_host(address)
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

    def no_reply(self, error: Exception) -> str:
        return f"no reply from {self.origin}: {cause_of(error)}"

    def request_headers(self, request: web.Request) -> CIMultiDict[str]:
        """The caller's headers for the backend, with those that tell it who asks, and at which address."""
        headers = end_to_end(request.headers)
        headers.popall(hdrs.EXPECT, None)
        if not self._keeps_host:
            headers.popall(hdrs.HOST, None)
        headers.setdefault(hdrs.X_FORWARDED_HOST, request.host)
        headers.setdefault(hdrs.X_FORWARDED_PROTO, request.scheme)
        if request.remote:
            earlier = headers.getall(hdrs.X_FORWARDED_FOR, ())
            headers[hdrs.X_FORWARDED_FOR] = ", ".join([*earlier, request.remote])
        return headers

    def reply_headers(self, reply: aiohttp.ClientResponse) -> CIMultiDict[str]:
        """The reply's headers for the caller, whom a redirect must not lead past the proxy."""
        headers = end_to_end(reply.headers)
        with suppress(KeyError, ValueError):
            target = URL(headers[hdrs.LOCATION], encoded=True)
            is_backend = (target.scheme, target.host, target.port) == self._place
            # Behind a load balancer that ends TLS, the backend would get the scheme wrong.
            is_as_asked = target.raw_authority == reply.request_info.headers.get(hdrs.HOST)
            # A path that starts with "//" would be read as another host.
            if (is_backend or (is_as_asked and target.scheme == "http")) and not target.raw_path.startswith(
                "//"
            ):
                headers[hdrs.LOCATION] = str(target.relative()) or "/"
        return headers


def keeps_host(backend_url: str | URL) -> bool:
    """Whether the backend is sent the caller's `Host`, which a log-in compares with the page's `Origin`.

    A backend that has a name may be one of several behind it, and then needs that name as its `Host`.
    """
    host = URL(backend_url).host or ""
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return True


def may_have_arrived(error: Exception) -> bool:
    """Whether a request that got no reply may have reached the backend."""
    return not isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)


def may_have_worked(reply: aiohttp.ClientResponse) -> bool:
    """A gateway answers 504 when it stops waiting, and the backend behind it carries on."""
    return 200 <= reply.status < 300 or reply.status == 504


async def continued(start: list[bytes], stream: aiohttp.StreamReader) -> AsyncIterator[bytes]:
    """The chunks that were already read from a stream, and then the rest. It empties `start`."""
    start.reverse()
    while start:
        yield start.pop()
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
