"""Fetch spans from Jaeger."""

import time
from collections.abc import Collection, Iterator, Mapping

from freshspan.conventions.kinds import SESSION_KEYS
from freshspan.sources.http import Api, parse_headers, variable
from freshspan.sources.jaeger.search import DAY, DEFAULT_LOOKBACK_DAYS, JaegerSearch, Window, service_of
from freshspan.sources.selection import Group, Ids, Selection
from freshspan.sources.server import DEFAULT_TIMEOUT, Server
from freshspan.spans import Span

HEADERS_VARIABLE = "FRESHSPAN_JAEGER_HEADERS"


class Jaeger(Server):
    """A Jaeger query service. Nothing is requested until spans are.

    Args:
        url: The address of its UI, such as "http://localhost:16686".
        service: The one service whose traces to select. By default, all.
        lookback_days: How far back to search for a session, a span id, or everything, unless `since` says.
            A trace id needs no search, but Elasticsearch and OpenSearch may find it only for 72 hours.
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
        all_headers = parse_headers(variable(HEADERS_VARIABLE)) | dict(headers or {})
        advice = f"set {HEADERS_VARIABLE}, for example to 'authorization=Bearer%20KEY'"
        api = Api("Jaeger", url, all_headers, timeout, advice)
        self._search = JaegerSearch(api, lookback_days)
        self._service = service
        self._found_traces: set[int] = set()
        self._lookback_days = lookback_days
        self.name = api.name

    def describe(self, selection: Selection) -> str:
        if selection.since is not None or selection.trace_ids:
            return self.name
        return f"{self.name} (searching the last {self._lookback_days:g} days)"

    def spans_of_group(self, group: Group, example: Span) -> Iterator[Span]:
        return self._search.spans_of_group(group, example, service_of(example))

    def spans_elsewhere(self, group: Group, example: Span) -> Iterator[Span]:
        for service in self._search.other_services(example):
            yield from self._search.spans_of_group(group, example, service)

    def spans_with_ids(self, ids: Collection[Ids]) -> Iterator[Span]:
        return self._search.spans_with_ids(ids)

    def is_own(self, span: Span) -> bool:
        """The traces of a service count whole, with what other services have added to them."""
        return not self._service or service_of(span) == self._service or span.trace_id in self._found_traces

    def search(self, selection: Selection) -> Iterator[Span]:
        for span in self._matches(selection):
            self._found_traces.add(span.trace_id)
            yield span

    def _matches(self, selection: Selection) -> Iterator[Span]:
        if selection.trace_ids:
            for trace_id in sorted(selection.trace_ids):
                yield from self._search.trace(trace_id)
            return
        # Jaeger has no index of span ids, so traces are read, the newest first, until all are found.
        unfound = set(selection.span_ids)
        for spans in self._replies(selection):
            if not selection.span_ids:
                yield from spans
                continue
            traces = {span.trace_id for span in spans if span.span_id in unfound}
            yield from (span for span in spans if span.trace_id in traces)
            unfound.difference_update(span.span_id for span in spans)
            if not unfound:
                return

    def _replies(self, selection: Selection) -> Iterator[list[Span]]:
        window = self._window(selection)
        services = [self._service] if self._service else self._search.services
        if window[0] >= window[1]:
            return
        for session in sorted(selection.sessions):
            yield from self._search.with_tag(services, SESSION_KEYS, session, window)
        for service in () if selection.sessions else services:
            yield from self._search.replies(service, None, window)

    def _window(self, selection: Selection) -> Window:
        now, lookback = time.time_ns() // 1000, int(self._lookback_days * DAY)
        # The clock of the application may be ahead of ours.
        end = now + DAY if selection.until is None else selection.until // 1000 + 1
        if selection.since is None:
            return max(min(end, now) - lookback, 1), end
        # The span that names the session may have begun long before the spans below it.
        return max(selection.since // 1000 - (lookback if selection.sessions else 1), 1), end
