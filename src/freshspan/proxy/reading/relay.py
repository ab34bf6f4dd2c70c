"""Pass replies and WebSockets from the backend to the caller, as they arrive."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

import aiohttp
from aiohttp import WSCloseCode, WSMsgType, hdrs, web
from multidict import CIMultiDict
from yarl import URL

from freshspan.proxy.connections import cors_headers
from freshspan.proxy.reading.backend import NETWORK_ERRORS, Backend, UpgradeDeclined

MAX_WEBSOCKET_MESSAGE_BYTES = 64 * 2**20
#: A client that takes nothing for this long is dropped, since its reply holds memory.
STALLED_SECONDS = 60.0
_WRITE_BYTES = 256 * 1024

_Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse
#: These tell that a connection ended without a code, and may not be sent as one.
_NO_CODES = (None, 0, 1005, WSCloseCode.ABNORMAL_CLOSURE)


def refusal(request: web.Request, status: int, problem: str) -> web.Response:
    """The proxy's own answer, in place of the backend's."""
    response = web.Response(status=status, text=f"freshspan: {problem}\n", headers=cors_headers(request))
    if status == 503:
        response.headers[hdrs.RETRY_AFTER] = "5"
    return response


async def relay_reply(
    request: web.Request, reply: aiohttp.ClientResponse, headers: CIMultiDict[str]
) -> web.StreamResponse:
    response = web.StreamResponse(status=reply.status, reason=reply.reason, headers=headers)
    return await send_chunks(request, response, reply.content.iter_any())


async def send_chunks(
    request: web.Request, response: web.StreamResponse, chunks: AsyncIterator[bytes]
) -> web.StreamResponse:
    """The next chunk is asked for only when the client has taken this one."""
    is_complete = False
    try:
        with suppress(*NETWORK_ERRORS, ConnectionError):
            await response.prepare(request)
            async for chunk in chunks:
                for start in range(0, len(chunk), _WRITE_BYTES):
                    writing = response.write(chunk[start : start + _WRITE_BYTES])
                    await asyncio.wait_for(writing, STALLED_SECONDS)
            await asyncio.wait_for(response.write_eof(), STALLED_SECONDS)
            is_complete = True
    finally:
        # A reply that broke off must not look complete.
        if not is_complete and request.transport:
            request.transport.abort()
    return response


async def relay_websocket(request: web.Request, backend: Backend, url: URL) -> web.StreamResponse:
    headers = backend.request_headers(request)
    offered = ",".join(headers.getall(hdrs.SEC_WEBSOCKET_PROTOCOL, ()))
    for name in {name.lower() for name in headers if name.lower().startswith("sec-websocket-")}:
        del headers[name]
    protocols = [name.strip() for name in offered.split(",") if name.strip()]
    try:
        upstream = await backend.session.ws_connect(
            url, headers=headers, protocols=protocols, max_msg_size=MAX_WEBSOCKET_MESSAGE_BYTES
        )
    except UpgradeDeclined as declined:
        async with declined.reply as reply:
            return await relay_reply(request, reply, backend.reply_headers(reply))

    async with upstream:
        caller = web.WebSocketResponse(
            protocols=[upstream.protocol] if upstream.protocol else (),
            max_msg_size=MAX_WEBSOCKET_MESSAGE_BYTES,
        )
        await caller.prepare(request)
        await asyncio.gather(_pump(caller, upstream), _pump(upstream, caller))
    return caller


async def _pump(source: _Socket, target: _Socket) -> None:
    """Copy messages until `source` ends, then close `target` in the same way."""
    code, reason = int(WSCloseCode.GOING_AWAY), ""
    with suppress(ConnectionError):
        while (message := await source.receive()).type in (WSMsgType.TEXT, WSMsgType.BINARY):
            if message.type is WSMsgType.TEXT:
                await target.send_str(message.data)
            else:
                await target.send_bytes(message.data)
        if message.type is WSMsgType.CLOSING:
            return  # The other pump is closing `source`, because `target` has ended.
        if message.type is WSMsgType.CLOSE and message.data not in _NO_CODES:
            code, reason = message.data, message.extra or ""
    await target.close(code=code, message=reason.encode())
