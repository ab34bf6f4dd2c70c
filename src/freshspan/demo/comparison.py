"""Run the script through one tracer provider with three pipelines: the stock one, and two of freshspan's."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import NamedTuple

from openinference.semconv.resource import ResourceAttributes
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from freshspan.demo import script
from freshspan.demo.player import Player
from freshspan.engine.options import Options
from freshspan.sdk.processor import FreshnessSpanProcessor
from freshspan.sdk.spans import restore

PROJECT = "freshspan-demo"


class Comparison(NamedTuple):
    """The same spans in the same order, as each pipeline exported them."""

    stock: Sequence[ReadableSpan]
    bounded: Sequence[ReadableSpan]
    #: Bounded with `window="delta"`.
    delta: Sequence[ReadableSpan]

    def count_restored(self) -> int:
        """How many stock spans `restore` rebuilds exactly, from the output of either window."""
        windows = [
            {span.context.span_id: _contents(span) for span in restore(spans, partial=True)}
            for spans in (self.bounded, self.delta)
        ]
        return sum(
            all(restored.get(span.context.span_id) == _contents(span) for restored in windows)
            for span in self.stock
        )


def compare() -> Comparison:
    """Every option is given, so that the environment's settings for the user's application change nothing."""
    stock, bounded, delta = exporters = [InMemorySpanExporter() for _ in Comparison._fields]
    provider = complete_provider(PROJECT)
    provider.add_span_processor(SimpleSpanProcessor(stock))
    for exporter, options in ((bounded, Options()), (delta, Options(window="delta"))):
        provider.add_span_processor(FreshnessSpanProcessor(SimpleSpanProcessor(exporter), **asdict(options)))
    Player(provider.get_tracer("freshspan.demo")).play(script.turns())
    provider.shutdown()
    return Comparison(*(exporter.get_finished_spans() for exporter in exporters))


def complete_provider(project: str) -> TracerProvider:
    """One that samples everything and cuts nothing, so that the stock spans are whole too."""
    names = ("attributes", "events", "span_attributes", "attribute_length", "span_attribute_length")
    limits = SpanLimits(**{f"max_{name}": SpanLimits.UNSET for name in names})
    resource = Resource({SERVICE_NAME: project, ResourceAttributes.PROJECT_NAME: project})
    return TracerProvider(ALWAYS_ON, resource, shutdown_on_exit=False, span_limits=limits)


def otlp_bytes(*spans: ReadableSpan) -> int:
    return int(encode_spans(spans).ByteSize())


def _contents(span: ReadableSpan) -> object:
    events = [(event.name, event.timestamp, dict(event.attributes or {})) for event in span.events]
    identity = span.name, span.context, span.parent, span.start_time, span.end_time
    return identity, span.status.status_code, dict(span.attributes or {}), events
