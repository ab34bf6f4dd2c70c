"""Each rule of the repeats step, with a value before and after."""

import json

import pytest

import freshspan
from freshspan.engine.repeats import delta_rules, rules, turn_rules
from freshspan.engine.repeats.cutter import Cutter
from freshspan.engine.repeats.policy import TURN_REPEATS
from freshspan.engine.repeats.pool import Pool
from freshspan.engine.repeats.tally import Tally
from support.chat import assistant, calls, flat, flat_messages, llm_attributes, result, user
from support.rig import Rig, edited
from support.texts import prose

OLD, NOTE = "o" * 300, "[freshspan: 300 B omitted]"
M1, M2, TOOL = user("1" * 300), assistant("2" * 300), {"name": "tool", "description": "t" * 300}
CHAIN = {"openinference.span.kind": "CHAIN", "session.id": "s"}

EXAMPLES = {
    "keep": (rules.KEEP, {"a": OLD, "b": [OLD, "new"]}, {"a": OLD, "b": [OLD, "new"]}),
    "remove": (rules.REMOVE, {"a": OLD, "b": M1, "d": [OLD, "new"]}, {"a": NOTE, "b": {}, "d": ["new"]}),
    "copy": (rules.REMOVE_COPY, [TOOL], []),
    "state": (turn_rules.STATE, M1, user(NOTE)),
    "inside state": (turn_rules.STATE_INSIDE, {"a": M1, "c": [M1, M2]}, {"a": {}, "c": [assistant(NOTE)]}),
    "echo": (turn_rules.ECHOED_HISTORY, [M1, M2, user(OLD)], [user(OLD)]),
    "reply": (
        turn_rules.REPLY,
        {"output": OLD, "instructions": OLD, "tools": [TOOL]},
        {"output": OLD, "instructions": NOTE, "tools": []},
    ),
    "summary": (
        turn_rules.SUMMARY.whole,
        {"question": OLD, "state": {"a": OLD, "messages": [M1, M2]}},
        {"question": OLD, "state": {"a": NOTE, "messages": [M2]}},
    ),
    "arguments": (
        turn_rules.SUMMARY.whole,
        {"args": [{"messages": [M1, M2]}, OLD]},
        {"args": [{"messages": [M2]}, OLD]},
    ),
    "items": (delta_rules.REMOVE_TEXTS_ONLY, [M1, M2], [user(NOTE), assistant(NOTE)]),
    "any value": (
        delta_rules.ANY_VALUE,
        {"note": OLD, "tools": [TOOL], "text": "new"},
        {"note": NOTE, "tools": [], "text": "new"},
    ),
    "root": (
        delta_rules.ROOT_INPUT_OR_OUTPUT,
        {"messages": [M1, M2, user(OLD)], "tools": [TOOL]},
        {"messages": [user(OLD)], "tools": []},
    ),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_rule_does_what_its_example_shows(name):
    rule, before, after = EXAMPLES[name]
    cutter = Cutter(Tally(Pool(b"", None, 0, 0, 0, seed=1), 0, {}, trace_id=1, loans=None), TURN_REPEATS)
    for earlier in ([OLD, M1, M2], [TOOL]):
        cutter.attribute(json.dumps(earlier).encode(), rules.REMOVE_COPY, has_list=False)
    stored, _ = cutter.attribute(json.dumps(before).encode(), rule, has_list=False)
    assert json.loads(stored) == after


@pytest.mark.parametrize("write", [str, lambda text: json.dumps({"messages": [user(text)]})])
def test_under_delta_a_root_keeps_what_its_own_trace_said(write):
    rig, question, answer = Rig(window="delta"), prose("question"), prose("answer")
    for _ in range(2):
        with rig.span("root", CHAIN | {"input.value": write(question), "output.value": write(answer)}):
            rig.emit(llm_attributes([user(question)]) | flat([assistant(answer)], "llm.output_messages"))
    first, second = (span.attributes for span in rig.spans if span.name == "root")
    assert (first["input.value"], first["output.value"]) == (write(question), write(answer))
    assert question[-40:] not in second["input.value"]
    rig.assert_restores()


def test_under_delta_a_root_whose_input_is_a_growing_transcript_keeps_only_its_end():
    rig, transcript = Rig(window="delta", resend=False), ""
    for turn in range(20):
        transcript += prose(turn) + "\n\n"
        last = rig.emit(CHAIN | {"input.value": transcript})
    assert prose(19) in last.attributes["input.value"]
    assert len(last.attributes["input.value"]) < 2 * len(prose(19))
    rig.assert_restores()


@pytest.mark.parametrize(("window", "stays"), [("turn", True), ("delta", False)])
def test_a_tool_spans_repeated_output_stays_only_under_turn(window, stays):
    rig, attributes = Rig(window=window), CHAIN | {"openinference.span.kind": "TOOL", "output.value": OLD}
    with rig.span("root"):
        outputs = [rig.emit(attributes).attributes["output.value"] for _ in range(2)]
    assert outputs == [OLD, OLD if stays else NOTE]


def test_under_delta_a_retriever_keeps_an_entry_for_each_document():
    rig, documents = Rig(window="delta"), [{"id": f"d{at}", "content": prose(at)} for at in range(5)]
    for _ in range(2):
        names = {"gen_ai.operation.name": "retrieval", "session.id": "s"}
        last = rig.emit(names | {"gen_ai.retrieval.documents": json.dumps(documents)})
    stored = json.loads(last.attributes["gen_ai.retrieval.documents"])
    assert [(each["id"], each["content"][:11]) for each in stored] == [
        (f"d{at}", "[freshspan:") for at in range(5)
    ]
    rig.assert_restores()


@pytest.mark.parametrize("window", ["turn", "delta"])
def test_members_that_are_written_in_another_order_keep_their_text(window):
    rig, question, context = Rig(window=window), prose("question"), prose("context")
    with rig.span("root"):
        for state in ({"question": question, "context": context}, {"question": "Why?", "context": context}):
            rig.emit(CHAIN | {"input.value": json.dumps(state)})

    def sort_members(attributes):
        attributes["input.value"] = json.dumps(json.loads(attributes["input.value"]), sort_keys=True)

    *_, last = freshspan.restore([edited(span, sort_members) for span in rig.spans[:2]])
    assert json.loads(last.attributes["input.value"]) == {"question": "Why?", "context": context}


def test_the_window_is_measured_on_a_form_that_holds_far_more_than_the_request():
    rig, raw, shown = Rig(resend=False), [user("Open the page")], [user("Open the page")]
    for step in range(10):
        raw += [calls(f"c{step}"), result(f"c{step}")]
        shown += [calls(f"c{step}"), result(f"c{step}", prose(step, 20_000))]
        last = rig.emit(llm_attributes(raw, session="s") | flat(shown))
    assert len(flat_messages(last)) == 3
    rig.assert_restores()
