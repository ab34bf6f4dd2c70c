"""An application for the tests to run in a subprocess. Its arguments are the steps that set up tracing."""

import os
import sys

from openai import OpenAI
from opentelemetry import trace


def sdk():
    from openinference.instrumentation.openai import OpenAIInstrumentor
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(ENDPOINT)))
    trace.set_tracer_provider(provider)
    OpenAIInstrumentor().instrument()


def phoenix(batch=False):
    from openinference.instrumentation.openai import OpenAIInstrumentor
    from phoenix.otel import register

    OpenAIInstrumentor().instrument(tracer_provider=register(endpoint=ENDPOINT, batch=batch))


def instrument():
    import freshspan

    freshspan.instrument()


ENDPOINT = os.environ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"]
STEPS = {"sdk": sdk, "phoenix": phoenix, "phoenix-batch": lambda: phoenix(True), "instrument": instrument}
for step in sys.argv[1:]:
    STEPS[step]()

client, history = OpenAI(), []
# Two agents in one trace, the second of which takes over the history of the first.
request = trace.set_span_in_context(trace.get_tracer("app").start_span("request"))
for _ in range(2):
    attributes = {"openinference.span.kind": "AGENT"}
    with trace.get_tracer("app").start_as_current_span("agent", request, attributes=attributes):
        for _ in range(3):
            history.append({"role": "user", "content": f"Question {len(history)}?"})
            reply = client.chat.completions.create(model="test", messages=history)
            history.append({"role": "assistant", "content": reply.choices[0].message.content})
