"""What a backend makes of a text with holes must not outlast restoring, or stand in its way."""

import json

import pytest

from support.backends import RealJaeger, RealPhoenix

pytestmark = [pytest.mark.servers, pytest.mark.parametrize("window", ["turn", "delta"])]

LONG = "A long text that is sent again and again. " * 40


def fetched_and_sent(backend, window, spans):
    rig = backend.rig(window=window)
    with rig.agent(session="s"):
        for attributes in spans:
            rig.emit(attributes)
    assert any("[freshspan:" in str(span.attributes) for span in rig.spans)
    backend.send(rig.spans)
    fetched = {span.context.span_id: dict(span.attributes) for span in backend.source.fetch()}
    return [(fetched[span.context.span_id], dict(span.attributes)) for span in rig.stock.delivered]


def test_what_phoenix_derived_from_a_hole_is_removed(window):
    instructions = json.dumps([{"type": "text", "content": LONG}])
    agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.system_instructions": instructions}
    tool = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.description": LONG,
        "gen_ai.tool.call.arguments": json.dumps({"command": LONG}),
        "gen_ai.tool.call.result": LONG,
    }
    sends_both = tool | {"tool.description": LONG, "output.value": "short"}
    for fetched, sent in fetched_and_sent(RealPhoenix(), window, [agent, tool, agent, tool, sends_both]):
        assert fetched.items() >= sent.items()
        assert "[freshspan:" not in str(fetched)


def test_a_text_that_jaeger_is_not_known_to_keep_as_text(window):
    chain = {"openinference.span.kind": "CHAIN", "gen_ai.usage.details": json.dumps({"a": LONG, "b": 1})}
    for fetched, sent in fetched_and_sent(RealJaeger(), window, [chain, chain | {"input.value": LONG}]):
        assert fetched == sent


def test_texts_under_indices_that_phoenix_packs(window):
    """The OpenAI Agents instrumentor numbers tool calls across messages, so its indices have gaps."""
    call = "llm.output_messages.0.message.tool_calls.{}.tool_call.function."
    llm = {
        "openinference.span.kind": "LLM",
        "llm.output_messages.0.message.role": "assistant",
        call.format(2) + "name": "short",
        call.format(4) + "arguments": LONG,
    }
    chain = {"openinference.span.kind": "CHAIN", "steps.3.text": LONG, "state": LONG}
    for fetched, sent in fetched_and_sent(RealPhoenix(), window, [llm, chain, llm, chain]):
        assert sorted(fetched.values()) == sorted(sent.values())
