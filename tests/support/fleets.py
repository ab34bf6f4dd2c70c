"""Random sessions of one service, and what must hold of them whatever is deleted or reordered afterwards.

tests/restoring/test_fleets.py tries a few seeds, and scripts/fuzz.py many.
"""

import json
import re
from collections import Counter

import freshspan
from freshspan.layout.pieces import notes
from freshspan.restoring import Archive, group_of, holders_of
from freshspan.sdk.spans import readable, view
from support import chat
from support.downstream import meaning, with_sorted_members
from support.forms import CHAT, DETAILS, LLM
from support.rig import assert_same
from support.stage import Stage
from support.texts import Values, prose

#: What the runs have come across, so that a test can tell that they were not idle.
seen = Counter()

_FLAT_ITEM = re.compile(r"llm\.input_messages\.\d+\.message\.role|llm\.tools\.\d+\.tool\.json_schema")


def _gen_ai(history, tools, write_instructions):
    parts = [
        {"role": each["role"], "parts": [{"type": "text", "content": each["content"]}]} for each in history
    ]
    return {
        "gen_ai.system_instructions": write_instructions(parts[0]["parts"]),
        "gen_ai.input.messages": json.dumps(parts[1:]),
        "gen_ai.tool.definitions": json.dumps(tools),
    }


def _request(history, tools):
    config = {"tools": tools, "system_instruction": history[0]["content"]}
    return LLM | {"input.value": json.dumps({"contents": history[1:], "config": config})}, ()


def _message_events(history, tools):
    events = [(f"gen_ai.{each['role']}.message", {"content": each["content"]}) for each in history]
    return CHAT | {"gen_ai.tool.definitions": json.dumps(tools)}, events


FORMS = [
    lambda history, tools: (chat.llm_attributes(history, tools), ()),
    lambda history, tools: (CHAT | _gen_ai(history, tools, json.dumps), ()),
    lambda history, tools: (CHAT | _gen_ai(history, tools, lambda parts: parts[0]["content"]), ()),
    lambda history, tools: (CHAT, [(DETAILS, _gen_ai(history, tools, json.dumps))]),
    lambda history, tools: (LLM | {"input.value": repr({"tools": tools, "messages": history})}, ()),
    _request,
    _message_events,
]


def play(random):
    """Sessions that take turns. Their instructions come from a template, and they choose among the tools."""
    window, scope = random.choice([("delta", "service")] * 3 + [("delta", "session"), ("turn", "session")])
    stage = Stage(window=window, share_within=scope, resend=random.random() < 0.5)
    values, forms = Values(random), random.sample(FORMS, random.choice([1, 1, 2]))
    templates = [f"{prose(random.random(), 2000)}\n\n%s\n\n{prose(0, 900)}" for _ in range(2)]
    toolbox = [chat.tool(f"t{at}") | {"notes": prose(at, random.choice([0, 400]))} for at in range(5)]
    waiting = []
    for number in range(random.randint(5, 9)):
        rules = random.choice([templates[0], *templates]) % random.choice(
            ["", f"You speak to user {number}."]
        )
        tools = toolbox if random.random() < 0.7 else random.choices(toolbox, k=4)
        waiting.append((f"s{number}", random.choice(forms), [chat.system(rules)], tools))
    live = []
    while waiting or live:
        if waiting and len(live) < 2:
            live.append(waiting.pop())
        session = random.choice(live)
        _take_a_turn(stage, session, values)
        if random.random() < 0.4:
            live.remove(session)
        if random.random() < 0.85:
            stage.flush()
        stage.now += 700 * (random.random() < 0.02)
    stage.flush()
    return stage


def _take_a_turn(stage, session, values):
    name, form, history, tools = session
    history.append(chat.user(values.text()))
    attributes, events = form(history, tools)
    span = stage.tracer.start_span("call", attributes=attributes | {"session.id": name})
    for event in events:
        span.add_event(*event)
    span.end()
    history.append(chat.assistant(values.text()))
    if values.random.random() < 0.4:
        state = {"question": history[-2]["content"], "messages": history, "answer": history[-1]["content"]}
        chain = {"openinference.span.kind": "CHAIN", "session.id": name, "input.value": json.dumps(state)}
        stage.tracer.start_span("node", attributes=chain).end()


def check(random):
    stage = play(random)
    spans, originals = stage.sink.delivered, {span.context.span_id: span for span in stage.originals}
    assert_same(freshspan.restore(random.sample(spans, len(spans))), stage.originals)
    _a_group_and_its_holders_suffice(spans, originals)
    _any_two_sessions_can_go(random, spans, originals)
    _the_order_of_members_does_not_matter(spans, originals)
    _no_gap_looks_whole([span for span in spans if random.random() < 0.6], originals)
    _no_gap_looks_whole(spans[len(spans) // 2 :], originals)
    return spans


def _a_group_and_its_holders_suffice(spans, originals):
    views = {(each.trace_id, each.span_id): each for each in map(view, spans)}
    for group in set(map(group_of, views.values())):
        members = [each for each in views.values() if group_of(each) == group]
        holders = [views[ids] for each in members for ids in holders_of(each)]
        seen["borrowing"] += bool(holders)
        restored = Archive([*members, *holders]).restore_spans(members, partial=False)
        assert_same(map(readable, restored), originals.values())


def _any_two_sessions_can_go(random, spans, originals):
    """The first sessions hold the most, so one of the two is among them."""
    sessions = list(dict.fromkeys(span.attributes["session.id"] for span in spans))
    deleted = {random.choice(sessions[:3]), random.choice(sessions)}
    kept = [span for span in spans if span.attributes["session.id"] not in deleted]
    assert_same(freshspan.restore(kept), originals.values())


def _the_order_of_members_does_not_matter(spans, originals):
    for restored in freshspan.restore([with_sorted_members(span, separators=(",", ":")) for span in spans]):
        assert meaning(restored) == meaning(originals[restored.context.span_id])


def _no_gap_looks_whole(spans, originals):
    archive = Archive(map(view, spans))
    for restored in archive.restore_all(map(view, spans)):
        span, original = readable(restored.span), originals[restored.span.span_id]
        if not restored.missing:
            assert_same([span], [original])
            continue
        seen["incomplete"] += 1
        seen["without holders"] += bool(restored.missing_holders)
        changed = _texts(span) - _texts(original)
        assert changed and all(map(notes.has_gap_note, changed))
        assert restored.missing >= _flat_items(original) - _flat_items(span)
        for key, value in meaning(original)[0].items():
            if isinstance(value, dict | list) and not key.startswith("llm.") and key in span.attributes:
                assert type(json.loads(span.attributes[key])) is type(value)


def _texts(span):
    holders = [span.attributes, *(event.attributes for event in span.events)]
    return {value for attributes in holders for value in attributes.values() if isinstance(value, str)}


def _flat_items(span):
    """How many flat messages and tools it has. A note in the place of tools is no tool."""
    items = [value for key, value in span.attributes.items() if _FLAT_ITEM.fullmatch(key)]
    return sum(not value.startswith('{"freshspan"') for value in items)
