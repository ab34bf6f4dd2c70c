"""What both halves of the proxy know of HTTP connections and their headers."""

from typing import Any

import aiohttp
from aiohttp import hdrs
from multidict import CIMultiDict, MultiMapping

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
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS),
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
