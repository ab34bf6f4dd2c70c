"""The real `openai` client, the SDK's default limits, and a real exporter to a receiver on loopback."""

import asyncio

import pytest
from openinference.instrumentation.openai import OpenAIInstrumentor
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GRPCExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HTTPExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

import freshspan
from support.chat import assistant, flat_messages, raw_messages, system, user
from support.live import instrumented
from support.providers import Provider
from support.receivers import grpc_receiver, http_receiver
from support.rig import Sink, assert_same

TURNS = 100


async def converse(model, style):
    """Returns the messages of each request."""
    client, async_client, history, sent = model.openai(), model.async_openai(), [system()], []
    for turn in range(1, TURNS + 1):
        history.append(user(f"Question {turn}?"))
        sent.append(list(history))
        request = {"model": "test", "messages": history}
        if style == "streaming":
            chunks = client.chat.completions.create(
                **request, stream=True, stream_options={"include_usage": True}
            )
            text = "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)
        elif style == "async":
            text = (await async_client.chat.completions.create(**request)).choices[0].message.content
        else:
            text = client.chat.completions.create(**request).choices[0].message.content
        history.append(assistant(text))
    return sent


@pytest.mark.parametrize("style", ["plain", "async", "streaming"])
def test_a_hundred_turns_arrive_over_http_and_grpc(style):
    provider, originals, model = TracerProvider(shutdown_on_exit=False), Sink(), Provider()
    with http_receiver() as over_http, grpc_receiver() as over_grpc:
        for exporter in (HTTPExporter(over_http.endpoint), GRPCExporter(over_grpc.endpoint)):
            provider.add_span_processor(freshspan.FreshnessSpanProcessor(exporter))
        provider.add_span_processor(SimpleSpanProcessor(originals))
        with instrumented(OpenAIInstrumentor, provider):
            sent = asyncio.run(converse(model, style))
        provider.shutdown()

    assert [request["messages"] for request in model.requests] == sent
    for spans in (over_http.spans, over_grpc.spans):
        assert len(spans) == TURNS
        for turn, span in enumerate(spans, 1):
            assert span.attributes["llm.output_messages.0.message.content"] == f"Answer {turn}."
            assert span.attributes["llm.token_count.prompt"] == 2 * turn
            assert span.attributes["llm.token_count.completion"] == 5
            assert len(raw_messages(span)) == len(flat_messages(span)) <= 3
        restored = freshspan.restore(spans)
        assert_same(restored, originals.delivered)
        assert [raw_messages(span) for span in restored] == sent
        assert len(flat_messages(restored[-1])) == 2 * TURNS
