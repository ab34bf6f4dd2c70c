"""A backend answers 200 and loses a request. Later requests mend that."""

import json

import pytest

import freshspan
from support.chat import assistant, dialogue, flat, flat_messages, llm_attributes, system, user
from support.rig import Rig, Sink, assert_same, wire_bytes
from support.texts import prose


def losing(*numbers):
    return Sink(lambda number, spans: "lose" if number in numbers else "ok")


def converse(rig, turns):
    history = [system(prose("rules"))]
    for turn in range(turns):
        history.append(user(prose(f"question {turn}")))
        reply = assistant(prose(f"answer {turn}"))
        rig.emit(llm_attributes(history, session="s") | flat([reply], "llm.output_messages"))
        history.append(reply)


def incomplete(rig):
    restored = freshspan.restore(rig.spans, partial=True)
    assert_same(
        [span for span in restored if "freshspan.missing" not in span.attributes], rig.stock.delivered
    )
    return sum("freshspan.missing" in span.attributes for span in restored)


@pytest.mark.parametrize("window", ["turn", "delta"])
@pytest.mark.parametrize("lost", [[1], [3], [8], [12], [24], [25], [7, 8], range(17, 26)], ids=str)
def test_a_catch_up_mends_the_prompts_before_and_after_it(window, lost):
    rig = Rig(losing(*lost), window=window)
    converse(rig, 41)
    assert (len(rig.spans), incomplete(rig)) == (41 - len(lost), 0)


@pytest.mark.parametrize("by_variable", [False, True])
def test_resend_can_be_turned_off(by_variable, monkeypatch):
    monkeypatch.setenv("FRESHSPAN_RESEND", "false" if by_variable else "true")
    rig = Rig(losing(3), **({} if by_variable else {"resend": False}))
    converse(rig, 30)
    assert incomplete(rig) == 27


def test_most_calls_show_the_plain_window_and_the_extra_messages_adjoin_it():
    rig = Rig()
    shown = {turn: flat_messages(rig.call(dialogue(turn), session="s")) for turn in range(1, 61)}
    assert [turn for turn, messages in shown.items() if len(messages) > 3] == [8, 24, 40, 56]
    assert [each["message.content"] for each in shown[40][1:]] == [
        each["content"] for each in dialogue(40)[30:]
    ]


def test_requests_are_counted_and_not_calls():
    rig = Rig(batched=True)
    for turn in range(1, 41):
        rig.call(dialogue(turn), session="s")
    assert max(len(flat_messages(span)) for span in rig.spans) == 3


def test_a_catch_up_that_fails_is_made_by_the_next_call():
    rig = Rig(Sink(lambda number, spans: {2: "lose", 8: "fail"}.get(number, "ok")))
    for turn in range(1, 10):
        rig.call(dialogue(turn), session="s")
    assert incomplete(rig) == 0


def test_a_catch_up_too_large_for_a_request_goes_ahead():
    rig = Rig(losing(2), max_request_bytes=9000)
    converse(rig, 9)
    assert incomplete(rig) == 0 and max(map(wire_bytes, rig.sink.requests)) <= 9000


@pytest.mark.parametrize("lost", [[1], [12], range(20, 29)], ids=str)
def test_pieces_are_mended_too(lost):
    rig = Rig(losing(*lost))
    for count in range(1, 46):
        state = json.dumps({"steps": [prose(step) for step in range(count)]})
        rig.emit({"openinference.span.kind": "CHAIN", "session.id": "s", "input.value": state})
    assert incomplete(rig) == 0
    assert wire_bytes(rig.spans) < wire_bytes(rig.stock.delivered) / 6


@pytest.mark.parametrize("lost", [10, 19])
def test_no_span_relies_on_a_state_that_will_not_come_again(lost):
    rig = Rig(losing(lost))
    for step in range(60):
        state = json.dumps(
            {"step": step, "state": {"files": {name: prose(name) for name in range(step // 9 + 1)}}}
        )
        rig.emit({"openinference.span.kind": "CHAIN", "session.id": "s", "input.value": state})
    assert incomplete(rig) == 0
