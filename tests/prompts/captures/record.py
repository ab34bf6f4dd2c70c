"""Record a capture: `python tests/prompts/captures/record.py EMITTER`, where that library is installed.

It plays three turns, each with one tool call, against a mock provider on loopback. Nothing else is sent.
"""

import gzip
import json
import os
import sys
import time
from pathlib import Path

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from freshspan.sources import write_spans

sys.path.insert(0, str(Path(__file__).parents[2]))
from support.chat import result, system, tool, user
from support.providers import Provider, tool_then_answer
from support.receivers import http_receiver

SESSION, USER = "session-1", "user-1"


def play(complete):
    """`complete` takes the messages, and gives the reply as a message."""
    history = [system()]
    for turn in (1, 2, 3):
        history.append(user(f"Question {turn}"))
        history.append(asks := complete(history))
        history.append(result(asks["tool_calls"][0]["id"], f"Result {turn}"))
        history.append(complete(history))


def through(create, **more):
    def complete(messages):
        response = create(model="gpt-4o", messages=list(messages), tools=[tool("lookup")], **more)
        return response.choices[0].message.model_dump(include={"role", "content", "tool_calls"})

    return complete


def in_langfuse(url, work):
    from langfuse import Langfuse, propagate_attributes

    Langfuse(public_key="public", secret_key="secret", base_url=url, span_exporter=InMemorySpanExporter())
    with propagate_attributes(session_id=SESSION, user_id=USER):
        work()


def langfuse_openai(url):
    from langfuse.openai import OpenAI

    in_langfuse(url, lambda: play(through(OpenAI(base_url=url, api_key="x").chat.completions.create)))


def langfuse_langchain(url):
    from langchain_core.messages import convert_to_openai_messages
    from langchain_openai import ChatOpenAI
    from langfuse.langchain import CallbackHandler

    model = ChatOpenAI(model="gpt-4o", base_url=url, api_key="x").bind_tools([tool("lookup")])

    def complete(messages):
        return convert_to_openai_messages(model.invoke(messages, {"callbacks": [CallbackHandler()]}))

    in_langfuse(url, lambda: play(complete))


def mlflow_openai(url):
    """MLflow has a provider of its own, so its spans are taken from its OTLP exporter."""
    import mlflow
    from openai import OpenAI

    mlflow.set_tracking_uri(url)
    with http_receiver() as receiver:
        os.environ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] = receiver.endpoint
        os.environ["OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"] = "http/protobuf"
        mlflow.openai.autolog()
        with mlflow.start_span("chat", "AGENT"):
            play(through(OpenAI(base_url=url, api_key="x").chat.completions.create))
        while len(receiver.spans) < 7:
            time.sleep(0.1)
    return receiver.spans


def litellm(url):
    import litellm
    from litellm.integrations.opentelemetry import OpenTelemetry

    litellm.callbacks = [OpenTelemetry(tracer_provider=trace.get_tracer_provider())]
    play(through(litellm.completion, api_base=url, api_key="x"))
    # Its callbacks run on another thread.
    time.sleep(2)


def sentry(url):
    """Sentry's Python SDK has spans of its own. Their attributes are copied to OpenTelemetry's unchanged."""
    import sentry_sdk
    from openai import OpenAI
    from sentry_sdk.ai.utils import set_conversation_id
    from sentry_sdk.integrations.openai import OpenAIIntegration

    class Copying(sentry_sdk.transport.Transport):
        def capture_envelope(self, envelope):
            for item in envelope.items:
                for span in json.loads(item.get_bytes())["items"] if item.type == "span" else ():
                    attributes = {k: v["value"] for k, v in span["attributes"].items() if "gen_ai" in k}
                    start, end = (int(span[f"{each}_timestamp"] * 1e9) for each in ("start", "end"))
                    tracer = trace.get_tracer("sentry")
                    tracer.start_span(span["name"], attributes=attributes, start_time=start).end(end)

    sentry_sdk.init(
        url.replace("//", "//key@").removesuffix("v1") + "1",
        transport=Copying,
        traces_sample_rate=1,
        data_collection={"gen_ai": {"inputs": True, "outputs": True}},
        default_integrations=False,
        integrations=[OpenAIIntegration()],
    )
    set_conversation_id(SESSION)
    play(through(OpenAI(base_url=url, api_key="x").chat.completions.create))
    sentry_sdk.flush()


if __name__ == "__main__":
    os.environ |= {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "MLFLOW_DISABLE_TELEMETRY": "true"}
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    with Provider(tool_then_answer).serve() as address:
        spans = globals()[sys.argv[1].replace("-", "_")](f"{address}/v1")
    with gzip.open(Path(__file__).with_name(f"{sys.argv[1]}.otlp.jsonl.gz"), "wt", encoding="utf-8") as file:
        write_spans(spans or exporter.get_finished_spans(), file)
