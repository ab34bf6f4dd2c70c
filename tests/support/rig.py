"""A real SDK pipeline with freshspan beside a stock one. Most tests go through it."""

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter, SpanExportResult

import freshspan
from support.chat import llm_attributes
from support.downstream import with_content


class Sink(SpanExporter):
    """A backend. `outcome(request number, spans)` may answer "fail", "raise", "store and fail" or "lose"."""

    def __init__(self, outcome=lambda number, spans: "ok"):
        self.outcome = outcome
        self.requests, self.delivered, self.stored = [], [], []

    def export(self, spans):
        self.requests.append(list(spans))
        outcome = self.outcome(len(self.requests), spans)
        if outcome == "raise":
            raise ConnectionError("refused")
        if outcome not in ("fail", "lose"):
            self.stored += spans
        if outcome == "ok":
            self.delivered += spans
        return SpanExportResult.SUCCESS if outcome in ("ok", "lose") else SpanExportResult.FAILURE


class Rig:
    """Each span is a request of its own, unless `batched`."""

    def __init__(self, sink=None, *, batched=False, provider=None, **options):
        self.sink, self.stock = sink or Sink(), Sink()
        self.provider = provider or TracerProvider(shutdown_on_exit=False)
        inner = self.sink if batched else SimpleSpanProcessor(self.sink)
        self.processor = freshspan.FreshnessSpanProcessor(inner, **options)
        self.provider.add_span_processor(self.processor)
        self.provider.add_span_processor(SimpleSpanProcessor(self.stock))
        self.tracer = self.provider.get_tracer("test")

    @property
    def pipeline(self):
        return self.processor._pipeline

    def span(self, name="span", attributes=None, **more):
        return self.tracer.start_as_current_span(name, attributes=attributes, **more)

    def agent(self, name="agent", session=None, **more):
        attributes = {"openinference.span.kind": "AGENT", **({"session.id": session} if session else {})}
        return self.span(name, attributes, **more)

    def emit(self, attributes, events=(), name="call"):
        """End one span. Returns the span that was exported last, which unless batched is this one."""
        with self.span(name) as span:
            span.set_attributes(attributes)
            for event in events:
                span.add_event(*event)
        return self.sink.requests[-1][-1] if self.sink.requests else None

    def call(self, history, **more):
        return self.emit(llm_attributes(history, **more))

    @property
    def spans(self):
        self.provider.force_flush()
        return self.sink.delivered

    @property
    def freshness(self):
        """One letter a bounded span: F for fresh, s for stale."""
        marked = [span.attributes.get("freshspan.freshness") for span in self.spans]
        return "".join({"fresh": "F", "stale": "s"}[each] for each in marked if each)

    def assert_restores(self):
        assert self.spans
        assert_same(freshspan.restore(self.spans), self.stock.delivered)


def contents(span):
    events = [(event.name, event.timestamp, dict(event.attributes or {})) for event in span.events]
    return (
        span.name,
        span.parent and span.parent.span_id,
        span.start_time,
        span.end_time,
        dict(span.attributes),
        events,
    )


def assert_same(restored, originals):
    """Each restored span equals the original with its id."""
    by_id = {span.context.span_id: span for span in originals}
    for span in restored:
        assert contents(span) == contents(by_id[span.context.span_id])


def wire_bytes(spans):
    return encode_spans(spans).ByteSize()


def edited(span, change):
    """The span after something downstream has applied `change` to a dict of its attributes."""
    attributes = dict(span.attributes)
    change(attributes)
    return with_content(span, attributes, span.events)
