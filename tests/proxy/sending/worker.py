"""One worker of a chat service, traced by the stock SDK. It answers each history that it reads, one a line.

usage: worker.py ENDPOINT... (each gets every span)
"""

import json
import os
import sys

from openinference.instrumentation import using_session
from openinference.instrumentation.openai import OpenAIInstrumentor
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from support.providers import Provider

resource = Resource.create({"service.instance.id": f"worker-{os.getpid()}", "process.pid": os.getpid()})
provider = TracerProvider(resource=resource, span_limits=SpanLimits(max_span_attributes=10_000))
for endpoint in sys.argv[1:]:
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(endpoint, timeout=60)))
OpenAIInstrumentor().instrument(tracer_provider=provider)
client = Provider(lambda request, _: f"Answer {len(request['messages'])}. " * 40).openai()

for line in sys.stdin:
    session, history = json.loads(line)
    # As in a web server, the request's span ends after the call's has been exported.
    with provider.get_tracer("web").start_as_current_span("POST /chat"), using_session(session):
        reply = client.chat.completions.create(model="test", messages=history)
        provider.force_flush()
    print(json.dumps(reply.choices[0].message.content), flush=True)
