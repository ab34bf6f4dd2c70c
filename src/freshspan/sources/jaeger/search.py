"""Complete answers from Jaeger's searches, which have no paging and never say that they were cut."""

import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import timedelta
from statistics import median_low
from typing import Any, Protocol

from freshspan.sources.errors import SourceError, decoding
from freshspan.sources.fields import EPOCH
from freshspan.sources.http import Refused
from freshspan.sources.jaeger import jaeger_json
from freshspan.sources.selection import Group, Ids, ids_of
from freshspan.spans import Span

DEFAULT_LOOKBACK_DAYS = 7.0
# Times are in microseconds, as Jaeger's. Some of its stores tell times apart only to the millisecond.
_MILLISECOND, DAY = 1000, 86_400_000_000

#: Jaeger's own default, so no server allows fewer. A reply of this many traces may have been cut.
_LIMIT = 100
#: For traces that start too close together to be searched for apart.
_CROWD_LIMIT = 2000
#: Cassandra stops at this many matching spans for each trace asked for, however few traces they make.
_SPANS_PER_TRACE = 3
#: Elasticsearch and OpenSearch read a tag's value as one of Lucene's regular expressions.
_LUCENE_OPERATOR = re.compile(r'[.?+*|{}\[\]()"\\#@&<>~]')
#: What a Jaeger answers to a search that it does not have. With 200, it is the page of its UI.
_NO_SUCH_API = (200, 400, 404, 405, 410, 501)

Window = tuple[int, int]
#: A key and a value.
Tag = tuple[str, str]


class JsonApi(Protocol):
    name: str

    def get(self, path: str, query: Mapping[str, Any] | None = None) -> Any:
        """The parsed reply. Raises `Refused` for any other."""


class JaegerSearch:
    """Through the API of Jaeger's UI or, where that has no search, through API v3.

    Args:
        pause: Called for each span that is decoded, so that other work can go on meanwhile.
    """

    def __init__(
        self,
        api: JsonApi,
        lookback_days: float = DEFAULT_LOOKBACK_DAYS,
        pause: Callable[[], None] = lambda: None,
    ) -> None:
        self._api = api
        self._pause = pause
        # Not `cached_property`: before Python 3.12, all instances would wait for one's request.
        self._services: list[str] | None = None
        self._needs_v3: bool | None = None
        # A live conversation is forgotten within a day, but one in `freshspan bound` may not be.
        self._reach = max(int(lookback_days * DAY), 2 * DAY)

    def trace(self, trace_id: int) -> list[Span]:
        if self._is_v3:
            return self._spans(f"/api/v3/traces/{trace_id:032x}", {"rawTraces": "true"})
        return self._spans(f"/api/traces/{trace_id:032x}", {"raw": "true"})

    def spans_with_ids(self, ids: Collection[Ids]) -> Iterator[Span]:
        for trace_id in sorted({trace_id for trace_id, _ in ids}):
            yield from (span for span in self.trace(trace_id) if ids_of(span) in ids)

    @property
    def services(self) -> list[str]:
        if self._services is None:
            with decoding(f"a reply of {self._api.name}"):
                reply = self._api.get("/api/v3/services" if self._is_v3 else "/api/services")
                self._services = sorted(reply.get("services" if self._is_v3 else "data") or ())
        return self._services

    def other_services(self, example: Span) -> list[str]:
        """Where else its sources may be: a Collector can file a conversation's spans under several names."""
        try:
            return [service for service in self.services if service != service_of(example)]
        except Refused as refusal:
            if refusal.status != 404:
                raise
            return []

    def spans_of_group(self, group: Group, example: Span, service: str) -> Iterator[Span]:
        """The traces in which this service has spans of the group, before `example` and after."""
        start = example.start_time // 1000
        window = max(start - self._reach, 1), start + self._reach
        for spans in self.with_tag([service] if service else self.services, group[:1], group[1], window):
            yield from spans

    def with_tag(
        self, services: Sequence[str], keys: Sequence[str], value: str, window: Window
    ) -> Iterator[list[Span]]:
        """Replies that together have every trace in which one of the keys has this value.

        Jaeger does not say what its store is. Only one that takes patterns finds the escaped value.
        """
        for spelling in dict.fromkeys([_LUCENE_OPERATOR.sub(r"\\\g<0>", value), value]):
            is_found = False
            for service in services:
                for key in keys:
                    for spans in self.replies(service, (key, value), window, spelling):
                        is_found = is_found or any(_has_tag(span, (key, value)) for span in spans)
                        yield spans
            if is_found:
                return

    def replies(
        self, service: str, tag: Tag | None, whole: Window, spelling: str | None = None
    ) -> Iterator[list[Span]]:
        """Replies that together have every matching trace. Any that may be cut is followed by others."""
        condition = json.dumps({tag[0]: spelling or tag[1]}) if tag else None
        searches = [(whole, _LIMIT)]
        while searches:
            window, limit = searches.pop()
            yield (spans := self._find(service, condition, window, limit))
            traces, starts = len({span.trace_id for span in spans}), _starts(spans, service, tag, window)
            if _LIMIT != traces < limit and len(starts) < _SPANS_PER_TRACE * limit:
                continue
            if traces < _LIMIT and limit < _CROWD_LIMIT:
                # Few traces with many spans. Dividing time would fetch each of them again and again.
                searches.append((window, min(2 * len(starts) // _SPANS_PER_TRACE, _CROWD_LIMIT)))
            elif middle := _middle(window, starts or _starts(spans, service, None, window)):
                # The two overlap, because Cassandra leaves out both ends.
                searches += [((window[0], middle + 1), _LIMIT), ((middle - 1, window[1]), _LIMIT)]
            elif limit < _CROWD_LIMIT:
                searches.append((window, _CROWD_LIMIT))
            else:
                raise SourceError(f"{self._api.name} cuts a search short that cannot be narrowed any further")

    def _find(self, service: str, condition: str | None, window: Window, limit: int) -> list[Span]:
        if self._is_v3:
            query = {
                "query.serviceName": service,
                "query.attributes": condition,
                "query.startTimeMin": _rfc3339(window[0]),
                "query.startTimeMax": _rfc3339(window[1]),
                "query.searchDepth": limit,
                "query.rawTraces": "true",
            }
            return self._spans("/api/v3/traces", query)
        query = {"service": service, "tags": condition, "start": window[0], "end": window[1], "limit": limit}
        return self._spans("/api/traces", query | {"raw": "true"})

    def _spans(self, path: str, query: Mapping[str, Any]) -> list[Span]:
        """Every query asks for raw traces, or Jaeger may shift times for clock skew, and cut long traces."""
        try:
            reply = self._api.get(path, query)
        except Refused as refusal:
            if refusal.status == 404:
                return []  # No match. That the address is right, `_is_v3` has seen.
            raise
        with decoding(f"a reply of {self._api.name}"):
            if reply.get("errors") or reply.get("error"):
                raise SourceError(f"{self._api.name} reports errors, so its reply may lack spans")
            if self._is_v3:
                decoded = jaeger_json.decode_v3(reply)
            else:
                decoded = (span for trace in reply["data"] or () for span in jaeger_json.decode_trace(trace))
            spans = []
            for span in decoded:
                self._pause()
                spans.append(span)
        return sorted(spans, key=lambda span: span.start_time)

    @property
    def _is_v3(self) -> bool:
        if self._needs_v3 is None:
            self._needs_v3 = self._has_only_v3()
        return self._needs_v3

    def _has_only_v3(self) -> bool:
        """The older search comes first: before 2.19, API v3 exists but cannot filter by attributes."""
        try:
            self._api.get("/api/traces", {"service": "freshspan", "operation": "probe", "limit": 1})
            return False
        except Refused as refusal:
            if refusal.status not in _NO_SUCH_API:
                raise
        try:
            self._api.get("/api/v3/services")
            return True
        except Refused as refusal:
            if refusal.status != 404:
                raise
        raise SourceError(f"found no API of {self._api.name} (HTTP 404); give the address of its UI")


def service_of(span: Span) -> str:
    return str(span.origin.resource.get("service.name", ""))


def _starts(spans: Sequence[Span], service: str, tag: Tag | None, window: Window) -> list[int]:
    """Of the spans that match the search, and not only belong to a trace that does."""
    return [
        start
        for span in spans
        if window[0] <= (start := span.start_time // 1000) <= window[1]
        and service_of(span) == service
        and (tag is None or _has_tag(span, tag))
    ]


def _has_tag(span: Span, tag: Tag) -> bool:
    """Jaeger also searches the resource and the events."""
    holders = span.attributes, span.origin.resource, *(event.attributes for event in span.events)
    return any(tag[0] in holder and str(holder[tag[0]]) == tag[1] for holder in holders)


def _middle(window: Window, starts: Sequence[int]) -> int | None:
    """Where to divide, or None if that cannot help. Halving a week blindly takes 20 requests to a second."""
    low, high = window
    if not starts or high - low <= _MILLISECOND:
        return None
    # Not at an end, or one part would be the whole again.
    return min(max(median_low(starts), low + _MILLISECOND // 2), high - _MILLISECOND // 2)


def _rfc3339(microseconds: int) -> str:
    return (EPOCH + timedelta(microseconds=microseconds)).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
