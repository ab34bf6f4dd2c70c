"""An incomplete span counts all that it lacks, and shows each gap where it is."""

import ast
import json
import re

import pytest

import freshspan
from freshspan.restoring import Archive, as_incomplete
from freshspan.sdk.spans import view
from support.chat import (
    assistant,
    calls,
    dialogue,
    flat_messages,
    llm_attributes,
    raw_messages,
    system,
    tool,
    user,
)
from support.downstream import rewritten
from support.forms import CHAT, FORMS, LLM, sdk_keeps_structured_values
from support.rig import Rig, edited
from support.texts import prose

SESSION = {"session.id": "s"}
CHAIN = {"openinference.span.kind": "CHAIN"} | SESSION
TOOLS = [tool(f"tool_{number}") for number in range(3)]
TWO_MISSING = "[freshspan: 2 messages missing]"


def last_without(lost, *attributes, window="delta"):
    """The last of these spans, restored after the span at `lost` was deleted."""
    rig = Rig(window=window, resend=False)
    for each in attributes:
        rig.emit(*each) if isinstance(each, tuple) else rig.emit(each)
    rig.assert_restores()
    kept = [view(span) for at, span in enumerate(rig.spans) if at != lost]
    return Archive(kept).restore(kept[-1])


def state_without_first(*states):
    restored = last_without(0, *(CHAIN | {"input.value": state} for state in states))
    return restored.span.attributes["input.value"], restored.missing


@pytest.mark.parametrize("name", FORMS)
def test_the_message_after_a_gap_tells_of_it_in_each_form(name):
    form = FORMS[name]
    if form.is_structured and not sdk_keeps_structured_values():
        pytest.skip("this SDK drops structured values")
    written = [form.write(dialogue(turn)) for turn in range(1, 5)]
    restored = last_without(1, *((attributes | SESSION, events) for attributes, events in written))
    assert restored.missing == restored.missing_messages == 2
    assert restored.reason == "2 of its messages are on no span given"
    content = str((restored.span.attributes, restored.span.events))
    assert re.search(rf"q1.*{re.escape(TWO_MISSING)}.*a2.*q3", content)
    if name != "opaque items":
        # It still reads as that form, and has gained no message.
        assert len(form.read(restored.span)) == len(dialogue(4)) - 2


@pytest.mark.parametrize(
    ("message", "noted"),
    [
        (assistant("Yes."), assistant(f"{TWO_MISSING}\nYes.")),
        (calls("c"), calls("c") | {"content": TWO_MISSING}),
        (assistant('{"ok": 1}'), assistant(f'{{"freshspan": "{TWO_MISSING}", "ok": 1}}')),
        (
            assistant([{"type": "image"}]),
            assistant([{"type": "text", "text": TWO_MISSING}, {"type": "image"}]),
        ),
        (
            {"role": "model", "parts": [{"text": "Yes."}]},
            {"role": "model", "parts": [{"text": TWO_MISSING}, {"text": "Yes."}]},
        ),
        (
            {"type": "ai", "data": {"content": "Yes."}},
            {"type": "ai", "data": {"content": f"{TWO_MISSING}\nYes."}},
        ),
        (["ai", "Yes."], ["ai", f"{TWO_MISSING}\nYes."]),
        ({"type": "function_call"}, {"freshspan": TWO_MISSING, "type": "function_call"}),
        ("Message(role='ai', content='Yes.')", f"Message(role='ai', content='{TWO_MISSING} Yes.')"),
    ],
)
def test_the_note_fits_the_message(message, noted):
    history = [user("q1"), assistant("a1"), user("q2"), message, user("q3")]
    requests = [LLM | SESSION | {"input.value": json.dumps({"messages": history[:end]})} for end in (1, 3, 5)]
    assert raw_messages(last_without(1, *requests).span) == [user("q1"), noted, user("q3")]


@pytest.mark.parametrize(
    ("message", "noted"),
    [
        (assistant("It's so."), assistant(f"{TWO_MISSING} It's so.")),
        (calls("c"), {"freshspan": TWO_MISSING} | calls("c")),
    ],
)
def test_a_history_that_is_a_repr_stays_one(message, noted):
    opening = [system(), user("q1")]
    history = [*opening, assistant("a1"), user("q2"), message, user("q3")]
    requests = [LLM | SESSION | {"input.value": repr(history[:end])} for end in (2, 4, 6)]
    restored = last_without(1, *requests).span.attributes["input.value"]
    assert ast.literal_eval(restored) == [*opening, noted, user("q3")]


def test_the_count_covers_tools_and_settings():
    settings = {"llm.invocation_parameters": json.dumps({"stop": prose("stop")})}
    restored = last_without(0, *(llm_attributes(dialogue(turn), TOOLS, "s") | settings for turn in (1, 2)))
    attributes = restored.span.attributes
    assert attributes["freshspan.missing"] == 2 + 3 + 2
    assert restored.reason == (
        "2 of its messages, 3 of its tools and 2 parts of its input.value and llm.invocation_parameters "
        "are on no span given"
    )
    assert json.loads(attributes["llm.tools.0.tool.json_schema"]) == {
        "freshspan": "[freshspan: 3 tools missing]"
    }
    assert json.loads(attributes["input.value"])["tools"] == ["[freshspan: items missing]"]
    assert json.loads(attributes["llm.invocation_parameters"]) == {"freshspan": "[freshspan: object missing]"}


@pytest.mark.parametrize(
    ("instructions", "noted"),
    [
        (prose("rules"), "[freshspan: 1 instruction missing]"),
        (
            json.dumps([{"type": "text", "content": prose("rules")}]),
            '[{"type": "text", "content": "[freshspan: 1 instruction missing]"}]',
        ),
    ],
    ids=["plain", "parts"],
)
def test_lost_instructions_leave_a_note_in_their_place(instructions, noted):
    own = CHAT | SESSION | {"gen_ai.system_instructions": instructions}
    requests = [own | {"gen_ai.input.messages": json.dumps(dialogue(turn)[1:])} for turn in (1, 2)]
    restored = last_without(0, *requests)
    assert restored.span.attributes["gen_ai.system_instructions"] == noted
    assert restored.reason == "1 of its messages and 1 of its instructions are on no span given"


def test_an_array_keeps_the_items_that_are_there_and_their_type():
    a, b, c, d = ({"about": prose(name, 100)} for name in "abcd")
    text, missing = state_without_first(*map(json.dumps, ([a, c], [b], [a, c, b, d])))
    assert json.loads(text) == [{"freshspan": "[freshspan: 2 items missing]"}, b, d]
    assert missing == 2


def test_a_text_says_how_much_is_missing():
    text, missing = state_without_first(*(json.dumps({"n": n, "text": prose(1, 2000)}) for n in (1, 2)))
    assert (json.loads(text), missing) == ({"n": 2, "text": "[freshspan: 2 kB missing]"}, 1)


def test_a_text_keeps_the_lines_that_are_there():
    first, second = f"{prose(1)}\n\n", f"{prose(2)}\n\n"
    text, missing = state_without_first(f"{first}end", f"{second}stop", f"{first}{second}done")
    assert (text, missing) == (f"[freshspan: lines missing]\n{second}done", 1)


def test_a_gap_in_json_inside_a_string_leaves_both_valid():
    items = [prose(name, 100) for name in "ab"]
    states = [json.dumps({"result": json.dumps(each)}) for each in (items, [*items, "new"])]
    text, _ = state_without_first(*states)
    assert json.loads(json.loads(text)["result"]) == ["[freshspan: 2 items missing]", "new"]


def test_an_earlier_message_that_lacks_a_part_comes_back_with_the_rest():
    history = [user(prose("first")), assistant("a1"), user(f"{prose('first')}\n\nAnd this?"), assistant("a2")]
    history += [user("q3")]
    restored = last_without(0, *(llm_attributes(history[:end], session="s") for end in (1, 3, 5)))
    content = flat_messages(restored.span)[1]["message.content"]
    assert re.fullmatch(r"\[freshspan: \d+ B missing\]\n.*And this\?", content, re.DOTALL)
    assert (restored.missing, restored.missing_messages) == (2, 1)


def second_call(window="turn"):
    rig = Rig(window=window)
    rig.call(dialogue(2, padding=300), session="s")
    return rig.call(dialogue(3, padding=300), session="s")


def without(*keys):
    return lambda attributes: [attributes.pop(key) for key in list(attributes) if key.startswith(keys)]


@pytest.mark.parametrize(
    "span",
    [
        pytest.param(lambda: second_call("lossy"), id="lossy"),
        pytest.param(lambda: edited(second_call(), without("freshspan.layout")), id="no layout"),
        pytest.param(lambda: edited(second_call(), without("freshspan.")), id="stripped"),
    ],
)
def test_a_span_without_a_layout_shows_its_gap_after_the_instructions(span):
    [restored] = freshspan.restore([span()], partial=True)
    note = re.compile(r"\[freshspan: [34] messages missing\]\n")
    assert note.match(flat_messages(restored)[1]["message.content"])
    assert note.match(raw_messages(restored)[1]["content"])
    assert "omitted]" not in str(restored.attributes) and "metadata" not in restored.attributes


def test_a_damaged_list_shows_what_it_had_left_out():
    [restored] = freshspan.restore([edited(second_call(), without("llm.input_messages.2."))], partial=True)
    assert flat_messages(restored)[1]["message.content"].startswith("[freshspan: 3 messages missing]\n")


def test_json_that_no_longer_fits_its_shape_does_not_look_whole():
    rig, items = Rig(), [prose(name) for name in "ab"]
    for each in (items, [*items, "new"]):
        span = rig.emit(CHAIN | {"input.value": json.dumps({"items": each})})
    changed = rewritten(span, lambda key, text: text.replace("{", '{"added": 1, '))
    restored = freshspan.restore([rig.spans[0], changed], partial=True)[1]
    assert json.loads(restored.attributes["input.value"]) == {
        "freshspan": "[freshspan: parts missing]",
        "added": 1,
        "items": ["new"],
    }


def test_a_caller_can_show_absent_messages_in_its_own_way():
    span = view(second_call())
    restored = Archive([span]).restore(span, notes_in_lists=False)
    assert restored.missing == 3
    assert "missing]" not in str(restored.span.attributes)


def test_a_span_whose_sources_could_not_be_had_bears_the_cause():
    restored = as_incomplete(view(second_call()), "the backend did not answer")
    assert restored.describe().endswith("): the backend did not answer")
    assert restored.span.attributes["freshspan.missing"] == 3
    assert raw_messages(restored.span)[1]["content"].startswith("[freshspan: 3 messages missing]\n")


@pytest.mark.parametrize(
    "write", [llm_attributes, lambda history: CHAIN | {"input.value": json.dumps(history)}]
)
def test_a_span_is_not_restored_past_the_size_that_the_caller_allows(write):
    rig = Rig()
    for turn in range(1, 8):
        span = view(rig.emit(write(dialogue(turn, padding=1000)) | SESSION))
    archive = Archive(map(view, rig.spans))
    cut = archive.restore(span, max_bytes=8000)
    assert cut.is_too_large and cut.missing and cut.reason == "it would restore to more than 8,000 bytes"
    assert "missing]" in cut.span.attributes["input.value"]
    whole = archive.restore(span, max_bytes=30_000)
    assert whole.span.attributes == rig.stock.delivered[-1].attributes and not whole.is_too_large


def test_a_gap_closes_when_its_span_is_added_later():
    rig = Rig(window="delta")
    spans = [view(rig.call(dialogue(turn, padding=300), session="s")) for turn in (1, 2, 3)]
    archive = Archive(spans[1:])
    assert archive.restore(spans[2]).missing
    archive.add(spans[0])
    assert archive.restore(spans[2]).span.attributes == rig.stock.delivered[2].attributes


def test_an_earlier_verdict_on_a_stored_span_does_not_outlive_a_whole_restore():
    rig = Rig()
    spans = [rig.call(dialogue(turn), session="s") for turn in (1, 2)]
    verdict = {"freshspan.missing": 2, "freshspan.reason": "too large"}
    restored = freshspan.restore([spans[0], edited(spans[1], lambda attributes: attributes.update(verdict))])
    assert restored[1].attributes == rig.stock.delivered[1].attributes
