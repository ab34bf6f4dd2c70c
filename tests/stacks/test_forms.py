"""The ways of writing a history of which there is no capture, or only one."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import freshspan
from support.chat import assistant, calls, dialogue, result, system, tool, user
from support.forms import FORMS, LLM, sdk_keeps_structured_values, texts
from support.rig import Rig, Sink, assert_same, wire_bytes


@pytest.fixture(params=FORMS, scope="module")
def form(request):
    if FORMS[request.param].is_structured and not sdk_keeps_structured_values():
        pytest.skip("this SDK drops structured attribute values")
    return FORMS[request.param]


def tool_turns(turns):
    """The history of each call, and how many messages its turn has so far."""
    history = [system()]
    for turn in range(turns):
        history = [*history, user(f"q{turn}: it's \"odd\", (isn't it?] \\ é\n")]
        yield history, 1
        history = [*history, calls(f"call{turn}"), result(f"call{turn}")]
        yield history, 3
        history = [*history, assistant(f"a{turn}")]


def test_a_stale_span_keeps_the_instructions_the_turn_and_the_unsent_reply(form):
    rig = Rig(resend=False)
    for number, (history, in_turn) in enumerate(tool_turns(5)):
        span = rig.emit(*form.write(history))
        unsent = number > 0 and in_turn == 1
        expected = [history[0], *history[-in_turn - unsent :]]
        assert form.read(span) == texts(expected)
        assert span.attributes["freshspan.omitted"] == len(history) - len(expected)
    assert rig.freshness == "F" + "s" * 9
    rig.assert_restores()


def test_delta_keeps_only_what_is_new(form):
    rig = Rig(window="delta", resend=False)
    for history, _ in tool_turns(4):
        span = rig.emit(*form.write(history))
    assert form.read(span) == texts(history[-2:])
    rig.assert_restores()


def test_lossy_keeps_the_instructions_and_the_latest_question(form):
    rig = Rig(window="lossy")
    for turns in (1, 2, 3):
        span = rig.emit(*form.write(dialogue(turns)))
    assert form.read(span) == ["Be brief.", "q3"]


def test_a_span_does_not_grow_with_the_conversation(form):
    rig = Rig()
    sizes = [wire_bytes([rig.emit(*form.write(dialogue(turns, padding=200)))]) for turns in range(1, 31)]
    assert sizes[-1] < sizes[4] + 400
    rig.assert_restores()


def test_what_a_failed_request_carried_is_sent_again(form):
    rig = Rig(Sink(lambda number, spans: "fail" if number in (1, 3, 4) else "ok"))
    for history, _ in tool_turns(4):
        rig.emit(*form.write(history))
    assert len(rig.spans) == 5
    rig.assert_restores()


def test_a_lost_span_is_reported(form):
    rig = Rig()
    for turns in range(1, 6):
        rig.emit(*form.write(dialogue(turns)))
    with pytest.raises(freshspan.MissingSpansError):
        freshspan.restore([rig.spans[0], *rig.spans[2:]])


def test_a_history_too_large_for_one_request_is_sent_ahead(form):
    rig = Rig(max_request_bytes=8000)
    for turns in (20, 21):
        rig.emit(*form.write(dialogue(turns, padding=500)))
    assert "freshspan.history" in {span.name for span in rig.spans}
    assert max(map(wire_bytes, rig.sink.requests)) <= 8000
    rig.assert_restores()


@settings(max_examples=15)
@given(
    st.lists(st.text("ab'\"\\,[](){} \né😀", min_size=1, max_size=8), min_size=3, max_size=8), st.randoms()
)
def test_any_text_and_any_edit_restore_exactly(form, said, random):
    rig, history = Rig(window="delta"), [system()]
    for number, text in enumerate(said):
        history = [*history, (assistant if number % 2 else user)(text)]
        if random.random() < 0.3:
            history[random.randrange(len(history))] = user(f"{text} edited")
        assert form.read(rig.emit(*form.write(history)))[-1] == history[-1]["content"]
    assert_same(freshspan.restore(rig.spans[::-1]), rig.stock.delivered)


@pytest.mark.parametrize("wrapper", ["config", "kwargs"])
def test_nested_tools_and_instructions_are_left_out_once_sent(wrapper):
    rig, settings = Rig(window="delta"), {"tools": [tool("find")], "system_instruction": "Be exact. " * 20}
    for turns in (1, 2):
        request = {"contents": dialogue(turns), wrapper: settings}
        span = rig.emit(LLM | {"input.value": json.dumps(request)})
    assert json.loads(span.attributes["input.value"])[wrapper] == {}
    rig.assert_restores()


@pytest.mark.parametrize(
    "text",
    [
        "messages=[Said('a'), Said('b')",
        "messages=[Said('a'), <it's odd>, Said(b)]",
        "messages=(Said('a'), , Said('b'))",
        "messages=[Said('a'), Said('b'), ]",
        "Tell me about messages=[1, 2, 3]",
    ],
)
def test_text_that_only_resembles_a_repr_is_exported_as_it_came(text):
    rig, attributes = Rig(window="delta"), LLM | {"input.value": json.dumps({"prompt": text})}
    for _ in range(2):
        assert dict(rig.emit(attributes).attributes) == attributes


def test_an_output_is_bounded_only_where_it_repeats_the_input():
    echoing, replying = Rig(), Rig()
    reply = json.dumps({"messages": [assistant("Working."), assistant("Done.")]})
    for turns in (1, 2, 3):
        request = json.dumps({"messages": dialogue(turns, padding=200)})
        echoed = echoing.emit(LLM | {"input.value": request, "output.value": request})
        replied = replying.emit(LLM | {"input.value": request, "output.value": reply})
    assert json.loads(echoed.attributes["output.value"])["messages"] == dialogue(3, padding=200)[-2:]
    assert replied.attributes["input.value"] == echoed.attributes["input.value"]
    assert replied.attributes["output.value"] == reply
    echoing.assert_restores()
