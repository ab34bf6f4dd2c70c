"""What starting and ending one span costs the application's own thread."""

import time
from collections.abc import Iterator
from functools import partial
from statistics import median
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from benchmarks import generated, page
from benchmarks.meters import timed
from freshspan import FreshnessSpanProcessor, instrument, uninstrument
from freshspan.demo.comparison import complete_provider

#: Few enough spans between flushes that the batch processor's own thread stays asleep.
_ROUNDS, _SPANS = 9, 25
_WAYS = ("Stock", "The processor", "`instrument()`")
_KIND = "openinference.span.kind"
# Reading the thread's own clock is a system call, which would show at this scale.
_timed = partial(timed, clock=time.perf_counter)


def run() -> page.Sections:
    page.progress("overhead")
    rows = []
    for name, attributes, is_nested in _cases():
        rounds = [[_microseconds(way, attributes, is_nested) for way in _WAYS] for _ in range(_ROUNDS)]
        stock, *ours = map(median, zip(*rounds, strict=True))
        rows.append(
            [name, f"{stock:.1f} µs", *(f"{each:.1f} µs ({page.times(each / stock)})" for each in ours)]
        )
    return {"overhead": page.table(["Span", *_WAYS], rows)}


def _cases() -> Iterator[tuple[str, dict[str, Any], bool]]:
    request = {"http.request.method": "GET", "http.route": "/orders", "http.response.status_code": 200}
    yield "No attributes, no parent", {}, False
    yield "An HTTP request", request, True
    yield "A tool call", {_KIND: "TOOL", "tool.name": "find", "input.value": "{}", "output.value": "ok"}, True
    for calls in (5, 50, 500, 2500):
        conversation = generated.chat(calls)
        for call in conversation.calls():
            last = call
        yield f"A model call with {len(last.history):,} messages", conversation.attributes(last), True


def _microseconds(way: str, attributes: dict[str, Any], is_nested: bool) -> float:
    """The median of one round. Setting the attributes is left out: no processor takes part in it."""
    provider = complete_provider("benchmark")
    processor = FreshnessSpanProcessor if way == "The processor" else BatchSpanProcessor
    provider.add_span_processor(processor(InMemorySpanExporter()))
    if way == "`instrument()`":
        instrument(provider)
    tracer = provider.get_tracer("benchmark")
    agent = tracer.start_span("agent", attributes={_KIND: "AGENT", "session.id": "session"})
    with trace.use_span(agent if is_nested else trace.INVALID_SPAN):
        spans, starting = zip(*(_timed(tracer.start_span, "span") for _ in range(_SPANS)), strict=True)
    # All at once, or a long history would empty the CPU's caches before each end that is timed.
    for span in spans:
        span.set_attributes(attributes)
    ending = [_timed(span.end)[1] for span in spans]
    agent.end()
    provider.shutdown()
    uninstrument()
    return (median(starting) + median(ending)) * 1e6
