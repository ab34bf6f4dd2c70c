"""An agent of Microsoft's Agent Framework, for the tests to run in a subprocess.

Its arguments are the way to turn freshspan on, and an endpoint that gets each span as it ended.
"""

import asyncio
import os
import sys

from agent_framework import Agent
from agent_framework.observability import enable_instrumentation
from agent_framework.openai import OpenAIChatCompletionClient
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

import freshspan


class Witness(SpanProcessor):
    """Not one of the SDK's processors, so `instrument` leaves it alone."""

    def __init__(self, endpoint):
        self.exporter = OTLPSpanExporter(endpoint)

    def on_end(self, span):
        self.exporter.export([span])


def look_up(query: str) -> str:
    """Look an order up."""
    return f"{query}: " + "The parcel left the warehouse this morning. " * 20


async def converse():
    client = OpenAIChatCompletionClient(
        model="test", base_url=os.environ["OPENAI_BASE_URL"], api_key="unused"
    )
    agent = Agent(client=client, name="support", instructions="Answer briefly. " * 20, tools=[look_up])
    session = agent.create_session()
    # The framework puts no session on its spans.
    with trace.get_tracer("app").start_as_current_span("chat", attributes={"session.id": "s"}):
        for number in range(6):
            await agent.run(f"Where is order {number}?", session=session)


way, witness_endpoint = sys.argv[1:]
exporter = OTLPSpanExporter(os.environ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"])
provider = TracerProvider()
if way == "processor":
    provider.add_span_processor(freshspan.FreshnessSpanProcessor(exporter))
else:
    provider.add_span_processor(BatchSpanProcessor(exporter))
    freshspan.instrument()
provider.add_span_processor(Witness(witness_endpoint))
trace.set_tracer_provider(provider)
enable_instrumentation(enable_sensitive_data=True)
asyncio.run(converse())
