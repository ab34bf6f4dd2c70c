"""The proxy brings the holders of shared instructions and tools, and asks for as few as it can."""

import pytest

from freshspan.proxy.reading.cache import MAX_AGE_SECONDS
from freshspan.restoring import holders_of
from freshspan.sdk.spans import view
from support.fleet import RULES, SHARING, play_sessions
from support.jaeger_stand_in import JaegerStandIn, reading, spans_in
from support.rig import Rig


@pytest.fixture(scope="module")
def spans():
    return play_sessions(Rig(**SHARING), 6)


def without_holders(spans, count):
    gone = [span_id for _, span_id in holders_of(view(spans[-2]))[:count]]
    return [span for span in spans if span.context.span_id not in gone]


def is_whole(reply):
    [shown] = spans_in(reply)
    return "freshspan.missing" not in shown and shown["llm.input_messages.0.message.content"] == RULES


def test_a_first_call_costs_one_holder_and_no_search(spans):
    with reading(jaeger := JaegerStandIn(spans)) as read:
        assert is_whole(read(spans[-2]))
    assert (len(jaeger.traces_asked_for), jaeger.searches) == (2, [])


def test_a_holder_is_cached_for_its_caller_alone(spans):
    with reading(jaeger := JaegerStandIn(spans)) as read:
        assert is_whole(read(spans[-1], {"X-Tenant": "ann"}))
        assert is_whole(read(spans[-3], {"X-Tenant": "ann"}))
        assert len(jaeger.traces_asked_for) == 3
        assert is_whole(read(spans[-3], {"X-Tenant": "bob"}))
        assert len(jaeger.traces_asked_for) == 5


@pytest.mark.parametrize("call", [-2, -1])
def test_any_one_holder_is_enough(spans, call):
    with reading(JaegerStandIn(without_holders(spans, 2))) as read:
        assert is_whole(read(spans[call]))


def test_without_its_holders_a_span_says_where_they_were(spans):
    with reading(JaegerStandIn(without_holders(spans, 3))) as read:
        [shown] = spans_in(read(spans[-1]))
    assert shown["freshspan.missing"] > 0
    assert f"{spans[0].context.span_id:016x}" in shown["warnings"][0]


def test_a_holder_does_not_outlast_the_cache_inside_another_conversation(spans):
    jaeger, now = JaegerStandIn(spans), 0
    with reading(jaeger, clock=lambda: now) as read:
        assert is_whole(read(spans[-4]))
        jaeger.spans = without_holders(spans, 3)
        now = MAX_AGE_SECONDS - 1
        assert is_whole(read(spans[-2]))
        now = MAX_AGE_SECONDS
        assert not is_whole(read(spans[-2]))
