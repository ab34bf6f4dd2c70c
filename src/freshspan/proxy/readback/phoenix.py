"""Ask Phoenix's GraphQL API which spans it has."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from cachetools import TTLCache
from google.protobuf.message import DecodeError
from msgspec import Struct
from openinference.semconv.resource import ResourceAttributes
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans

from freshspan.proxy.readback.asking import BackendApi, CannotRead, NoAnswer, batched
from freshspan.proxy.readback.records import Sighting, SpanRecord
from freshspan.proxy.sending.callers import OtlpCaller

#: With more ids in one filter, SQLite stops using its index of span ids, and reads the whole project.
_IDS_A_FILTER = 8
#: Phoenix refuses a query with more.
_MAX_ALIASES = 50
_FIRST_LOOKUP = 3
_COUNT = "recordCount(filterCondition: $%s)"
_LIST = f"spans(first: {_IDS_A_FILTER}, filterCondition: $%s) {{ edges {{ node {{ spanId }} }} }}"
_BY_ID = "getSpanByOtelId(spanId: $%s) { attributes project { name } }"


class _GraphqlReply(Struct):
    data: dict[str, Any] | None = None
    errors: list[Any] | None = None


class PhoenixAsker:
    max_spans = 64
    max_conversations = 96

    def __init__(self, api: BackendApi) -> None:
        self._api = api
        #: Pairs of projects: spans that were sent to the first were lately found under the second.
        self._detours: TTLCache[tuple[str, str], None] = TTLCache(maxsize=8, ttl=600)

    @classmethod
    async def connect(cls, api: BackendApi) -> "PhoenixAsker":
        """Raises `CannotRead` unless the backend is a Phoenix that lets this caller read."""
        query = '{ getProjectByName(name: "default") { id } getSpanByOtelId(spanId: "0") { id } }'
        reply = await api.post("/graphql", {"query": query}, _GraphqlReply)
        if reply.errors or "getProjectByName" not in (reply.data or ()):
            raise CannotRead
        return cls(api)

    async def find(self, records: Sequence[SpanRecord]) -> list[Sighting]:
        by_project = defaultdict(list)
        for record in records:
            by_project[record.project].append(record)
        sightings = []
        for expected, absent in by_project.items():
            # A trace is filed under the project of the span that arrives first.
            others = [actual for sent_to, actual in self._detours if sent_to == expected]
            for project in (expected, *others):
                found = await self._in_project(project, absent)
                sightings += [Sighting(record, project) for record in absent if record in found]
                absent = [record for record in absent if record not in found]
        return sightings

    async def _in_project(self, project: str, records: Sequence[SpanRecord]) -> set[SpanRecord]:
        """Counting is several times cheaper than listing, so only a count that is short is looked into."""
        if "\0" in project:
            # Postgres would fail the query, as it has failed to store the spans.
            return set()
        found: set[SpanRecord] = set()
        for groups in batched(batched(records, _IDS_A_FILTER), _MAX_ALIASES):
            counts = await self._ask_project(project, _COUNT, groups)
            short = []
            for group, count in zip(groups, counts, strict=False):
                if count == len(group):
                    found.update(group)
                elif count:
                    short.append(group)
            for group, listed in zip(short, await self._ask_project(project, _LIST, short), strict=False):
                span_ids = {edge["node"]["spanId"] for edge in listed["edges"]}
                found.update(record for record in group if record.span_id.hex() in span_ids)
        return found

    async def _ask_project(
        self, project: str, field: str, groups: Sequence[Sequence[SpanRecord]]
    ) -> list[Any]:
        """The field's value for each group, or an empty list if there is no such project."""
        if not groups:
            return []
        filters = {f"f{at}": _filter(group) for at, group in enumerate(groups)}
        selection = f"getProjectByName(name: $project) {{ {_aliased(field, filters)} }}"
        data = await self._query(selection, {"project": project, **filters})
        values = data["getProjectByName"]
        return [values[name] for name in filters] if values else []

    async def look_up(self, records: Sequence[SpanRecord]) -> list[Sighting]:
        sightings = []
        for group in [records[:_FIRST_LOOKUP], *batched(records[_FIRST_LOOKUP:], _MAX_ALIASES)]:
            found = await self._by_id(group) if group else []
            if not found:
                break
            sightings += found
        for record, project, is_our_copy in sightings:
            if is_our_copy and project != record.project:
                self._detours[record.project, project] = None
        return sightings

    async def _by_id(self, records: Sequence[SpanRecord]) -> list[Sighting]:
        span_ids = {f"s{at}": record.span_id.hex() for at, record in enumerate(records)}
        data = await self._query(_aliased(_BY_ID, span_ids), span_ids)
        sightings = []
        for name, record in zip(span_ids, records, strict=True):
            if stored := data[name]:
                is_our_copy = not record.pool or record.pool == _pool_in(stored["attributes"])
                sightings.append(Sighting(record, stored["project"]["name"], is_our_copy))
        return sightings

    async def _query(self, selection: str, variables: dict[str, str]) -> dict[str, Any]:
        declared = ", ".join(f"${name}: String!" for name in variables)
        body = {"query": f"query({declared}) {{ {selection} }}", "variables": variables}
        reply = await self._api.post("/graphql", body, _GraphqlReply)
        if reply.errors or not reply.data:
            # A field that failed is null, which must not be taken for an absent span.
            raise NoAnswer
        return reply.data


def project_of(caller: OtlpCaller, resource: bytes) -> str:
    """Where Phoenix files a trace that begins with a span of this encoded resource."""
    for name, value in caller.headers:
        if name.lower() == "x-project-name":
            return value
    with suppress(DecodeError):
        for pair in ResourceSpans.FromString(resource).resource.attributes:
            if pair.key == ResourceAttributes.PROJECT_NAME and pair.value.string_value:
                return pair.value.string_value
    return "default"


def _filter(records: Sequence[SpanRecord]) -> str:
    """Matches the records' spans, unless they are stored as another proxy bounded them."""
    condition = f"span_id in {[record.span_id.hex() for record in records]}"
    if pools := sorted({record.pool for record in records if record.pool}):
        is_ours = f"attributes['freshspan']['pool'] in {pools}"
        if unbounded := [record.span_id.hex() for record in records if not record.pool]:
            is_ours = f"({is_ours} or span_id in {unbounded})"
        condition += f" and {is_ours}"
    # Phoenix caches a count by the text of its filter, and not every deletion clears that cache.
    return f"{condition} # {os.urandom(8).hex()}"


def _pool_in(attributes: str) -> object:
    ours = json.loads(attributes).get("freshspan")
    return ours.get("pool") if isinstance(ours, dict) else None


def _aliased(field: str, variables: Iterable[str]) -> str:
    """The field once for each variable, under that variable's name."""
    return " ".join(f"{name}: {field % name}" for name in variables)
