"""`since` and `until` on the real servers."""

import json
import time

import pytest
from opentelemetry.trace import set_span_in_context

from support.backends import RealJaeger, RealPhoenix, command, hex_id
from support.chat import dialogue, llm_attributes, raw_messages

pytestmark = pytest.mark.servers

HOUR = 3600 * 10**9


@pytest.mark.parametrize("kind", [RealPhoenix, RealJaeger])
def test_calls_in_a_time_range_get_their_history_and_session_from_before_it(kind):
    backend, now = kind(), time.time_ns()
    rig = backend.rig()
    agent = {"openinference.span.kind": "AGENT", "session.id": backend.name}
    for first in (1, 4):
        root = rig.tracer.start_span("agent", attributes=agent, start_time=now - (10 - first) * HOUR - 10**9)
        for turn in range(first, first + 3):
            start = {"attributes": llm_attributes(dialogue(turn)), "start_time": now - (10 - turn) * HOUR}
            rig.tracer.start_span("call", set_span_in_context(root), **start).end()
        root.end()
    backend.send(rig.spans)
    wanted = rig.stock.delivered[5]
    assert raw_messages(wanted) == dialogue(5)

    for selector in ({}, {"session": backend.name}):
        (fetched,) = backend.source.fetch(since="5.5h", until="4.5h", **selector)
        assert (hex_id(fetched), raw_messages(fetched)) == (hex_id(wanted), dialogue(5))
    lines = command(
        "restore", *backend.arguments, "--since", "5.5h", "--format", "messages", "-o", "-"
    ).stdout
    assert [json.loads(line)["messages"][:-1] for line in lines.splitlines()] == [dialogue(5), dialogue(6)]
