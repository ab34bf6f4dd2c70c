"""OpenTelemetry metrics, summed over the process.

Export only adds to plain integers. The instruments are observable ones, so nothing else happens until
a meter provider asks.
"""

from collections.abc import Callable, Iterable
from functools import cache

from opentelemetry.metrics import CallbackOptions, Observation, get_meter

from freshspan.engine.counters import totals


@cache
def publish(ledgers_held: Callable[[], int]) -> None:
    """Offer the metrics, once, to the global meter provider. It may be set later."""
    meter = get_meter("freshspan")

    def counter(name: str, unit: str, description: str, read: Callable[[], Iterable[Observation]]) -> None:
        def callback(_: CallbackOptions) -> Iterable[Observation]:
            return read()

        meter.create_observable_counter(f"freshspan.{name}", [callback], unit, description)

    def total(field: str) -> Callable[[], Iterable[Observation]]:
        return lambda: [Observation(getattr(totals, field))]

    def spans() -> Iterable[Observation]:
        return [Observation(getattr(totals, kind), {"freshness": kind}) for kind in ("fresh", "stale")]

    counter("bytes.before", "By", "Estimated OTLP size of the spans as they came", total("bytes_before"))
    counter("bytes.after", "By", "Estimated OTLP size of the spans as they were sent", total("bytes_after"))
    counter("spans.bounded", "{span}", "Spans that held a history, by freshness", spans)
    counter("spans.unread", "{span}", "Spans with a list that passed through unread", total("unread"))
    counter("requests.failed", "{request}", "Requests that were not delivered", total("failed_requests"))
    counter("ledgers.evicted", "{ledger}", "Ledgers forgotten for memory or idleness", total("evicted"))
    meter.create_observable_up_down_counter(
        "freshspan.ledgers.held",
        [lambda _: [Observation(ledgers_held())]],
        "{ledger}",
        "Ledgers in memory",
    )
