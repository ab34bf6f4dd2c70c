"""A pipeline whose queue and clock the test controls."""

from collections import deque

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

import freshspan
from freshspan.engine.options import Options
from freshspan.sdk import listener
from freshspan.sdk.pipeline import Pipeline
from support.chat import llm_attributes
from support.rig import Sink, assert_same

AGENT = {"openinference.span.kind": "AGENT"}


class Stage(SpanProcessor):
    """Spans wait in `queue` until `flush`. `now` is the time in seconds; `originals` all that ended."""

    def __init__(self, sink=None, **options):
        self.sink, self.options = sink or Sink(), Options(**options)
        self.now, self.queue, self.originals = 0.0, deque(), []
        self.pipeline = Pipeline(self.sink, self.options, lambda: self.now)
        self.pipeline.has_processor = True
        listener.install()
        self.tracer = self.tracer_of("service")

    def tracer_of(self, service):
        provider = TracerProvider(resource=Resource({"service.name": service}), shutdown_on_exit=False)
        provider.add_span_processor(self)
        return provider.get_tracer("test")

    def on_start(self, span, parent_context=None):
        listener.adopt(span, self.pipeline)

    def on_end(self, span):
        self.queue.append(span)
        self.originals.append(span)

    def flush(self):
        batch = list(self.queue)
        self.queue.clear()
        return self.pipeline.export(batch)

    def enqueue(self, history, context=None, **more):
        span = self.tracer.start_span("call", context)
        span.set_attributes(llm_attributes(history, **more))
        span.end()

    def call(self, history, context=None, **more):
        """Export a call at once, and return its freshness."""
        self.enqueue(history, context, **more)
        self.flush()
        return self.sink.requests[-1][-1].attributes.get("freshspan.freshness")

    def assert_restores(self):
        """What was delivered restores from that alone, and what was stored anyway from all that is stored."""
        assert self.sink.delivered
        for spans in (self.sink.delivered, self.sink.stored):
            assert_same(freshspan.restore(spans), self.originals)
