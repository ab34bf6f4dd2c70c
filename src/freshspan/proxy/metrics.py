"""The proxy's counts, in Prometheus's text format."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from freshspan.engine.counters import totals
from freshspan.proxy.admission import Admission


@dataclass
class Metrics:
    bytes_in: int = 0
    bytes_out: int = 0
    #: By signal and HTTP status. An answer over gRPC counts under the status that it stands for.
    answers: Counter[tuple[str, int]] = field(default_factory=Counter)

    def text(self, admission: Admission, ledgers: int) -> str:
        answers = {f'{{signal="{key[0]}",status="{key[1]}"}}': count for key, count in self.answers.items()}
        bounded = {'{freshness="fresh"}': totals.fresh, '{freshness="stale"}': totals.stale}
        families = (
            _family("proxy_bytes_in_total", "Spans received, as uncompressed protobuf", self.bytes_in),
            _family("proxy_bytes_out_total", "Spans sent on, likewise, delivered or not", self.bytes_out),
            _family("proxy_requests_total", "OTLP requests answered", answers),
            _family("proxy_requests_in_flight", "OTLP requests under way", admission.requests),
            _family("proxy_reserved_bytes", "Memory reserved for them", admission.reserved_bytes),
            _family("spans_bounded_total", "Spans that held a history", bounded),
            _family("spans_unread_total", "Spans with a list that passed through unread", totals.unread),
            _family("ledgers_held", "Ledgers in memory", ledgers),
            _family("ledgers_evicted_total", "Ledgers forgotten for memory or idleness", totals.evicted),
        )
        return "".join(families)


def _family(name: str, description: str, values: int | Mapping[str, int]) -> str:
    kind = "counter" if name.endswith("_total") else "gauge"
    by_labels = {"": values} if isinstance(values, int) else values
    samples = "".join(f"freshspan_{name}{labels} {value}\n" for labels, value in by_labels.items())
    return f"# HELP freshspan_{name} {description}\n# TYPE freshspan_{name} {kind}\n{samples}"
