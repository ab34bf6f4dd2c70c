"""The engine mends after a crash, and when its driver reports spans as lost or deleted."""

import pytest

import freshspan
from support.chat import assistant, flat, llm_attributes, raw_messages, system, user
from support.rig import Sink, assert_same, wire_bytes
from support.stage import Stage
from support.texts import prose

WINDOWS = pytest.mark.parametrize("window", ["turn", "delta"])


class Talk:
    """One conversation. Each reply is first stored as a call's output, so later calls rely on that."""

    def __init__(self, stage, session="s"):
        self.stage, self.session, self.history = stage, session, [system(prose("rules"))]

    def enqueue(self):
        self.history.append(user(prose(f"{self.session} question {len(self.history)}")))
        reply = assistant(prose(f"{self.session} answer {len(self.history)}"))
        attributes = llm_attributes(self.history, session=self.session) | flat([reply], "llm.output_messages")
        self.stage.tracer.start_span("call", attributes=attributes).end()
        self.history.append(reply)

    def go_on(self, calls=1, seconds_apart=0):
        for _ in range(calls):
            self.stage.now += seconds_apart
            self.enqueue()
            self.stage.flush()
        return self.stage.sink.requests[-1][-1]


def answering(**numbers):
    """A backend that does each named thing to the requests with these numbers."""
    return Sink(lambda number, _: next((what for what, which in numbers.items() if number in which), "ok"))


def incomplete(stage, spans=None):
    restored = freshspan.restore(spans or stage.sink.stored, partial=True)
    whole = [span for span in restored if "freshspan.missing" not in span.attributes]
    assert_same(whole, stage.originals)
    return len(restored) - len(whole)


@WINDOWS
def test_after_a_crash_every_conversations_next_call_mends_what_was_lost(window):
    stage = Stage(answering(lose=range(3, 7), fail=[7]), window=window)
    talks = [Talk(stage, "first"), Talk(stage, "second")]
    for _ in range(5):
        for talk in talks:
            talk.go_on(seconds_apart=5)
    assert (len(stage.sink.stored), incomplete(stage)) == (5, 0)


def test_only_what_was_delivered_shortly_before_the_failure_goes_again():
    stage = Stage(answering(fail=[13]), window="delta")
    talk = Talk(stage)
    talk.go_on(13, seconds_apart=30)
    # The failed call's two messages, this call's, and those of the last one to two minutes.
    assert 4 + 2 * 2 <= len(raw_messages(talk.go_on())) <= 4 + 2 * 4
    assert len(raw_messages(talk.go_on())) == 2


def test_a_conversation_that_was_idle_before_the_failure_sends_nothing_again():
    stage = Stage(answering(fail=[4]), window="delta")
    idle = Talk(stage, "idle")
    idle.go_on(3)
    Talk(stage, "busy").go_on(seconds_apart=600)
    assert len(raw_messages(idle.go_on())) == 2


def test_without_resend_a_failure_brings_nothing_again():
    stage = Stage(answering(fail=[4]), window="delta", resend=False)
    assert len(raw_messages(Talk(stage).go_on(5))) == 4


@WINDOWS
def test_a_backend_that_keeps_failing_gets_linear_bytes_and_less_than_from_stock(window):
    def sent(calls):
        stage = Stage(answering(fail=range(2, 1000, 2)), window=window)
        Talk(stage).go_on(calls)
        total = sum(map(wire_bytes, stage.sink.requests))
        assert total < wire_bytes(stage.originals)
        return total

    assert sent(160) < 2.4 * sent(80)


@WINDOWS
@pytest.mark.parametrize("lost", [1, 3])
def test_after_undeliver_the_next_call_mends_the_calls_before_it(window, lost):
    stage = Stage(answering(lose=[lost]), window=window, resend=False)
    talk = Talk(stage)
    pool = talk.go_on(5).attributes["freshspan.pool"]
    assert incomplete(stage) == 5 - lost
    stage.pipeline.engine.undeliver(pool)
    assert talk.go_on().attributes["freshspan.freshness"] == "stale"
    assert incomplete(stage) == 0
    assert len(raw_messages(talk.go_on())) <= 3


def test_a_request_under_way_at_undeliver_settles_nothing():
    """It has a hole for the reply of the lost call, so its messages must go again too."""

    def outcome(number, spans):
        if number == 2:
            stage.pipeline.engine.undeliver(spans[0].attributes["freshspan.pool"])
        return "lose" if number == 1 else "ok"

    stage = Stage(Sink(outcome), window="delta", resend=False)
    Talk(stage).go_on(3)
    assert incomplete(stage) == 0


def test_after_a_deletion_the_next_call_relies_on_nothing_older():
    stage = Stage(window="delta")
    deleted, other = Talk(stage, "deleted"), Talk(stage, "other")
    pool = deleted.go_on(3).attributes["freshspan.pool"]
    other.go_on(3)
    stage.pipeline.engine.forget_pool(pool)
    assert stage.pipeline.engine.delivered_requests(pool) is None
    assert incomplete(stage, [deleted.go_on()]) == 0
    assert other.go_on().attributes["freshspan.freshness"] == "stale"


def test_doubt_makes_all_conversations_fresh_but_the_confirmed_ones():
    stage = Stage(window="delta")
    doubted, confirmed = Talk(stage, "doubted"), Talk(stage, "confirmed")
    doubted.go_on(3)
    pool = confirmed.go_on(3).attributes["freshspan.pool"]
    stage.pipeline.engine.doubt_all()
    stage.pipeline.engine.confirm_pool(pool)
    assert incomplete(stage, [doubted.go_on()]) == 0
    assert confirmed.go_on().attributes["freshspan.freshness"] == "stale"
