"""Microsoft's Agent Framework, whose keys and values are enum members, against a mock model."""

from importlib.util import find_spec
from pathlib import Path

import pytest

import freshspan
from support.processes import run_python
from support.providers import Provider, tool_then_answer
from support.receivers import http_receiver
from support.rig import assert_same, wire_bytes

APP = Path(__file__).with_name("agent_framework_app.py")


@pytest.mark.skipif(not find_spec("agent_framework_openai"), reason="needs agent-framework-openai")
@pytest.mark.parametrize(("way", "window"), [("processor", "turn"), ("instrument", "delta")])
def test_every_span_arrives_bounded_and_restores(way, window):
    model = Provider(tool_then_answer)
    with model.serve() as url, http_receiver() as receiver, http_receiver() as witness:
        settings = {"OPENAI_BASE_URL": f"{url}/v1", "FRESHSPAN_WINDOW": window}
        run_python(APP, way, witness.endpoint, receiver=receiver, **settings)
    assert [span.context for span in receiver.spans] == [span.context for span in witness.spans]
    assert_same(freshspan.restore(receiver.spans), witness.spans)
    calls = [span for span in receiver.spans if span.attributes.get("gen_ai.operation.name") == "chat"]
    assert len(calls) == len(model.requests) == 12
    assert [span.attributes["freshspan.freshness"] for span in calls] == ["fresh"] + ["stale"] * 11
    assert wire_bytes(receiver.spans) < 0.7 * wire_bytes(witness.spans)
