"""Odd traffic restores exactly, and its bytes grow linearly."""

from contextlib import nullcontext
from itertools import islice

import pytest
from opentelemetry import trace

import freshspan
from support import traffic
from support.chat import assistant, raw_messages, system, tool, user
from support.rig import Rig, Sink, assert_same, wire_bytes
from support.stage import AGENT, Stage


def assert_linear(spans):
    """The last third costs what the middle one does. Without freshspan it would be two thirds more."""
    third = len(spans) // 3
    assert wire_bytes(spans[-third:]) < 1.15 * wire_bytes(spans[-2 * third : -third])


@pytest.mark.parametrize(
    ("owner", "options"), [("session", {"max_turn_bytes": 2000}), ("agent", {"window": "delta"})]
)
@pytest.mark.parametrize("shape", traffic.SHAPES)
def test_shape(shape, owner, options):
    rig = Rig(resend=False, **options)
    with rig.agent() if owner == "agent" else nullcontext():
        for history in islice(shape(), 90 if shape is traffic.branching else 54):
            rig.call(history, session="s" if owner == "session" else None)
        calls = list(rig.spans)
    rig.assert_restores()
    assert_linear(calls)
    assert wire_bytes(calls[-9:]) < wire_bytes(rig.stock.delivered[len(calls) - 9 : len(calls)]) / 3


@pytest.mark.parametrize("shape", [traffic.early_document, traffic.early_image])
def test_something_large_is_sent_once(shape):
    rig = Rig()
    for history in islice(shape(), 5):
        rig.call(history, session="s")
    assert [wire_bytes([span]) > 200_000 for span in rig.spans] == [True, False, False, False, False]


@pytest.mark.parametrize("session", [None, "s"])
def test_eight_sub_agents_of_one_name(session):
    stage = Stage()
    with stage.tracer.start_as_current_span("lead", attributes=AGENT):
        agents = [stage.tracer.start_span("worker", attributes=AGENT) for _ in range(8)]
    conversations = [traffic.growing(f"task{number}") for number in range(8)]
    freshness = [
        stage.call(next(histories), trace.set_span_in_context(agent), session=session)
        for _ in range(12)
        for agent, histories in zip(agents, conversations, strict=True)
    ]
    assert freshness == ["fresh"] * 8 + ["stale"] * 88
    stage.assert_restores()
    assert_linear(stage.sink.delivered)


def test_500_anonymous_users_with_a_shared_few_shot_prefix():
    rig = Rig()
    examples = [message for n in range(3) for message in (user(f"example {n}"), assistant(f"answer {n}"))]
    conversations = [traffic.growing(f"user{number}", examples) for number in range(500)]
    for _ in range(3):
        for histories in conversations:
            rig.call(next(histories))
    assert rig.freshness == "F" * 500 + "s" * 1000
    ledgers = [span.attributes["freshspan.ledger"] for span in rig.spans]
    assert len(set(ledgers)) == 500
    assert ledgers == ledgers[:500] * 3
    assert {len(raw_messages(span)) for span in rig.spans[500:]} == {3}
    rig.assert_restores()


def test_four_workers_in_turn():
    sink, alone = Sink(), Rig()
    workers = [Rig(sink) for _ in range(4)]
    for number, history in enumerate(islice(traffic.growing(), 48)):
        workers[number % 4].call(history, session="s")
        alone.call(history, session="s")
    assert_same(freshspan.restore(sink.delivered), [span for rig in workers for span in rig.stock.delivered])
    assert_linear(sink.delivered)
    assert wire_bytes(sink.delivered) < 4 * wire_bytes(alone.spans)


@pytest.mark.parametrize(("window", "share"), [("turn", 0.6), ("delta", 0.05)])
def test_hundreds_of_tools(window, share):
    rig, tools = Rig(window=window), [tool(f"tool{number}") for number in range(400)]
    for number, history in enumerate(islice(traffic.growing(), 12)):
        rig.call(history, tools=tools[: 388 + number], session="s")
    rig.assert_restores()
    assert_linear(rig.spans)
    assert wire_bytes(rig.spans[-1:]) < share * wire_bytes(rig.stock.delivered[-1:])


def test_a_history_in_one_growing_string_is_not_bounded_but_restores():
    rig = Rig()
    for turn in range(1, 6):
        span = rig.call([system(), user("User: hello\nAssistant: hello\n" * turn)], session="s")
        assert span.attributes["freshspan.omitted"] == 0
    rig.assert_restores()
