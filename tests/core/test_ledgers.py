"""When a call continues a ledger, and how its messages are numbered."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from freshspan import layout
from support.chat import assistant, calls, dialogue, flat, llm_attributes, raw_messages, result, system, user
from support.rig import Rig


def said(*texts):
    return [system(), *map(user, texts)]


def ledgers(rig):
    """One letter a span, the same for spans of one ledger."""
    ids = [span.attributes["freshspan.ledger"] for span in rig.spans]
    return "".join("abcdefghijklmnopqrstuvwxyz"[list(dict.fromkeys(ids)).index(each)] for each in ids)


def test_the_first_call_is_exported_whole_and_later_ones_are_counted():
    rig = Rig()
    first, second = rig.call(dialogue(5)), rig.call(dialogue(6))
    assert dict(first.attributes).items() >= llm_attributes(dialogue(5)).items()
    assert [first.attributes[f"freshspan.{key}"] for key in ("freshness", "omitted", "call")] == [
        "fresh",
        0,
        1,
    ]
    assert [second.attributes[f"freshspan.{key}"] for key in ("freshness", "omitted", "call")] == [
        "stale",
        9,
        2,
    ]


@pytest.mark.parametrize(
    ("then", "expected"),
    [
        pytest.param(said("1", "2", "new"), "Fs", id="half by count"),
        pytest.param(said("long" * 100, "new"), "Fs", id="half by size"),
        pytest.param(said("1", "new"), "FF", id="less than half"),
        pytest.param(said("new"), "FF", id="only the instructions"),
    ],
)
def test_a_call_continues_when_half_of_the_latest_call_reappears(then, expected):
    rig = Rig()
    rig.call(said("1", "2", "3", "long" * 100), session="s")
    rig.call(then, session="s")
    assert rig.freshness == expected
    rig.assert_restores()


@pytest.mark.parametrize(("session", "expected"), [(None, "aba"), ("s", "aaa")])
def test_under_the_root_the_last_message_must_reappear(session, expected):
    rig, shots = Rig(), dialogue(4)[:-1]
    rig.call([*shots, user("mine")], session=session)
    rig.call([*shots, user("yours")], session=session)
    rig.call([*shots, user("mine"), assistant("so"), user("more")], session=session)
    assert ledgers(rig) == expected


def test_the_flat_list_is_the_one_judged():
    rig = Rig()
    for flat_topic, raw_topic in ["ax", "ay", "by"]:
        raw = json.dumps({"messages": dialogue(3, raw_topic)})
        rig.emit({**llm_attributes(dialogue(3, flat_topic), session="s"), "input.value": raw})
    assert rig.freshness == "FsF"
    rig.assert_restores()


def test_of_several_ledgers_the_one_that_shares_most_is_taken():
    rig = Rig()
    for history in [said("1", "2", "3"), said("x", "y"), said("x", "y", "1", "2", "3")]:
        rig.call(history, session="s")
    assert ledgers(rig) == "aba"


@pytest.mark.parametrize("session", [None, "s"])
def test_interleaved_conversations_keep_their_own_ledgers(session):
    rig, topics = Rig(), "abcdefghijkl"
    for turn in (1, 2, 3):
        for topic in topics:
            rig.call(dialogue(turn, topic), session=session)
    assert ledgers(rig) == topics * 3
    rig.assert_restores()


def test_a_side_call_does_not_end_the_conversation():
    rig = Rig()
    for history in [dialogue(3), said("Write a title."), dialogue(4)]:
        rig.call(history, session="s")
    assert ledgers(rig) == "aba"


def test_an_unmarked_compaction_is_fresh():
    rig = Rig()
    for history in [dialogue(8), dialogue(9), [system(), user("summary"), *dialogue(10)[-3:]]]:
        rig.call(history, session="s")
    assert rig.freshness == "FsF"


def test_of_concurrent_calls_with_one_history_exactly_one_is_fresh():
    rig = Rig()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: rig.call(dialogue(5), session="s"), range(16)))
    assert sorted(rig.freshness) == ["F", *"s" * 15]
    rig.assert_restores()


def test_each_copy_of_a_message_is_an_entry_of_its_own():
    rig, history = Rig(window="delta"), [system(), user("continue")]
    for _ in range(4):
        span = rig.call(history)
        history = [*history, assistant("ok"), user("continue")]
    assert raw_messages(span) == [assistant("ok"), user("continue")]
    assert span.attributes["freshspan.omitted"] == 6
    rig.assert_restores()


def test_each_list_is_numbered_separately():
    rig = Rig(window="delta")
    rig.emit({"openinference.span.kind": "LLM", **flat(dialogue(3))})
    span = rig.call(dialogue(4))
    assert raw_messages(span) == dialogue(4)
    assert span.attributes["llm.input_messages.0.message.content"] == "a3"
    rig.assert_restores()


def test_ledger_ids_do_not_follow_a_seeded_random():
    ids = set()
    for _ in range(2):
        random.seed(1)
        ids.add(Rig().call(dialogue(1)).attributes["freshspan.ledger"])
    random.seed()
    assert len(ids) == 2


def test_the_layout_stays_small_at_call_500_of_an_edited_history():
    """A moving cache marker, a passing reminder and masked results, all at once."""
    rig, history = Rig(), [system(), user("go")]
    for call in range(500):
        history += [calls(f"c{call}"), result(f"c{call}")]
        if call >= 5:
            history[-11] = result(f"c{call - 5}", "[masked]")
        marked = {**history[-1], "cache_control": {"type": "ephemeral"}}
        sent = [*history[:-1], marked, user(f"reminder {call}")]
        span = rig.emit(
            {"openinference.span.kind": "LLM", "session.id": "s", "input.value": json.dumps(sent)}
        )
        rig.stock.delivered.clear()
    text = span.attributes["freshspan.layout"]
    assert span.attributes["freshspan.call"] == 500
    assert layout.decode(text, span.attributes["freshspan.ledger"]).lists[0].length == len(sent)
    assert len(text) < 512
