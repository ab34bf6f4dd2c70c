"""The proxy's metrics, for Prometheus. Any thread may record them."""

from collections.abc import Iterator

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)
from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from freshspan.engine.counters import totals
from freshspan.otlp.attributes import well_formed

#: Clients choose the names of their projects, so their number and length are capped.
MAX_PROJECTS = 100
_MAX_PROJECT_CHARACTERS = 100
OTHER_PROJECTS = "(other)"
#: The label of bytes whose project has no name, or was not looked for.
UNKNOWN_PROJECT = "(unknown)"

_READ_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    """Label values must come from a small, fixed set. For a project's name, use `project_label`."""

    def __init__(self) -> None:
        # They would double the number of series, and say only when the process started.
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        self.registry.register(_EngineTotals())
        ProcessCollector(registry=self.registry)
        self._projects: set[str] = set()

        # Sending
        self.bytes_in = self.counter("bytes_in", "Spans received, as uncompressed protobuf", "project")
        self.bytes_out = self.counter("bytes_out", "Spans sent on, likewise, delivered or not", "project")
        #: An answer over gRPC counts under the HTTP status that it stands for.
        self.requests = self.counter("requests", "OTLP requests answered", "signal", "status")
        self.unbounded_requests = self.counter(
            "unbounded_requests",
            "Requests that could not be bounded, and went as they came",
            "cause",
        )
        self.requests_in_flight = self.gauge("requests_in_flight", "OTLP requests under way")
        self.reserved_bytes = self.gauge("reserved_bytes", "Memory reserved for them")
        self.memory_bytes = self.gauge("memory_bytes", "Memory reserved under --max-memory-bytes", "use")
        self.ledgers_held = Gauge("freshspan_ledgers_held", "Ledgers in memory", registry=self.registry)

        # Reading
        self.reads = self.counter("reads", "Requests whose replies may hold spans", "outcome")
        self.read_seconds = Histogram(
            "freshspan_proxy_read_seconds",
            "How long those requests took",
            buckets=_READ_SECONDS,
            registry=self.registry,
        )
        self.restored_spans = self.counter("restored_spans", "Bounded spans that readers got whole")
        self.incomplete_restores = self.counter(
            "incomplete_restores", "Bounded spans that readers did not get whole", "cause"
        )
        self.refused_rewrites = self.counter(
            "refused_rewrites",
            "Rewritten requests that the backend refused",
        )

        # Reading back
        self.spans_held = self.gauge("spans_held", "Spans that the backend has not shown yet")
        self.spans_confirmed = self.counter("spans_confirmed", "Spans that the backend has shown")
        self.spans_resent = self.counter("spans_resent", "Spans sent again, because the backend lost them")
        self.spans_given_up = self.counter("spans_given_up", "Held spans that were never shown", "cause")
        self.conversations_restarted = self.counter(
            "conversations_restarted", "Conversations that start afresh, since their spans were found deleted"
        )

        # Prometheus sees no increase in a series that first appears with 1, so an alert would miss it.
        self.incomplete_restores.labels("sources_absent")
        self.spans_given_up.labels("never_stored")

    def counter(self, name: str, description: str, *labels: str) -> Counter:
        """A new counter, `freshspan_proxy_NAME_total`."""
        return Counter(f"freshspan_proxy_{name}", description, labels, registry=self.registry)

    def gauge(self, name: str, description: str, *labels: str) -> Gauge:
        """A new gauge, `freshspan_proxy_NAME`."""
        return Gauge(f"freshspan_proxy_{name}", description, labels, registry=self.registry)

    def project_label(self, name: str) -> str:
        # A header that is not UTF-8 arrives with surrogates, which would fail every scrape.
        name = well_formed(name[:_MAX_PROJECT_CHARACTERS])
        if not name:
            return UNKNOWN_PROJECT
        if len(self._projects) < MAX_PROJECTS:
            self._projects.add(name)
        return name if name in self._projects else OTHER_PROJECTS


class _EngineTotals(Collector):
    """The engine counts in plain integers, since it knows no metrics library."""

    def collect(self) -> Iterator[Metric]:
        bounded = CounterMetricFamily(
            "freshspan_spans_bounded", "Spans that held a history", labels=["freshness"]
        )
        bounded.add_metric(["fresh"], totals.fresh)
        bounded.add_metric(["stale"], totals.stale)
        yield bounded
        yield CounterMetricFamily(
            "freshspan_spans_unread", "Spans with a list that passed through unread", totals.unread
        )
        yield CounterMetricFamily(
            "freshspan_ledgers_evicted", "Ledgers forgotten for memory or idleness", totals.evicted
        )
