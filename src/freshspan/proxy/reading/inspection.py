"""Answer one request whose reply may hold spans: plan it, send it, and restore what comes back."""

from collections.abc import AsyncIterator, Callable

import aiohttp
from aiohttp import hdrs, web
from multidict import CIMultiDict
from yarl import URL

from freshspan.proxy.connections import cors_headers
from freshspan.proxy.reading.allowances import MemoryInUse, OverTheCap, ShortOfMemory, size_when_parsed
from freshspan.proxy.reading.backend import (
    NETWORK_ERRORS,
    Backend,
    continued,
    may_have_arrived,
    may_have_worked,
)
from freshspan.proxy.reading.exchange import Caller, Declined, Plan, Planner, Restore, RewriteRefused
from freshspan.proxy.reading.leaving import ClientWatch
from freshspan.proxy.reading.relay import refusal, relay_reply, send_chunks
from freshspan.proxy.reading.responses import send_restored
from freshspan.proxy.reading.stamps import stamped, stamped_stream
from freshspan.proxy.reading.tally import describe
from freshspan.sources.errors import SourceError

#: What a read takes before any body: its connections' buffers, its thread, and a chunk on its way out.
_BYTES_A_READ = 256 * 1024
#: Headers that describe the bytes of a body, and so are wrong once it has been decompressed or changed.
_OF_THE_BYTES = (hdrs.CONTENT_LENGTH, hdrs.CONTENT_ENCODING)
_DIGESTS = (hdrs.ETAG, hdrs.CONTENT_MD5, "Content-Digest", "Repr-Digest", hdrs.DIGEST)


class Inspection:
    def __init__(
        self,
        backend: Backend,
        caller: Caller,
        request: web.Request,
        url: URL,
        watch: ClientWatch,
        on_deletion: Callable[[], None],
    ) -> None:
        self._backend = backend
        self._caller = caller
        self._request = request
        self._url = url
        self._watch = watch
        self._on_deletion = on_deletion

    async def answer(self, planner: Planner) -> web.StreamResponse:
        allowance = self._caller.allowance
        try:
            await allowance.add(min(_BYTES_A_READ, allowance.room // 16))
            body = await allowance.read(self._request.content, [])
            await allowance.add(size_when_parsed(body))
        except ShortOfMemory as error:
            # Unread, it might be a request that saves spans, or deletes them.
            return self._refuse(error, 413)

        try:
            plan = await self._caller.in_a_thread(planner, self._caller, self._url, body)
        except Declined as declined:
            return self._decline(declined)
        except Exception as error:
            return await self._pass_on_stamped(body, error)
        if plan is None:
            return await self._pass_on(body)
        if plan.writes:
            self._watch.stop()

        try:
            return await self._follow(plan, body)
        except RewriteRefused:
            self._caller.tally.count_refused_rewrite(self._url.path)
            if plan.refusal is not None:
                return self._decline(Declined(plan.refusal))
            problem = SourceError("the backend refused the query by which the proxy restores spans")
            return await self._pass_on_stamped(body, problem)

    async def _follow(self, plan: Plan, body: bytes) -> web.StreamResponse:
        try:
            reply = await self._send(plan.url or self._url, plan.body or body)
        except NETWORK_ERRORS as error:
            if plan.deletes and may_have_arrived(error):
                self._on_deletion()
            raise
        async with reply:
            if reply.status in (400, 422) and plan.rewrites:
                raise RewriteRefused
            if not _is_readable(reply, plan.media_types):
                if plan.deletes and may_have_worked(reply):
                    self._on_deletion()
                return await relay_reply(self._request, reply, self._headers_of(reply))
            if plan.restore is None:
                return await self._relay_stamped(
                    reply, [], SourceError("the proxy cannot restore this query")
                )
            start: list[bytes] = []
            try:
                stored = await self._read(reply, plan, start)
            except ShortOfMemory as error:
                # A rewritten query selects fields, among which a stamp may have no place.
                if plan.rewrites:
                    return self._refuse(error, 507)
                return await self._relay_stamped(reply, start, error)
        return await self._restore(plan, plan.restore, reply, stored)

    async def _read(self, reply: aiohttp.ClientResponse, plan: Plan, start: list[bytes]) -> bytes:
        """If this raises `ShortOfMemory`, `start` has what was read."""
        allowance = self._caller.allowance
        stored = None
        try:
            if 2 * (reply.content_length or 0) > allowance.room:
                raise OverTheCap
            stored = await allowance.read(reply.content, start)
        finally:
            if plan.deletes and (stored is None or plan.deletes(stored)):
                self._on_deletion()
        start.append(stored)
        if plan.parses_whole_reply and (plan.rewrites or b"freshspan" in stored):
            await allowance.add(size_when_parsed(stored))
        return stored

    async def _restore(
        self, plan: Plan, restore: Restore, reply: aiohttp.ClientResponse, stored: bytes
    ) -> web.StreamResponse:
        try:
            restored = await self._caller.in_a_thread(restore, stored)
        except RewriteRefused:
            raise
        except Declined as declined:
            return self._decline(declined)
        except Exception as error:
            self._caller.report(error)
            restored = await self._caller.in_a_thread(stamped, stored, describe(error))
        headers = self._headers_of(reply, is_changed=restored is not None)
        return await send_restored(self._request, self._caller, headers, restored or stored)

    # Replies that are not restored

    async def _pass_on(self, body: bytes) -> web.StreamResponse:
        headers = self._backend.request_headers(self._request)
        async with await self._backend.send(self._request.method, self._url, headers, body or None) as reply:
            return await relay_reply(self._request, reply, self._backend.reply_headers(reply))

    async def _pass_on_stamped(self, body: bytes, error: Exception) -> web.StreamResponse:
        async with await self._send(self._url, body) as reply:
            if reply.status != 200:
                return await relay_reply(self._request, reply, self._headers_of(reply))
            return await self._relay_stamped(reply, [], error)

    async def _relay_stamped(
        self, reply: aiohttp.ClientResponse, start: list[bytes], error: Exception
    ) -> web.StreamResponse:
        async def reported(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
            is_reported = False
            async for chunk in chunks:
                if not is_reported and b"freshspan" in chunk:
                    is_reported = True
                    self._caller.report(error)
                yield chunk
                # What was read ahead may be most of the readers' memory, and the rest may take long.
                self._caller.allowance.release(2 * len(chunk))

        chunks = stamped_stream(continued(start, reply.content), describe(error))
        response = web.StreamResponse(headers=self._headers_of(reply, is_changed=True))
        return await send_chunks(self._request, response, reported(chunks))

    def _refuse(self, error: ShortOfMemory, status_for_good: int) -> web.Response:
        self._caller.report(error)
        self._caller.tally.outcome = "refused"
        return refusal(self._request, 503 if isinstance(error, MemoryInUse) else status_for_good, str(error))

    def _decline(self, declined: Declined) -> web.Response:
        self._caller.tally.outcome = "refused"
        return web.json_response(
            declined.document, status=declined.status, headers=cors_headers(self._request)
        )

    # The backend

    async def _send(self, url: URL, body: bytes) -> aiohttp.ClientResponse:
        """For a reply that is to be read."""
        headers = self._backend.request_headers(self._request)
        headers.popall(hdrs.CONTENT_LENGTH, None)
        # Compressing a reply costs Phoenix several times as much as making it.
        headers[hdrs.ACCEPT_ENCODING] = "identity"
        return await self._backend.send(self._request.method, url, headers, body or None, decompress=True)

    def _headers_of(self, reply: aiohttp.ClientResponse, is_changed: bool = False) -> CIMultiDict[str]:
        headers = self._backend.reply_headers(reply)
        for name in (*_OF_THE_BYTES, *(_DIGESTS if is_changed else ())):
            headers.popall(name, None)
        return headers


def _is_readable(reply: aiohttp.ClientResponse, media_types: tuple[str, ...]) -> bool:
    return reply.status == 200 and reply.content_type.endswith(media_types)
