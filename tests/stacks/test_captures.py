"""Spans as real frameworks wrote them."""

import json
from collections import Counter

import pytest

import freshspan
from freshspan.prompts import is_model_call
from support.chat import flat_messages
from support.replay import CAPTURES, replay
from support.rig import Rig, assert_same, edited, wire_bytes
from support.stored import bounded as bound

#: The least reduction of OTLP bytes, with the `turn` window and with `delta`.
REDUCTIONS = {
    "anthropic": (2.2, 3.4),
    "google-genai": (1.75, 3.1),
    "langchain": (1.8, 2.3),
    "litellm": (1.75, 3.3),
    "openai-agents": (1.65, 2.3),
    "openai-chat": (1.75, 3.2),
    "openai-chat-default-limits": (5.8, 13),
    "openai-chat-default-limits-sdk139": (4.2, 6.4),
    "openai-responses": (1.6, 2.4),
    # Its input is a difference already.
    "openai-responses-previous-id": (0.95, 0.95),
    "openllmetry": (1.55, 2.9),
    "otel-genai-openai": (1.6, 3.0),
    "otel-openai-v2": (1.75, 2.9),
    "pydantic-ai": (1.45, 1.9),
    "agents/agno": (4.1, 5.0),
    "agents/agent-framework": (2.8, 3.7),
    "agents/autogen": (3.2, 3.7),
    "agents/genkit": (4.5, 7.7),
    "agents/google-adk": (3.0, 3.7),
    "agents/google-adk-openinference": (3.3, 4.0),
    "agents/haystack": (4.5, 5.5),
    "agents/llama-index": (4.1, 4.8),
    "agents/monocle": (3.1, 3.5),
    "agents/monocle-langchain": (2.8, 3.1),
    "agents/openllmetry-langgraph": (3.8, 4.0),
    "agents/strands": (3.4, 3.8),
    "agents/strands-latest": (3.2, 3.4),
    # To the `turn` window these are one long turn, which is cut only past `max_turn_bytes`.
    "agents/crewai": (0.95, 2.3),
    "agents/dspy": (1.2, 2.3),
    "agents/smolagents": (1.1, 4.9),
}


def json_values(span):
    values = {}
    for key, text in span.attributes.items():
        try:
            values[key] = json.loads(text)
        except (TypeError, ValueError):
            continue
    return values


def test_every_capture_has_a_target():
    found = [path.relative_to(CAPTURES).as_posix() for path in CAPTURES.rglob("*.otlp.jsonl.gz")]
    assert {name.removesuffix(".otlp.jsonl.gz") for name in found} == set(REDUCTIONS)


@pytest.mark.parametrize("window", ["turn", "delta"])
@pytest.mark.parametrize("stack", REDUCTIONS)
def test_a_capture_shrinks_reads_well_and_restores(stack, window, caplog):
    rig = Rig(window=window, resend=False)
    replay(rig.tracer, stack)
    rig.assert_restores()
    assert wire_bytes(rig.stock.delivered) / wire_bytes(rig.spans) >= REDUCTIONS[stack][window == "delta"]
    assert not caplog.records
    if stack.startswith("agents/") and window == "delta":
        # One attribute that stays whole would make the session quadratic.
        assert "order 5" in text_of_the_last(rig.stock.delivered)
        assert "order 5" not in text_of_the_last(rig.spans)
    for original, bounded in zip(rig.stock.delivered, rig.spans, strict=True):
        if window == "turn" and original.attributes.get("openinference.span.kind") == "TOOL":
            for key in ("input.value", "output.value"):
                assert bounded.attributes.get(key) == original.attributes.get(key)
        assert_keeps_its_types(original, bounded)
        if window == "turn":
            assert_reads_well(original, bounded)


def test_genkit_without_a_session_costs_the_same_on_every_turn():
    rig = Rig(resend=False)
    replay(rig.tracer, "agents/genkit")
    sessionless = [edited(span, lambda each: each.pop("session.id", None)) for span in rig.stock.delivered]
    spans = bound(sessionless)
    assert_same(freshspan.restore(spans), sessionless)
    around_calls = [span for span in spans if span.name == "generate"]
    assert wire_bytes(around_calls[-1:]) < 1.1 * wire_bytes(around_calls[3:4])


def assert_keeps_its_types(original, bounded):
    after = json_values(bounded)
    for key, value in json_values(original).items():
        if not key.startswith(("llm.input_messages.", "llm.tools.", "metadata")) and not key.endswith(
            "content"
        ):
            assert type(after[key]) is type(value)
            assert not isinstance(value, dict) or list(after[key]) in ([], list(value))


def assert_reads_well(original, bounded):
    for key, value in original.attributes.items():
        if key == "gen_ai.output.messages" and not is_model_call(original):
            # An agent may list all that its run said. Its answer comes last.
            assert json.loads(bounded.attributes[key])[-1] == json.loads(value)[-1]
        elif key.startswith(("llm.output_messages.", "llm.tools.", "gen_ai.output.messages")):
            assert bounded.attributes[key] == value
    whole = [value for key, value in original.attributes.items() if key.startswith("llm.input_messages.")]
    called = set()
    for fields in flat_messages(bounded) if bounded.attributes.get("freshspan.omitted") else ():
        assert all(value in whole or value.endswith("_omitted") for value in fields.values())
        called.update(value for name, value in fields.items() if name.endswith("tool_call.id"))
        call_id = fields.get("message.tool_call_id")
        assert call_id is None or call_id in called or whole.count(call_id) == 1


def text_of_the_last(spans):
    """The content of the last span of each name that recurs."""
    counts = Counter(span.name for span in spans)
    last = {span.name: span for span in spans if counts[span.name] > 1}.values()
    return str([(dict(span.attributes), [dict(event.attributes) for event in span.events]) for span in last])
