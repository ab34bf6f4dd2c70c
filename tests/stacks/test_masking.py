"""With OpenInference's masking on, nothing hidden appears anywhere, and nothing breaks."""

import pytest
from openinference.instrumentation import TraceConfig, using_session
from openinference.instrumentation.anthropic import AnthropicInstrumentor
from openinference.instrumentation.openai import OpenAIInstrumentor
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

import freshspan
from support.chat import assistant, flat_messages, system, tool, user
from support.live import instrumented, model_calls
from support.providers import Provider
from support.rig import Rig

TEXT, IMAGE, REPLY = "private words", "U0VDUkVUSU1BR0U", "private reply"


def ask_openai(provider, history):
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{IMAGE}"}}
    history.append(user([{"type": "text", "text": f"{TEXT} {len(history)}"}, image]))
    provider.openai().chat.completions.create(model="m", messages=[system(), *history], tools=[tool("find")])


def ask_anthropic(provider, history):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": IMAGE}}
    history.append(user([{"type": "text", "text": f"{TEXT} {len(history)}"}, image]))
    provider.anthropic().messages.create(model="m", max_tokens=9, messages=history)


def converse(rig, instrumentor, ask, **hidden):
    provider, history = Provider(lambda request, number: REPLY), []
    with instrumented(instrumentor, rig.provider, config=TraceConfig(**hidden)), using_session("s"):
        for turn in range(5):
            ask(provider, history)
            history.append(assistant(f"noted {turn}"))


def holders(spans, secret):
    """Each span and attribute that holds the secret, the items of a flat list counting as one."""
    return {
        (span.context.span_id, ".".join(part for part in key.split(".") if not part.isdigit()))
        for span in spans
        for key, value in span.attributes.items()
        if secret in str(value)
    }


@pytest.mark.parametrize("window", ["turn", "delta"])
@pytest.mark.parametrize("stack", [(OpenAIInstrumentor, ask_openai), (AnthropicInstrumentor, ask_anthropic)])
@pytest.mark.parametrize(
    ("setting", "secret"),
    [
        ("hide_inputs", TEXT),
        ("hide_input_messages", TEXT),
        ("hide_input_text", TEXT),
        ("hide_input_images", IMAGE),
        ("hide_outputs", REPLY),
    ],
)
def test_what_is_hidden_in_one_attribute_is_not_filled_in_from_another(stack, window, setting, secret):
    plain, masked = Rig(window=window), Rig(window=window)
    converse(plain, *stack)
    converse(masked, *stack, **{setting: True})
    allowed = holders(masked.stock.delivered, secret)
    assert len(allowed) < len(holders(plain.stock.delivered, secret))
    assert holders(masked.spans, secret) <= allowed
    assert holders(freshspan.restore(masked.spans), secret) == allowed
    masked.assert_restores()


def test_hidden_inputs_are_in_no_byte_that_is_sent():
    rig = Rig()
    converse(rig, OpenAIInstrumentor, ask_openai, hide_inputs=True)
    sent = encode_spans(rig.spans).SerializeToString()
    assert REPLY.encode() in sent
    assert TEXT.encode() not in sent and IMAGE.encode() not in sent


def test_messages_that_masking_makes_alike_are_still_bounded_and_counted():
    rig = Rig()
    converse(rig, OpenAIInstrumentor, ask_openai, hide_input_text=True, hide_input_images=True)
    assert rig.freshness == "Fssss"
    last = model_calls(rig.spans)[-1]
    assert [fields["message.role"] for fields in flat_messages(last)] == ["system", "assistant", "user"]
    assert last.attributes["freshspan.omitted"] == 7
