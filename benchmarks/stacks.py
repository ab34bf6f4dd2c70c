"""The saving on spans as real frameworks wrote them: the captures that the tests use."""

from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from benchmarks import page
from freshspan import FreshnessSpanProcessor
from freshspan.demo.comparison import complete_provider, otlp_bytes
from tests.support.replay import CAPTURES, replay

_SUFFIX = ".otlp.jsonl.gz"


def run() -> page.Sections:
    page.progress("stacks")
    names = sorted(path.relative_to(CAPTURES).as_posix() for path in CAPTURES.rglob(f"*{_SUFFIX}"))
    rows = [_row(name.removesuffix(_SUFFIX)) for name in names]
    return {"stacks": page.table(["Capture", "Stock bytes", "`turn`", "`delta`"], rows)}


def _row(stack: str) -> list[str]:
    stock, turn, delta = (InMemorySpanExporter() for _ in range(3))
    provider = complete_provider("benchmark")
    provider.add_span_processor(SimpleSpanProcessor(stock))
    provider.add_span_processor(FreshnessSpanProcessor(SimpleSpanProcessor(turn), window="turn"))
    provider.add_span_processor(FreshnessSpanProcessor(SimpleSpanProcessor(delta), window="delta"))
    replay(provider.get_tracer("benchmark"), stack)
    provider.shutdown()
    before, *after = (otlp_bytes(*exporter.get_finished_spans()) for exporter in (stock, turn, delta))
    return [stack, page.size(before), *(page.times(before / each) for each in after)]
