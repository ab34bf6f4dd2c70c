"""Send a restored reply to its client, as fast as the client takes it."""

import asyncio
import zlib
from collections.abc import AsyncIterator, Iterator

from aiohttp import hdrs, web
from multidict import CIMultiDict

from freshspan.proxy.reading.exchange import Caller
from freshspan.proxy.reading.relay import send_chunks

_CHUNK_BYTES = 256 * 1024
#: zlib's name for the gzip format.
_GZIP = 31


async def send_restored(
    request: web.Request, caller: Caller, headers: CIMultiDict[str], body: bytes | Iterator[bytes]
) -> web.StreamResponse:
    response = web.StreamResponse(headers=headers)
    chunks = _slices(body) if isinstance(body, bytes) else _made_in_a_thread(caller, body)
    if _is_worth_compressing(request):
        response.headers.extend({hdrs.CONTENT_ENCODING: "gzip", hdrs.VARY: hdrs.ACCEPT_ENCODING})
        chunks = _compressed(chunks)
    elif isinstance(body, bytes):
        response.content_length = len(body)
    return await send_chunks(request, response, chunks)


def _is_worth_compressing(request: web.Request) -> bool:
    is_remote = request.remote not in ("127.0.0.1", "::1") or hdrs.X_FORWARDED_FOR in request.headers
    return is_remote and "gzip" in request.headers.get(hdrs.ACCEPT_ENCODING, "").replace(",", " ").split()


async def _slices(body: bytes) -> AsyncIterator[bytes]:
    for start in range(0, len(body), _CHUNK_BYTES):
        yield body[start : start + _CHUNK_BYTES]


async def _made_in_a_thread(caller: Caller, parts: Iterator[bytes]) -> AsyncIterator[bytes]:
    def next_chunk() -> bytes:
        taken, size = [], 0
        for part in parts:
            taken.append(part)
            size += len(part)
            if size >= _CHUNK_BYTES:
                break
        return b"".join(taken)

    while chunk := await caller.in_a_thread(next_chunk):
        yield chunk


async def _compressed(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    compressor = zlib.compressobj(1, wbits=_GZIP)
    async for chunk in chunks:
        yield await asyncio.to_thread(compressor.compress, chunk)
    yield compressor.flush()
