"""A hand-written agent loop with a sub-agent and a compaction. Each agent has ledgers of its own."""

import json

import offline
from openai import OpenAI
from openinference.instrumentation.openai import OpenAIInstrumentor
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider

import freshspan

arguments = offline.arguments(__doc__)
client = OpenAI(**offline.client_settings(arguments.live))

MAX_MESSAGES = 12


def run(history, tool):
    """Call the model until it answers. `tool` is a function of one query."""
    parameters = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
    tools = [{"type": "function", "function": {"name": tool.__name__, "parameters": parameters}}]
    while True:
        completion = client.chat.completions.create(model=offline.MODEL, messages=history, tools=tools)
        reply = completion.choices[0].message
        history.append(reply.model_dump(exclude_none=True))
        if not reply.tool_calls:
            return reply.content
        for call in reply.tool_calls:
            result = tool(json.loads(call.function.arguments)["query"])
            history.append({"role": "tool", "tool_call_id": call.id, "content": result})


def search_depot(query):
    return "The parcel left the depot this morning."


@freshspan.agent("tracker")
def track_order(query):
    return run([{"role": "user", "content": query}], search_depot)


def compact(history):
    """Replace all but the instructions and the last turn with a summary."""
    last_turn = max(at for at, message in enumerate(history) if message["role"] == "user")
    request = [*history[:last_turn], {"role": "user", "content": "Summarise the conversation so far."}]
    summary = client.chat.completions.create(model=offline.MODEL, messages=request).choices[0].message.content
    history[1:last_turn] = [{"role": "user", "content": f"Summary: {summary}"}]
    freshspan.mark_compaction()


with offline.collector(arguments.endpoint) as endpoint:
    provider = TracerProvider()
    provider.add_span_processor(freshspan.FreshnessSpanProcessor(OTLPSpanExporter(endpoint)))
    trace.set_tracer_provider(provider)
    OpenAIInstrumentor().instrument()

    history = [{"role": "system", "content": offline.INSTRUCTIONS}]
    for question in offline.QUESTIONS[:4]:
        # One span a turn, as in a web server. The session id makes the turns one conversation.
        with freshspan.agent("support", session_id="customer-7"):
            if len(history) > MAX_MESSAGES:
                compact(history)
            history.append({"role": "user", "content": question})
            run(history, track_order)
    provider.force_flush()
