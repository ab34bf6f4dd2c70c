import pytest

from freshspan.lifetimes import annotate, assemble
from support.chat import assistant, calls, result, system, user
from support.ordering import answers, text, tool_result, tool_use, uses

NOTE = user("Update the todo list.")
THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}
SHAPES = pytest.mark.parametrize(("call", "answer"), [(calls, result), (uses, answers)])


def reply(*blocks):
    return {"role": "assistant", "content": list(blocks)}


@SHAPES
def test_a_call_with_no_result_is_dropped(call, answer):
    assert assemble([user("q"), call("a", "b"), answer("b")]) == [user("q"), call("b"), answer("b")]
    assert assemble([user("q1"), call("a"), user("q2")]) == [user("q1"), user("q2")]
    assert assemble([user("q"), call("a")]) == [user("q")]


@SHAPES
def test_a_result_with_no_call_is_dropped(call, answer):
    assert assemble([answer("a"), user("q"), call("a"), answer("a"), answer("a"), answer("b")]) == [
        user("q"),
        call("a"),
        answer("a"),
    ]


@SHAPES
@pytest.mark.parametrize("note", [NOTE, system("Hurry."), assistant("Noted.")])
def test_a_live_reminder_moves_behind_the_results_and_an_expired_one_changes_nothing(call, answer, note):
    reminder = annotate(note, expires="turn")
    plain = assemble([user("q"), call("a", "b", "c"), answer("a"), answer("b")])
    history = [user("q"), call("a", "b", "c"), reminder, answer("a"), reminder, answer("b")]
    would_end_in_claudes_reply = call is uses and note["role"] == "assistant"
    assert assemble(history) == [*plain, note, note] + [user("Continue.")] * would_end_in_claudes_reply
    assert assemble([*history, user("q2")]) == [*plain, user("q2")]


@SHAPES
def test_a_late_result_is_kept_and_joins_its_call(call, answer):
    history = [call("a"), user("Is it done?"), call("b"), answer("b"), answer("a")]
    assert assemble(history) == [call("a"), answer("a"), user("Is it done?"), call("b"), answer("b")]


@SHAPES
def test_an_id_that_a_server_repeats_means_its_latest_use(call, answer):
    history = [user("q1"), call("0"), answer("0"), user("q2"), call("0"), user("q3"), call("0"), answer("0")]
    assert assemble(history) == history[:4] + history[5:]


def test_parallel_calls_with_one_id_each_take_a_result():
    history = [calls("", ""), result("", "one"), result("", "two")]
    assert assemble(history) == history


@SHAPES
def test_a_superseded_result_takes_its_call_along(call, answer):
    old, new = (annotate(answer(name), keep_last=["screenshot"]) for name in "ab")
    assert assemble([user("q"), call("a"), old, call("b"), new]) == [user("q"), call("b"), answer("b")]


def test_what_the_model_said_beside_a_dropped_call_stays():
    assert assemble([calls("a") | {"content": "Looking."}]) == [assistant("Looking.")]
    assert assemble([reply(THINKING, text("Looking."), tool_use("a"))]) == [reply(THINKING, text("Looking."))]


@pytest.mark.parametrize(
    "message",
    [
        calls("a") | {"content": None, "refusal": None},
        calls("a") | {"content": "\n"},
        reply(THINKING, tool_use("a")),
        reply(THINKING, text("\n\n"), tool_use("a")),
    ],
)
def test_a_reply_that_is_left_with_nothing_to_say_is_dropped(message):
    assert assemble([user("q1"), message, user("q2")]) == [user("q1"), user("q2")]


def test_anthropic_results_share_one_message_and_come_first():
    first = {"role": "user", "content": [text("Here:"), tool_result("a")]}
    assert assemble([uses("a", "b"), first, answers("b")]) == [
        uses("a", "b"),
        {"role": "user", "content": [tool_result("a"), tool_result("b"), text("Here:")]},
    ]


def test_text_beside_a_stray_result_stays():
    stray = {"role": "user", "content": [tool_result("a"), text("Go on.")]}
    assert assemble([stray]) == [{"role": "user", "content": [text("Go on.")]}]


def test_server_tools_are_left_to_the_provider():
    paused = reply({"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}})
    assert assemble([user("q"), paused])[1] is paused
