"""Trace a chat with the `openai` client, bound it on export, and restore every prompt."""

import json

import offline
from openai import OpenAI
from openinference.instrumentation.openai import OpenAIInstrumentor
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import freshspan

arguments = offline.arguments(__doc__)

provider, exported = TracerProvider(), InMemorySpanExporter()
provider.add_span_processor(freshspan.FreshnessSpanProcessor(exported))
if arguments.endpoint:
    provider.add_span_processor(freshspan.FreshnessSpanProcessor(OTLPSpanExporter(arguments.endpoint)))
OpenAIInstrumentor().instrument(tracer_provider=provider)

client = OpenAI(**offline.client_settings(arguments.live))
history, prompts = [{"role": "system", "content": offline.INSTRUCTIONS}], []
for question in offline.QUESTIONS:
    history.append({"role": "user", "content": question})
    prompts.append(list(history))
    reply = client.chat.completions.create(model=offline.MODEL, messages=history)
    history.append({"role": "assistant", "content": reply.choices[0].message.content})
provider.force_flush()


def messages(span):
    return json.loads(span.attributes["input.value"])["messages"]


spans = exported.get_finished_spans()
for prompt, span, restored in zip(prompts, spans, freshspan.restore(spans), strict=True):
    freshness, kept = span.attributes["freshspan.freshness"], len(messages(span))
    verdict = "exactly" if messages(restored) == prompt else "WRONGLY"
    print(f"{freshness}  {len(prompt):2} messages sent, {kept} exported, restored {verdict}")
