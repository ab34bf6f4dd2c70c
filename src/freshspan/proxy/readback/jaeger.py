"""Ask Jaeger which spans it has. It cannot count, so their traces are fetched."""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from msgspec import Raw, Struct, field

from freshspan.layout.attributes import POOL
from freshspan.proxy.readback.asking import BackendApi, CannotRead, NoAnswer, ReplyTooLarge, batched
from freshspan.proxy.readback.records import Sighting, SpanRecord

#: As many as keep a URL short enough for any gateway.
_TRACES_A_REQUEST = 50


class _JaegerTag(Struct, gc=False):
    key: str
    value: Raw = Raw()


class _JaegerSpan(Struct, gc=False):
    trace_id: str = field(name="traceID")
    span_id: str = field(name="spanID")
    tags: list[_JaegerTag] | None = None


class _JaegerTrace(Struct):
    spans: list[_JaegerSpan] | None


class _JaegerError(Struct):
    msg: str = ""


class _TraceReply(Struct):
    data: list[_JaegerTrace] | None
    errors: list[_JaegerError] | None = None


class JaegerAsker:
    max_spans = 2000
    max_conversations = 16

    def __init__(self, api: BackendApi, traces_a_request: int) -> None:
        self._api = api
        self._traces_a_request = traces_a_request

    @classmethod
    async def connect(cls, api: BackendApi) -> "JaegerAsker":
        """Raises `CannotRead` unless the backend says, in Jaeger's way, that it lacks a made-up trace."""
        made_up = [os.urandom(16), os.urandom(16)]
        with suppress(CannotRead):
            if _says_not_found(await _get(api, made_up)):
                return cls(api, _TRACES_A_REQUEST)
        # The route that takes several ids is also the old search, which Jaeger drops after 2.20.
        if _says_not_found(await _get(api, made_up[:1])):
            return cls(api, 1)
        raise CannotRead

    async def find(self, records: Sequence[SpanRecord]) -> list[Sighting]:
        by_trace = defaultdict(list)
        for record in records:
            by_trace[record.trace_id].append(record)
        sightings = []
        for trace_ids in batched(list(by_trace), self._traces_a_request):
            sightings += await self._find_in({trace_id: by_trace[trace_id] for trace_id in trace_ids})
        return sightings

    async def look_up(self, records: Sequence[SpanRecord]) -> list[Sighting]:
        """Jaeger has no projects, and keeps every copy of a span, so `find` sees all that there is."""
        return []

    async def _find_in(self, traces: dict[bytes, list[SpanRecord]]) -> list[Sighting]:
        records = [record for members in traces.values() for record in members]
        try:
            reply = await _get(self._api, list(traces))
        except ReplyTooLarge:
            if len(traces) == 1:
                # The trace is there. Its spans are taken on trust, or they would be sent five times.
                return [Sighting(record, record.project) for record in records]
            return [found for each in traces.items() for found in await self._find_in(dict([each]))]
        if reply.errors and not _says_not_found(reply):
            raise NoAnswer
        pools_of_copies = defaultdict(set)
        for span in (span for trace in reply.data or () for span in trace.spans or ()):
            pool = next((_text(tag.value) for tag in span.tags or () if tag.key == POOL), "")
            # Jaeger may cut leading zeros.
            pools_of_copies[span.trace_id.zfill(32), span.span_id.zfill(16)].add(pool)
        sightings = []
        for record in records:
            pools = pools_of_copies[record.trace_id.hex(), record.span_id.hex()]
            if record.pool in pools or (pools and not record.pool):
                # Jaeger keeps every copy, but a reader takes only one, which may be another proxy's.
                is_our_copy = not record.pool or len(pools) == 1
                sightings.append(Sighting(record, record.project, is_our_copy))
        return sightings


async def _get(api: BackendApi, trace_ids: Sequence[bytes]) -> _TraceReply:
    """Without `raw`, Jaeger may cut a long trace, and gives a new id to a span that it has twice."""
    if len(trace_ids) == 1:
        return await api.get(f"/api/traces/{trace_ids[0].hex()}", "raw=true", _TraceReply)
    query = "".join(f"traceID={trace_id.hex()}&" for trace_id in trace_ids)
    return await api.get("/api/traces", query + "raw=true", _TraceReply)


def _says_not_found(reply: _TraceReply) -> bool:
    return {error.msg for error in reply.errors or ()} == {"trace not found"}


def _text(value: Raw) -> str:
    """A pool's id has no character that JSON escapes."""
    return bytes(value).strip(b'"').decode(errors="replace")
