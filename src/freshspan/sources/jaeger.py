"""Fetch spans from Jaeger, through the API of its UI or, where that has no search, through API v3."""

import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta, timezone
from functools import cached_property
from statistics import median_low
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan

from freshspan.conventions.kinds import SESSION_KEYS
from freshspan.layout.attributes import LEDGER
from freshspan.sdk import private
from freshspan.sources import jaeger_json
from freshspan.sources.errors import SourceError, decoding
from freshspan.sources.http import Api, Refused, parse_headers
from freshspan.sources.selection import Selection
from freshspan.sources.server import DEFAULT_TIMEOUT, Server

HEADERS_VARIABLE = "FRESHSPAN_JAEGER_HEADERS"
DEFAULT_LOOKBACK_DAYS = 7.0

#: Jaeger's own default, so no server allows fewer. A reply of this many traces may have been cut.
_LIMIT = 100
#: For traces that start too close together to be searched for apart.
_CROWD_LIMIT = 2000
# Times are in microseconds, as Jaeger's. Some of its stores tell times apart only to the millisecond.
_MILLISECOND, _DAY = 1000, 86_400_000_000
#: What a Jaeger answers to a search that it does not have. With 200, it is the page of its UI.
_NO_SUCH_API = (200, 400, 404, 405, 410, 501)

Window = tuple[int, int]


class Jaeger(Server):
    """A Jaeger query service. Nothing is requested until spans are.

    Args:
        url: The address of its UI, such as "http://localhost:16686".
        service: The one service to search. By default, all.
        lookback_days: How far back to search for a session, a span id, or everything. A trace id
            is found at any age.
        headers: For a proxy in front of Jaeger, besides those in `FRESHSPAN_JAEGER_HEADERS`.
        timeout: How many seconds to wait for each reply.
    """

    def __init__(
        self,
        url: str,
        service: str | None = None,
        *,
        lookback_days: float = DEFAULT_LOOKBACK_DAYS,
        headers: Mapping[str, str] | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        all_headers = parse_headers(os.environ.get(HEADERS_VARIABLE, "")) | dict(headers or {})
        advice = f"set {HEADERS_VARIABLE}, for example to 'authorization=Bearer%20KEY'"
        self._api = Api("Jaeger", url, all_headers, timeout, advice)
        self._service, self._lookback = service, int(lookback_days * _DAY)
        self.name = f"{self._api.name} (searching the last {lookback_days:g} days)"

    def _search(self, selection: Selection) -> Iterator[ReadableSpan]:
        if selection.trace_ids:
            for trace_id in sorted(selection.trace_ids):
                yield from self._trace(trace_id)
            return
        now = time.time_ns() // 1000
        # The clock of the application may be ahead of ours.
        window = max(now - self._lookback, 1), now + _DAY
        tags = [{key: session} for session in sorted(selection.sessions) for key in SESSION_KEYS] or [{}]
        replies = (
            spans for each in self._services() for tag in tags for spans in self._replies(each, tag, window)
        )
        if not selection.span_ids:
            yield from (span for spans in replies for span in spans)
            return
        # Jaeger has no index of span ids, so traces are read, the newest first, until all are found.
        unfound = set(selection.span_ids)
        for spans in replies:
            traces = {span.context.trace_id for span in spans if span.context.span_id in unfound}
            yield from (span for span in spans if span.context.trace_id in traces)
            unfound.difference_update(span.context.span_id for span in spans)
            if not unfound:
                return

    def _search_ledger(self, ledger: str, example: ReadableSpan) -> Iterator[ReadableSpan]:
        # A live ledger ends within a day, but one made by `freshspan bound` may not.
        start, reach = _start(example), max(self._lookback, 2 * _DAY)
        service = example.resource.attributes.get("service.name")
        for each in [str(service)] if service else self._services():
            for spans in self._replies(each, {LEDGER: ledger}, (max(start - reach, 1), start + reach)):
                yield from spans

    def _replies(self, service: str, tags: Mapping[str, str], whole: Window) -> Iterator[list[ReadableSpan]]:
        """Replies that together have every matching trace. Jaeger has no paging, so time is divided."""
        windows = [whole]
        while windows:
            low, high = window = windows.pop()
            yield (spans := self._find(service, tags, window, _LIMIT))
            if _count_traces(spans) < _LIMIT:
                continue
            if middle := _middle(window, spans, tags):
                windows += [(low, middle), (middle, high)]
                continue
            yield (spans := self._find(service, tags, window, _CROWD_LIMIT))
            if not _LIMIT < _count_traces(spans) < _CROWD_LIMIT:
                raise SourceError(f"{self._api.name} cuts a search short that cannot be narrowed any further")

    def _find(self, service: str, tags: Mapping[str, str], window: Window, limit: int) -> list[ReadableSpan]:
        condition = json.dumps(tags) if tags else None
        if not self._is_v3:
            query = {
                "service": service,
                "tags": condition,
                "start": window[0],
                "end": window[1],
                "limit": limit,
            }
            return self._spans("/api/traces", query)
        query = {
            "query.serviceName": service,
            "query.attributes": condition,
            "query.startTimeMin": _rfc3339(window[0]),
            "query.startTimeMax": _rfc3339(window[1]),
            "query.searchDepth": limit,
            "query.rawTraces": "true",
        }
        return self._spans("/api/v3/traces", query)

    def _trace(self, trace_id: int) -> list[ReadableSpan]:
        # Raw, or Jaeger may shift times to make up for clock skew.
        if self._is_v3:
            return self._spans(f"/api/v3/traces/{trace_id:032x}", {"rawTraces": "true"})
        return self._spans(f"/api/traces/{trace_id:032x}", {"raw": "true"})

    def _spans(self, path: str, query: Mapping[str, Any]) -> list[ReadableSpan]:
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
                return list(jaeger_json.decode_v3(reply))
            return [span for trace in reply["data"] or () for span in jaeger_json.decode_trace(trace)]

    def _services(self) -> list[str]:
        if self._service:
            return [self._service]
        with decoding(f"a reply of {self._api.name}"):
            reply = self._api.get("/api/v3/services" if self._is_v3 else "/api/services")
            return sorted(reply.get("services" if self._is_v3 else "data") or ())

    @cached_property
    def _is_v3(self) -> bool:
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


def _count_traces(spans: Sequence[ReadableSpan]) -> int:
    return len({span.context.trace_id for span in spans})


def _middle(window: Window, spans: Sequence[ReadableSpan], tags: Mapping[str, str]) -> int | None:
    """The median start of the matches, or None if dividing cannot help.

    Halving a week blindly would take 20 requests to get down to a second.
    """
    low, high = window
    inside = [span for span in spans if low <= _start(span) <= high]
    if not inside or high - low <= _MILLISECOND:
        return None
    matches = [span for span in inside if tags.items() <= private.attributes_of(span).items()]
    median = median_low(map(_start, matches or inside))
    # Not at an end, or one part would be the whole again.
    return min(max(median, low + _MILLISECOND // 2), high - _MILLISECOND // 2)


def _start(span: ReadableSpan) -> int:
    return (span.start_time or 0) // 1000


def _rfc3339(microseconds: int) -> str:
    moment = datetime.fromtimestamp(0, timezone.utc) + timedelta(microseconds=microseconds)
    return moment.strftime("%Y-%m-%dT%H:%M:%S.%fZ")
