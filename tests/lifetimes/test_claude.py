"""Claude's rules for thinking blocks, system messages and the end of a request."""

import random

import pytest

from freshspan.lifetimes import annotate, assemble, prune
from support.chat import assistant, calls, result, system, user
from support.ordering import answers, assert_anthropic_accepts, text, tool_use, uses

NOTE = user("Update the todo list.")
STEP, TURN = annotate(NOTE, expires="step"), annotate(NOTE, expires="turn")


def thought(signature, *blocks):
    thinking = {"type": "thinking", "thinking": "", "signature": signature}
    return {"role": "assistant", "content": [thinking, *(blocks or [text("Done.")])]}


def signatures(messages):
    blocks = [b for m in messages if isinstance(m["content"], list) for b in m["content"]]
    return [block["signature"] for block in blocks if block["type"] == "thinking"]


def less_thinking(message):
    if isinstance(message["content"], str):
        return message
    return message | {"content": [block for block in message["content"] if block["type"] != "thinking"]}


class Claude:
    """Signs each thinking block with what preceded it, and checks requests by the documented rules."""

    def __init__(self):
        self.signed = {}

    def reply(self, request, *blocks):
        self.check(request)
        signature = f"signature {len(self.signed)}"
        self.signed[signature] = list(map(less_thinking, request)), signatures(request)[-1:]
        return thought(signature, *blocks)

    def check(self, request):
        assert_anthropic_accepts(request)
        roles = "".join(message["role"][0] for message in request)
        assert "as" not in roles
        assert "su" not in roles
        assert not roles.endswith("a")
        for position, message in enumerate(request):
            for signature in signatures([message]):
                prefix, block_before = self.signed[signature]
                assert list(map(less_thinking, request[:position])) == prefix
                assert signatures(request[:position])[-1:] in ([], block_before)


@pytest.mark.parametrize("seed", range(300))
def test_every_request_of_a_random_loop_is_accepted_however_often_it_is_pruned(seed):
    chance, claude = random.Random(seed), Claude()
    lifetimes = [{"expires": "step"}, {"expires": "turn"}, {"keep_last": ["a"]}, {"keep_last": ["b"]}, {}]
    history, stored, waiting = [user("q")], [user("q")], []

    def append(message, annotated=0.0):
        if chance.random() < annotated:
            message = annotate(message, **chance.choice(lifetimes))
        history.append(message)
        stored[:] = prune([*stored, message])

    for step in range(14):
        request = assemble(history)
        assert assemble(stored) == request
        ids = [f"{step}.{n}" for n in range(chance.randrange(3))]
        append(claude.reply(request, *map(tool_use, ids)), annotated=0.1)
        waiting += ids
        for _ in range(chance.randint(1, 4)):
            if waiting and chance.random() < 0.6:
                append(answers(waiting.pop(chance.choice([0, -1]))), annotated=0.2)
            else:
                append(chance.choice([user, user, system])(f"words {len(history)}"), annotated=0.7)


def test_only_the_replies_that_saw_a_dead_message_lose_their_thinking():
    history = [
        user("q1"),
        thought("before"),
        user("q2"),
        TURN,
        thought("saw it"),
        user("q3"),
        thought("after"),
    ]
    assert signatures(assemble(history[:5])) == ["before", "saw it"]
    assert signatures(assemble(history)) == signatures(prune(history)) == ["before", "after"]
    assert assemble(history)[3] == {"role": "assistant", "content": [text("Done.")]}
    assert signatures(assemble(history[:5], for_summary=True)) == ["before"]


def test_redacted_thinking_goes_too_and_a_reply_with_nothing_else_is_dropped():
    reply = {"role": "assistant", "content": [{"type": "redacted_thinking", "data": "c2ln"}]}
    assert assemble([user("q1"), STEP, reply, user("q2")]) == [user("q1"), user("q2")]


def test_thinking_that_litellm_keeps_beside_a_chat_message_goes_too():
    reply = calls("a") | {"thinking_blocks": thought("s")["content"][:1]}
    assert assemble([user("q"), STEP, reply, result("a")]) == [user("q"), calls("a"), result("a")]


def test_a_reminder_that_only_moves_behind_results_costs_no_thinking():
    history = [user("q"), thought("1", tool_use("a")), TURN, answers("a"), thought("2")]
    assert signatures(assemble(history)) == ["1", "2"]


def test_a_system_message_moves_behind_the_question():
    rules = annotate(system("rules"), keep_last=["rules"])
    before = [user("q1"), assistant("a1")]
    assert assemble([*before, rules, user("q2")]) == [*before, user("q2"), system("rules")]


def test_system_text_with_no_user_message_to_follow_becomes_one():
    history = [user("q"), assistant("a1"), STEP, system("Hurry."), assistant("a2")]
    assert assemble(history) == [user("q"), assistant("a1"), user("Hurry."), assistant("a2")]


@pytest.mark.parametrize(
    "history",
    [
        [system(), user("q1"), assistant("a1"), system("Hurry."), user("q2")],
        [user("q"), calls("a"), result("a"), assistant("a1"), system("Hurry.")],
        [user("q1"), assistant("a1"), {"role": "system", "content": [], "output_config": {}}, user("q2")],
        [user("q"), {"role": "assistant", "content": [{"type": "web_search_tool_result"}]}, system("Hurry.")],
    ],
)
def test_a_system_message_stays_where_its_provider_accepts_it(history):
    assert assemble(history) == history


def test_a_late_result_does_not_leave_the_request_ending_in_a_reply():
    history = [user("q"), uses("a"), user("Done?"), assistant("Not yet."), answers("a")]
    assert assemble(history) == [user("q"), uses("a"), answers("a"), *history[2:4], user("Continue.")]
    assert user("Continue.") not in assemble([*history, user("And now?")])
