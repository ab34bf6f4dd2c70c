"""Which calls are one conversation, in what order, and that nobody's words show in another's."""

import json
import random
import re

import pytest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import use_span

from freshspan.prompts.catalog import Catalog
from freshspan.prompts.reading import histories
from support.chat import assistant, dialogue, system, user
from support.restoring import exchange, id_of, in_file, restored, run
from support.rig import Rig


def worker(**resource):
    return Rig(provider=TracerProvider(resource=Resource(resource), shutdown_on_exit=False))


def stored(*rigs):
    return sorted((span for rig in rigs for span in rig.spans), key=lambda span: span.start_time)


@pytest.fixture
def trajectories(tmp_path):
    return lambda spans, **options: restored(in_file(tmp_path / "in", spans), "atif", **options)


def people_in(trajectory):
    return sorted(set(re.findall(r"person \d+", json.dumps(trajectory))))


def crowd(size, seed):
    """Anonymous chats that open alike, and go on to say and hear much the same."""
    rig, chance = Rig(), random.Random(seed)
    chats = [[system()] for _ in range(size)]
    for turn in range(5):
        for number in chance.sample(range(size), size):
            question = ["hi", f"I am person {number}", "yes", "thanks", "yes"][turn]
            answer = [
                "Hello! How can I help you with your order today?",
                "Noted.",
                "Done.",
                "Welcome.",
                "Bye.",
            ][turn]
            chats[number] = exchange(rig, [*chats[number], user(question)], assistant(answer))
    return rig


@pytest.mark.parametrize("size", [2, 17, 60])
def test_a_crowd_that_opens_alike_gets_a_whole_trajectory_each(trajectories, size):
    found = trajectories(crowd(size, size).spans)
    assert sorted(map(people_in, found)) == sorted([f"person {number}"] for number in range(size))
    assert {len(each["steps"]) for each in found} == {11}


@pytest.mark.parametrize("seed", range(8))
def test_lost_calls_mix_no_strangers(trajectories, seed):
    spans = crowd(20, seed).stock.delivered
    kept = random.Random(seed).sample(spans, len(spans) * 2 // 3)
    assert max(len(people_in(each)) for each in trajectories(kept)) == 1


def test_an_opening_goes_to_the_chat_in_its_own_trace(trajectories):
    rig = Rig()
    roots = [rig.tracer.start_span("chat") for _ in range(20)]
    for turn in (1, 2):
        for number, root in enumerate(roots):
            with use_span(root, end_on_exit=turn == 2):
                history = [user("hi"), assistant("hello"), user(f"I am person {number}")][: 2 * turn - 1]
                exchange(rig, history, assistant("hello"))
    found = trajectories(rig.spans)
    assert [len({s["extra"]["trace_id"] for s in each["steps"] if "extra" in s}) for each in found] == [
        1
    ] * 20


@pytest.mark.parametrize("lost", [0, 5])
def test_strangers_who_differ_only_in_their_instructions_stay_apart(trajectories, lost):
    rig = Rig()
    chats = [
        exchange(rig, [system(f"This is person {n}"), user("hi")], assistant("hello")) for n in range(20)
    ]
    for chat in chats:
        exchange(rig, [*chat, user("thanks")], assistant("bye"))
    found = trajectories(rig.stock.delivered[lost:])
    assert sorted(map(people_in, found)) == sorted([f"person {n}"] for n in range(20))


def test_an_anonymous_chat_may_change_its_instructions(trajectories):
    rig = Rig()
    for turn in range(1, 5):
        exchange(rig, [system(f"It is {turn} o'clock."), *dialogue(turn)[1:]], assistant(f"a{turn}"))
    assert len(trajectories(rig.spans)) == 1


def test_an_anonymous_chat_may_reword_its_questions(trajectories):
    rig, history = Rig(), [user("q0"), assistant("a0"), user("q1"), assistant("a1")]
    for turn in range(2, 6):
        answer = assistant(f"Answer {turn}, which is long enough to tell this chat from any other.")
        exchange(rig, [*history, user(f"q{turn}, with documents")], answer)
        history += [user(f"q{turn}"), answer]
    assert len(trajectories(rig.spans)) == 1


def test_a_session_is_one_conversation_across_workers(tmp_path, trajectories):
    workers = [worker(**{"service.name": "shop", "service.instance.id": str(n)}) for n in range(3)]
    for turn in range(1, 11):
        exchange(workers[turn % 3], dialogue(turn), assistant(f"a{turn}"), session="s")
    spans = stored(*workers)
    path = in_file(tmp_path / "in", spans)
    assert run("show", id_of(spans[-1]), path).stdout.startswith("call 10, 20 messages")
    shown = run("show", id_of(spans[-1]), path, "--diff").stdout
    assert f"changes since call 9, span {id_of(spans[-2])}" in shown
    assert [line for line in shown.splitlines() if line[:3] == "+ ["] == ["+ [19] assistant", "+ [20] user"]
    assert len(trajectories(spans)) == 1


@pytest.mark.parametrize(
    ("key", "session"), [("deployment.environment.name", "s"), ("service.instance.id", None)]
)
def test_no_conversation_crosses_a_resource(trajectories, key, session):
    one, other = worker(**{key: "one"}), worker(**{key: "other"})
    history = exchange(one, dialogue(1), assistant("a1"), session=session)
    exchange(other, [*history, user("q2")], assistant("a2"), session=session)
    assert len(trajectories(stored(one, other))) == 2


def test_with_no_session_and_an_absent_parent_only_a_ledger_connects_traces(trajectories):
    rig, history = Rig(), []
    for turn in "123":
        with rig.span("request"):
            history = exchange(rig, [*history, user(f"q{turn}")], assistant(f"a{turn}"))
    stock, bounded = (
        [each for each in spans if each.name == "call"] for spans in (rig.stock.delivered, rig.spans)
    )
    assert (len(trajectories(stock)), len(trajectories(bounded))) == (3, 1)


@pytest.mark.parametrize("key", ["user_id", "session"])
def test_another_tenants_call_inside_a_tool_is_no_sub_agent(trajectories, key):
    rig = Rig()
    with rig.agent():
        exchange(rig, [user("I am person 1")], assistant("a"), **{key: "1"})
        with rig.span("tool", {"openinference.span.kind": "TOOL"}):
            exchange(rig, [user("I am person 2")], assistant("b"), **{key: "2"})
    assert list(map(people_in, trajectories(rig.spans))) == [["person 1"], ["person 2"]]


def test_each_distinct_message_is_read_once():
    rig = Rig()
    for turn in range(1, 6):
        rig.call(dialogue(turn), session="s")
    first, *_, last = (call.prompt.messages for call in Catalog(rig.spans).model_calls())
    assert [a is b for a, b in zip(first, last, strict=False)] == [True, True]


def test_a_full_cache_changes_no_prompt(monkeypatch, tmp_path):
    path = in_file(tmp_path / "in", crowd(3, 0).spans)
    expected = restored(path, "messages"), restored(path, "atif")
    monkeypatch.setattr(histories, "_MAX_BYTES", 0)
    assert (restored(path, "messages"), restored(path, "atif")) == expected
