"""With `share_within="service"`, sessions share instructions and tools, and nothing else."""

import json
from itertools import combinations
from random import Random

import pytest

import freshspan
from freshspan.engine import Engine, Options
from freshspan.engine.sharing.holders import RENEWAL_SECONDS
from freshspan.layout import layout_of
from freshspan.sdk.spans import readable, view
from support.chat import assistant, llm_attributes, system, tool, user
from support.rig import Sink, assert_same, wire_bytes
from support.stage import Stage
from support.texts import prose

RULES = prose("rules", 4000)
TOOLS = [{"name": "tiny"}, *(tool(f"tool_{number}") | {"notes": prose(number, 300)} for number in range(6))]


def sharing(sink=None, **options):
    return Stage(sink, window="delta", share_within="service", **options)


def openinference(history, tools):
    return llm_attributes(history, tools)


def gen_ai(history, tools):
    parts = [
        {"role": each["role"], "parts": [{"type": "text", "content": each["content"]}]} for each in history
    ]
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.system_instructions": json.dumps(parts[0]["parts"]),
        "gen_ai.input.messages": json.dumps(parts[1:]),
        "gen_ai.tool.definitions": json.dumps(tools),
    }


def raw_request(history, tools):
    request = {
        "contents": history[1:],
        "config": {"system_instruction": history[0]["content"], "tools": tools},
    }
    return {"openinference.span.kind": "LLM", "input.value": json.dumps(request)}


FORMS = [openinference, gen_ai, raw_request]


def enqueue(stage, session, rules=RULES, tools=TOOLS, *, turns=1, form=openinference, who=None, tracer=None):
    history = [system(rules)]
    for turn in range(turns):
        history += [
            user(prose(f"{session} asks {turn}", 200)),
            assistant(prose(f"{session} hears {turn}", 200)),
        ]
    names = {"session.id": str(session)} | ({"user.id": who} if who else {})
    (tracer or stage.tracer).start_span("call", attributes=form(history[:-1], tools) | names).end()


def call(stage, *arguments, **more):
    enqueue(stage, *arguments, **more)
    stage.flush()
    return stage.sink.requests[-1][-1]


def holders(span):
    if "freshspan.layout" not in span.attributes:
        return set()
    return {int(holder.span_id, 16) for holder in layout_of(span.attributes).holders}


def ids(spans):
    return {span.context.span_id for span in spans}


def text_of(spans):
    return " ".join(str(value) for span in spans for value in span.attributes.values())


@pytest.mark.parametrize("form", FORMS)
def test_the_fourth_session_borrows_from_the_first_three(form):
    stage = sharing()
    *first, fourth = (call(stage, session, form=form) for session in range(4))
    assert [holders(span) for span in (*first, fourth)] == [set(), set(), set(), ids(first)]
    assert wire_bytes([fourth]) < 1600 < 7000 < wire_bytes(first[:1])
    assert "tiny" not in text_of([fourth])
    for holder in first:
        assert_same(freshspan.restore([fourth, holder]), stage.originals)


def test_shared_tools_cost_no_stub():
    stage = sharing()
    *_, last = (call(stage, session) for session in range(4))
    assert not [key for key in last.attributes if key.startswith("llm.tools.")]
    assert json.loads(last.attributes["input.value"])["tools"] == []


@pytest.mark.parametrize("form", FORMS)
def test_the_fixed_part_of_a_template_is_shared(form):
    stage = sharing()
    for session in range(4):
        last = call(
            stage, session, f"{RULES}\nThe customer is number {session}.\n{prose('end', 2000)}", form=form
        )
    assert "customer is number 3" in text_of([last])
    assert wire_bytes([last]) < 3000
    stage.assert_restores()


def test_later_calls_and_other_spans_of_the_session_borrow_through_its_first():
    stage = sharing()
    *_, first = (call(stage, session) for session in range(4))
    second = call(stage, 3, turns=2)
    state = json.dumps({"messages": [system(RULES), user("Hello")]})
    chain = {"openinference.span.kind": "CHAIN", "input.value": state}
    for session in ("3", "new"):
        stage.tracer.start_span("chain", attributes=chain | {"session.id": session}).end()
    stage.flush()
    own, new = stage.sink.requests[-1]
    assert (holders(second), holders(own), holders(new)) == (set(), set(), holders(first))
    assert max(wire_bytes([own]), wire_bytes([new])) < 1000
    stage.assert_restores()


def test_holders_are_of_different_requests_sessions_and_users():
    one_request, one_session, one_user = sharing(), sharing(), sharing()
    for number in range(5):
        enqueue(one_request, number)
        freshspan.mark_compaction("same")
        call(one_session, "same")
        call(one_user, number, who="same")
    one_request.flush()
    assert not any(holders(call(stage, "new", who="new")) for stage in (one_request, one_session, one_user))


def test_nothing_crosses_a_resource():
    stage = sharing()
    for session in range(4):
        call(stage, session)
    assert not holders(call(stage, "new", tracer=stage.tracer_of("another service")))


def test_nothing_crosses_a_credential():
    stage, engine = Stage(window="full"), Engine(Options(window="delta", share_within="service"))
    sent = []
    for session, credential in enumerate([b"one"] * 4 + [b"other"]):
        batch = engine.batch([view(call(stage, session))], credential=credential)
        sent += map(readable, batch.next_request().spans)
        batch.delivered()
    assert [len(holders(span)) for span in sent] == [0, 0, 0, 3, 0]


SAID = prose("said")
LOOKS_LIKE_A_REQUEST = json.dumps({"system": SAID, "tools": [SAID], "functions": [SAID]})
NOT_INSTRUCTIONS = {
    "messages": llm_attributes([user(SAID), assistant(SAID + "!"), user("Why?")]),
    "a message that is JSON": llm_attributes([user(LOOKS_LIKE_A_REQUEST)]),
    "a later system message": llm_attributes(
        [user("Hi"), assistant("Yes?"), user("And"), system(SAID), user("?")]
    ),
    "a structured reply": {"output.value": LOOKS_LIKE_A_REQUEST},
    "the application's attributes": {"order.instructions": SAID, "order.content": LOOKS_LIKE_A_REQUEST},
    "the request's metadata": {
        "input.value": json.dumps({"messages": [user("Hi")], "metadata": {"system": SAID}})
    },
}


@pytest.mark.parametrize("name", NOT_INSTRUCTIONS)
def test_nothing_else_is_shared_however_common(name):
    stage = sharing()
    for session in range(6):
        opening = llm_attributes([user("Hi"), assistant("Yes?"), user("And")], session=f"s{session}")
        for attributes in (
            opening,
            llm_attributes([user("Hi")], session=f"s{session}") | NOT_INSTRUCTIONS[name],
        ):
            stage.tracer.start_span("call", attributes=attributes).end()
            stage.flush()
    assert not any(map(holders, stage.sink.delivered))


def test_the_tools_that_a_reply_of_the_responses_api_repeats_are_shared():
    stage, reply = sharing(), {"object": "response", "tools": [each | {"strict": True} for each in TOOLS]}
    for session in range(4):
        attributes = llm_attributes([system(RULES), user("Hi")], TOOLS, f"s{session}")
        stage.tracer.start_span("call", attributes=attributes | {"output.value": json.dumps(reply)}).end()
        stage.flush()
    assert json.loads(stage.sink.delivered[-1].attributes["output.value"])["tools"] == []


def test_a_shared_line_that_is_shorter_than_the_names_of_its_holders_stays():
    stage = sharing()
    for session in range(5):
        last = call(stage, session, f"{prose(session, 2000)}\n\n{'Be kind. ' * 10}\n\n{prose(-session)}", ())
    assert not holders(last)


def test_holders_are_renewed_after_ten_minutes():
    stage = sharing()
    for session in range(4):
        call(stage, session)
    stage.now += RENEWAL_SECONDS + 1
    *new, last = (call(stage, session) for session in range(4, 8))
    assert holders(last) == ids(new)


@pytest.mark.parametrize("cause", ["failure", "deletion"])
def test_holders_are_renewed_at_once(cause):
    stage = sharing(
        Sink(lambda number, _: "fail" if (number, cause) == (5, "failure") else "ok"), resend=False
    )
    for session in range(5):
        call(stage, session)
    if cause == "deletion":
        stage.pipeline.engine.doubt_all()
    *new, last = (call(stage, session) for session in range(5, 9))
    assert holders(last) == ids(new)


def test_a_session_whose_holders_are_all_lost_mends_itself():
    stage = sharing(resend=False)
    *lost, borrower = (call(stage, session) for session in range(4))
    for span in lost:
        stage.pipeline.engine.undeliver(span.attributes["freshspan.pool"])
    assert_same(freshspan.restore([borrower, call(stage, 3, turns=2)]), stage.originals)


def test_catch_ups_make_no_holders():
    def chosen(resend):
        stage = sharing(resend=resend)
        for session in range(3):
            call(stage, session)
        stage.now += RENEWAL_SECONDS + 1
        for turns in range(2, 10):
            for session in range(3):
                call(stage, session, turns=turns)
        return [len(holders(call(stage, session))) for session in range(3, 7)]

    assert chosen(resend=True) == chosen(resend=False) == [0, 0, 0, 3]


def test_instructions_that_differ_for_every_session_cost_no_bytes_and_bounded_memory():
    stages = sharing(max_state_bytes=200_000), Stage(window="delta", max_state_bytes=200_000)
    for stage in stages:
        for session in range(60):
            call(stage, session, prose(session, 4000), ())
            store = stage.pipeline.engine.store
            assert store.memory + store.holders.memory <= 200_000
    shared, apart = (wire_bytes(stage.sink.delivered) for stage in stages)
    assert shared == apart


def fleet(seed):
    """Users with several sessions each talk to several agents, whose instructions hold personal notes."""
    random, stage = Random(seed), sharing(resend=seed % 2 == 0)
    agents = [
        (prose(f"agent {number % 2}", 1500) + prose(number), random.sample(TOOLS, 4), random.choice(FORMS))
        for number in range(3)
    ]
    turns = {}
    for _ in range(40):
        session = random.randrange(10)
        who, (rules, tools, form) = f"user {session % 5}", agents[session % 3 if random.random() < 0.8 else 0]
        turns[session] = turns.get(session, 0) + 1
        notes = f"\n\n{prose(f'secret of {who}')}\n\n" * (session % 5 < 3)
        enqueue(stage, session, rules + notes, tools, turns=turns[session], form=form, who=who)
        if random.random() < 0.7:
            stage.now += random.choice([1, 1, 1, 1, 200])
            stage.flush()
    stage.flush()
    assert any(map(holders, stage.sink.delivered))
    return stage


@pytest.mark.parametrize("seed", range(6))
def test_any_two_sessions_can_be_deleted(seed):
    stage = fleet(seed)
    spans = stage.sink.delivered
    holding = {
        span.attributes["session.id"] for span in spans if ids([span]) & set().union(*map(holders, spans))
    }
    for deleted in combinations(holding, 2):
        kept = [span for span in spans if span.attributes["session.id"] not in deleted]
        assert_same(freshspan.restore(kept), stage.originals)


@pytest.mark.parametrize("seed", range(6))
def test_a_users_text_goes_with_their_spans(seed):
    stage = fleet(seed)
    for who in ("user 0", "user 1", "user 2"):
        kept = [span for span in stage.sink.delivered if span.attributes["user.id"] != who]
        own_lines = prose(f"secret of {who}").splitlines()
        assert own_lines[1] in text_of(stage.sink.delivered)
        assert not any(line in text_of(kept) for line in own_lines)
        assert_same(freshspan.restore(kept), stage.originals)


@pytest.mark.parametrize("seed", range(6))
def test_a_session_alone_lacks_only_instructions_and_tools(seed):
    stage = fleet(seed)
    for session in {span.attributes["session.id"] for span in stage.originals}:
        own = [span for span in stage.sink.delivered if span.attributes["session.id"] == session]
        for turn, span in enumerate(freshspan.restore(own, partial=True)):
            said = [prose(f"{session} asks {each}", 200).splitlines()[1] for each in range(turn + 1)]
            assert all(line in text_of([span]) for line in said)
