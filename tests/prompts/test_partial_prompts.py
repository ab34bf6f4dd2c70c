"""A prompt is written as whole only if it is, and flagged only if it may not be."""

import json

import pytest
from opentelemetry.sdk.trace import SpanLimits, TracerProvider

from support.chat import assistant, dialogue, flat, llm_attributes, result, system, tool, user
from support.restoring import id_of, in_file, restored, run
from support.rig import Rig
from support.stored import bounded, span

J = json.dumps


def asks(call_id):
    function = {"name": "lookup", "arguments": "{}"}
    return {"role": "assistant", "tool_calls": [{"id": call_id, "type": "function", "function": function}]}


def calls(*exchanges, session="s", start=1, **more):
    """Each exchange is what the span recorded, the reply, and perhaps the prompt's tokens."""
    spans = []
    for at, (messages, reply, *tokens) in enumerate(exchanges, start):
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.input.messages": J(messages),
            "gen_ai.output.messages": J([reply]),
        }
        if session:
            attributes["session.id"] = session
        if tokens:
            attributes |= {"gen_ai.usage.input_tokens": tokens[0], "gen_ai.usage.output_tokens": 20}
        spans.append(span(attributes, at, **more))
    return spans


@pytest.fixture
def lines(tmp_path):
    def lines(spans, *options, exit_code=0):
        return restored(in_file(tmp_path / "in", spans), "messages", *options, exit_code=exit_code)

    return lines


WHOLE = [system(), user("q"), asks("c1"), result("c1", "r1"), asks("c2"), result("c2", "r2"), assistant("a")]
RESULTS = [(WHOLE[:2], WHOLE[2]), (WHOLE[3:4], WHOLE[4]), (WHOLE[5:6], WHOLE[6])]
STEPS = [(WHOLE[:2], WHOLE[2]), (WHOLE[2:4], WHOLE[4]), (WHOLE[4:6], WHOLE[6])]


@pytest.mark.parametrize("window", ["full", "turn", "delta"])
@pytest.mark.parametrize("repeats_instructions", [False, True])
@pytest.mark.parametrize("exchanges", [RESULTS, STEPS])
def test_a_tools_result_is_joined_to_its_history(lines, exchanges, repeats_instructions, window):
    later = [([system()] * repeats_instructions + messages, reply) for messages, reply in exchanges[1:]]
    records = lines(bounded(calls(exchanges[0], *later), window=window))
    assert [record["messages"] for record in records] == [WHOLE[:3], WHOLE[:5], WHOLE]


def test_one_joined_call_can_be_selected_shown_and_folded(lines, tmp_path):
    spans = calls(*RESULTS)
    assert [record["messages"] for record in lines(spans, "--span", id_of(spans[-1]))] == [WHOLE]
    path = in_file(tmp_path / "spans", spans)
    assert run("show", id_of(spans[-1]), path).stdout.startswith("5 messages, 1 on this span, complete\n")
    changes = run("show", id_of(spans[-1]), path, "--diff").stdout.splitlines()
    assert [line for line in changes if line[:3] in ("+ [", "- [")] == ["+ [4] assistant", "+ [5] tool"]
    (trajectory,) = restored(path, "atif")
    assert [step["source"] for step in trajectory["steps"]] == ["system", "user", "agent", "agent", "agent"]


@pytest.mark.parametrize("exchanges", [RESULTS, STEPS])
def test_without_the_first_call_all_that_follow_are_flagged(lines, exchanges):
    first, second = lines(calls(*exchanges[1:]), exit_code=1)
    assert "only what is new" in first["incomplete"]
    assert "continues the incomplete span" in second["incomplete"]


@pytest.mark.parametrize(("ours", "theirs"), [("a", "b"), (None, None)])
def test_a_strangers_call_with_the_same_id_is_not_joined(lines, ours, theirs):
    spans = calls(RESULTS[0], session=theirs) + calls(RESULTS[1], session=ours, start=2, trace_id=2)
    record = lines(spans, exit_code=1)[-1]
    assert record["incomplete"]
    assert user("q") not in record["messages"]


def test_a_history_that_has_shrunk_meanwhile_is_not_joined(lines):
    assert lines(calls((*RESULTS[0], 5000), (*RESULTS[1], 900)), exit_code=1)[-1]["incomplete"]


@pytest.mark.parametrize(
    "exchanges",
    [
        [([user("q1")], assistant("a1"), 400), ([user("q2")], assistant("a2"), 430)],
        [([user("q1")], assistant("a1"), 400), ([assistant("a1"), user("q2")], assistant("a2"), 430)],
        [*RESULTS, ([user("q2")], assistant("a2"))],
        [([user("q2")], assistant("a2"), 60_000)],
    ],
)
def test_a_lone_question_behind_a_longer_history_is_flagged(lines, exchanges):
    *earlier, last = lines(calls(*exchanges), exit_code=1)
    assert "recorded only" in last["incomplete"]
    assert not any("incomplete" in record for record in earlier)


@pytest.mark.parametrize(
    "exchanges",
    [
        # Tools that were not recorded add the same to each.
        [([user("q1")], assistant("a1"), 3000), ([user("q2")], assistant("a2"), 3001)],
        [([user("q1")], assistant("a1")), ([user("q2")], assistant("a2"))],
        [([user("q1")], assistant("a1"), 10), ([user("word " * 400)], assistant("a2"), 410)],
        [
            (
                [user([{"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}])],
                assistant("a"),
                60_000,
            )
        ],
        [([assistant("How can I help?"), user("q")], assistant("a"))],
        [([system()], asks("c1")), ([system(), asks("c1"), result("c1", "r1")], assistant("a"))],
    ],
)
def test_short_prompts_that_are_whole_are_neither_joined_nor_flagged(lines, exchanges):
    records = lines(calls(*exchanges))
    assert [len(record["messages"]) for record in records] == [len(each[0]) + 1 for each in exchanges]


def with_events(rig, history, before=0, after=0):
    messages = [(f"gen_ai.{message['role']}.message", {"content": message["content"]}) for message in history]
    chunk = ("chunk", {"index": 0})
    rig.emit({"gen_ai.operation.name": "chat"}, [chunk] * before + messages + [chunk] * after)
    return rig


def limited(**limits):
    return Rig(provider=TracerProvider(span_limits=SpanLimits(**limits), shutdown_on_exit=False))


def test_dropped_chunks_leave_a_prompt_whole(lines):
    history = dialogue(3)[1:]
    spared = with_events(Rig(), history, after=300).spans
    oldest_went = with_events(limited(max_events=20), history, before=30, after=2).spans
    for spans in (spared, oldest_went):
        assert spans[0].dropped_events
        assert lines(spans)[0]["messages"] == history


def test_dropped_messages_do_not(lines):
    spans = with_events(limited(max_events=20), dialogue(3), after=18).spans
    assert "dropped 4 of its events" in lines(spans, exit_code=1)[0]["incomplete"]


def test_dropped_attributes_flag_a_flat_prompt_only_if_messages_counted(lines):
    attributes = {"openinference.span.kind": "LLM"} | flat(dialogue(3)) | {f"tag.{n}": n for n in range(200)}
    rig = Rig()
    for each in (rig, cut := limited(max_span_attributes=100)):
        with each.span() as live:
            for key, value in attributes.items():
                live.set_attribute(key, value)
            live.set_attribute("openinference.span.kind", "LLM")
    assert rig.spans[0].dropped_attributes
    assert lines(rig.spans)[0]["messages"] == dialogue(3)
    assert lines(cut.spans, exit_code=1)[0]["incomplete"]


RULES = "Answer briefly, and never invent an order number. " * 20
TOOLS = [tool(f"tool_{n}") for n in range(3)]


def with_rules(history, session):
    return {
        "gen_ai.operation.name": "chat",
        "session.id": session,
        "gen_ai.system_instructions": J([{"type": "text", "content": RULES}]),
        "gen_ai.tool.definitions": J(TOOLS),
        "gen_ai.input.messages": J(history),
    }


def test_missing_tools_and_instructions_are_counted_and_marked_once(tmp_path, lines):
    last = bounded([span(with_rules(dialogue(n)[1:], "s"), n) for n in (1, 2, 3)], window="delta")[-1:]
    path = in_file(tmp_path / "last", last)
    shown = run("show", id_of(last[0]), path).stdout
    assert shown.startswith("call 3, 5 messages, 2 on this span, INCOMPLETE (7 missing)\n")
    marks = [line for line in shown.splitlines() if "MISSING" in line]
    assert marks == ["tools: MISSING: 3 tools", "[instructions] MISSING", "[1-3] MISSING: 3 messages"]
    assert "[freshspan:" not in shown
    assert run("show", id_of(last[0]), path, "--json").stdout.count("missing]") == 3
    (record,) = lines(last, exit_code=1)
    assert "tools" not in record and "left_out" not in record["metadata"]
    assert (record["metadata"]["missing"], J(record["messages"]).count("missing]")) == (7, 2)


@pytest.mark.parametrize(
    "write", [with_rules, lambda h, session: llm_attributes([system(RULES), *h], TOOLS, session)]
)
def test_a_call_that_relies_on_other_sessions(tmp_path, lines, write):
    rig = Rig(window="delta", share_within="service")
    for n in range(6):
        rig.emit(write([user(f"q{n}")], f"session-{n}"))
    last = rig.spans[-1]
    assert RULES not in str(last.attributes)
    assert lines(rig.spans) == lines(rig.stock.delivered)
    assert lines(rig.spans, "--session", "session-5") == lines(rig.stock.delivered)[-1:]
    shown = run("show", id_of(last), in_file(tmp_path / "all", rig.spans))
    assert shown.exit_code == 0
    assert RULES in shown.stdout and "tools: tool_0, tool_1, tool_2" in shown.stdout
    alone = run("show", id_of(last), in_file(tmp_path / "alone", [last]))
    assert alone.exit_code == 1
    assert id_of(rig.spans[0]) in alone.stdout


def test_images_that_only_the_flat_form_has(lines):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    prefix = "llm.input_messages.0.message"
    attributes = {
        "openinference.span.kind": "LLM",
        "input.value": J({"messages": [user([{"type": "text", "text": "Look."}, {"type": "image"}])]}),
        f"{prefix}.role": "user",
        f"{prefix}.contents.0.message_content.type": "image",
        f"{prefix}.contents.0.message_content.image.image.url": image["image_url"]["url"],
    }
    assert lines([span(attributes, 1)])[0]["messages"] == [user([image])]
