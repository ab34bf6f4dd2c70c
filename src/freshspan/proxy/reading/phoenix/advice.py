"""What the proxy says of Phoenix at the start: an untested version, and the settings that log-in needs."""

import asyncio
import logging
import re
from contextlib import suppress

import aiohttp
from aiohttp import hdrs
from yarl import URL

from freshspan.proxy.connections import new_session
from freshspan.proxy.reading.backend import keeps_host

#: The tests run against both. The proxy imitates how Phoenix reshapes spans, which changes between versions.
OLDEST_VERSION, NEWEST_VERSION = (20, 13), (20, 26)

#: Phoenix serves it without a key, and only if it asks users to log in.
_DISCOVERY = ".well-known/oauth-authorization-server"
_VERSION_HEADER = "x-phoenix-server-version"
_RETRY_SECONDS = 5

_log = logging.getLogger("freshspan")


async def advise(backend_url: str, proxy_url: str) -> None:
    """Log what is amiss, once the backend answers. Of another backend than Phoenix, nothing is said."""
    backend, proxy = URL(backend_url), URL(proxy_url)
    async with new_session(timeout=aiohttp.ClientTimeout(total=60)) as session:
        while not (answer := await _discover(session, backend, proxy)):
            await asyncio.sleep(_RETRY_SECONDS)
    version, issuer = answer
    if version:
        _check_version(version)
    if version and issuer:
        _check_login(issuer, backend, proxy)


async def _discover(session: aiohttp.ClientSession, backend: URL, proxy: URL) -> tuple[str, URL] | None:
    """Phoenix's version, and the address that it gives for log-in. None while it does not answer."""
    headers = {hdrs.X_FORWARDED_PROTO: _other_scheme(backend)}
    if keeps_host(backend):
        headers[hdrs.HOST] = proxy.raw_authority
    try:
        async with session.get(backend / _DISCOVERY, headers=headers, allow_redirects=False) as reply:
            if reply.status in (502, 503, 504):
                return None
            version, issuer = reply.headers.get(_VERSION_HEADER, ""), URL()
            with suppress(aiohttp.ContentTypeError, KeyError, TypeError, ValueError):
                issuer = URL((await reply.json())["issuer"])
            return version, issuer
    except (aiohttp.ClientError, asyncio.TimeoutError):
        return None


def _other_scheme(backend: URL) -> str:
    """If Phoenix repeats this, it believes the proxy's X-Forwarded-* headers."""
    return "https" if backend.scheme == "http" else "http"


def _check_version(version: str) -> None:
    major_and_minor = tuple(int(number) for number in re.findall(r"[0-9]{1,9}", version)[:2])
    if not OLDEST_VERSION <= major_and_minor <= NEWEST_VERSION:
        _log.warning(
            "Phoenix is version %s, and the proxy supports %d.%d to %d.%d. Spans are stored safely,"
            " but some may be shown incomplete or in another shape.",
            version,
            *OLDEST_VERSION,
            *NEWEST_VERSION,
        )


def _check_login(issuer: URL, backend: URL, proxy: URL) -> None:
    if issuer.raw_authority != proxy.raw_authority:
        _log.warning(
            "Phoenix gives its address for OAuth log-in as %s. Start it with PHOENIX_ROOT_URL set to the"
            " address at which users open the proxy, such as %s, unless that is the same.",
            issuer.raw_authority,
            proxy.with_path(backend.path.rstrip("/")),
        )
    if issuer.scheme != _other_scheme(backend):
        _log.warning(
            "Phoenix limits log-ins by the client's address. Unless its FORWARDED_ALLOW_IPS has the proxy's"
            " IP address, all users share one limit."
        )
