"""What both halves of the proxy know of HTTP connections and their headers."""

import asyncio
import os
from typing import Any

import aiohttp
from aiohttp import hdrs, web
from multidict import CIMultiDict, MultiMapping

from freshspan.proxy.tls import backend_context

#: Cookies and tokens outgrow aiohttp's 8 kB, and so do the queries that a UI puts in its URLs.
MAX_HEADER_BYTES = 64 * 1024
#: Headers by which tracers and load balancers tell one request from the next. They never name a tenant.
REQUEST_IDS = frozenset(
    {
        *("traceparent", "tracestate", "b3", "uber-trace-id", "sentry-trace", "cf-ray"),
        *("x-b3-traceid", "x-b3-spanid", "x-b3-parentspanid", "x-b3-sampled", "x-b3-flags"),
        *("x-request-id", "x-correlation-id", "x-amzn-trace-id", "x-cloud-trace-context", "x-request-start"),
    }
)

#: Headers that concern one connection (RFC 9110, section 7.6.1), and so are not passed on.
_HOP_BY_HOP = {
    *("connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"),
    *("proxy-authenticate", "proxy-authorization", "proxy-connection"),
}
#: Well below the 5 s after which Phoenix closes an idle connection: a POST that meets the close is lost.
_KEEP_ALIVE_SECONDS = 2


def new_session(**options: Any) -> aiohttp.ClientSession:
    """A client for the backend. Make it inside the event loop, and close it."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS, ssl=backend_context()),
        # A jar would hand one caller's cookies to the next.
        cookie_jar=aiohttp.DummyCookieJar(),
        max_line_size=MAX_HEADER_BYTES,
        max_field_size=MAX_HEADER_BYTES,
        **options,
    )


def end_to_end(headers: MultiMapping[str]) -> CIMultiDict[str]:
    """The headers that a proxy passes on."""
    named = {name.strip().lower() for line in headers.getall(hdrs.CONNECTION, ()) for name in line.split(",")}
    dropped = _HOP_BY_HOP | named
    return CIMultiDict((name, value) for name, value in headers.items() if name.lower() not in dropped)


def cors_headers(request: web.Request) -> dict[str, str]:
    """For an answer of the proxy's own, which holds nothing of the backend's. Any web page may read it.

    Without these, an exporter in a browser sees only a network error, and cannot tell whether to retry.
    """
    if hdrs.ORIGIN not in request.headers:
        return {}
    return {
        hdrs.ACCESS_CONTROL_ALLOW_ORIGIN: request.headers[hdrs.ORIGIN],
        hdrs.ACCESS_CONTROL_ALLOW_CREDENTIALS: "true",
        hdrs.ACCESS_CONTROL_EXPOSE_HEADERS: "Retry-After",
        hdrs.VARY: "Origin",
    }


def cause_of(error: Exception) -> str:
    """Why a socket failed, in a few words. A client error's own text may hold the request's query."""
    if isinstance(error, aiohttp.ClientSSLError):
        return "its TLS handshake or certificate is not valid"
    if isinstance(error, OSError) and error.errno:
        # Failures of name lookup have negative numbers.
        return os.strerror(error.errno) if error.errno > 0 else "the host name is unknown"
    return "timed out" if isinstance(error, asyncio.TimeoutError) else "the connection failed"
