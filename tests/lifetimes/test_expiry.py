import copy
import json

import pytest

from freshspan.lifetimes import annotate, assemble, prune
from support.chat import assistant, calls, result, system, user

NOTE = user("Update the todo list.")
TURN, STEP = annotate(NOTE, expires="turn"), annotate(NOTE, expires="step")
ANTHROPIC_STEP = [
    {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "lookup", "input": {}}]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "found"}]},
]


def test_the_annotation_is_plain_json_on_a_copy():
    message = user("hi")
    annotated = annotate(message, expires="turn", tags=("todo",), keep_last={"rules"})
    assert annotated == {
        **message,
        "freshspan": {"expires": "turn", "tags": ["todo"], "keep_last": ["rules"]},
    }
    assert message == user("hi")


def test_annotating_again_keeps_what_is_not_given():
    assert annotate(TURN, tags=["todo"])["freshspan"] == {"expires": "turn", "tags": ["todo"]}
    assert TURN["freshspan"] == {"expires": "turn"}


@pytest.mark.parametrize("reminder", [TURN, STEP])
def test_a_reminder_is_in_the_very_next_prompt(reminder):
    assert assemble([user("q"), reminder]) == [user("q"), NOTE]


@pytest.mark.parametrize("step", [[calls("a"), result("a")], ANTHROPIC_STEP])
def test_a_turn_reminder_stays_through_its_turn_and_goes_with_the_next_prompt(step):
    history = [user("q1"), TURN, *step, assistant("a1")]
    assert assemble(history) == [user("q1"), NOTE, *step, assistant("a1")]
    assert assemble([*history, user("q2")]) == [user("q1"), *step, assistant("a1"), user("q2")]


def test_a_step_reminder_goes_with_the_next_reply_and_leaves_no_marker():
    assert assemble([user("q"), STEP, calls("a"), result("a")]) == [user("q"), calls("a"), result("a")]
    assert assemble([STEP, user("q")]) == [NOTE, user("q")]


@pytest.mark.parametrize("follower", [TURN, STEP, annotate(user("rules"), keep_last=["rules"]), system()])
def test_only_a_user_prompt_ends_a_turn(follower):
    assert prune([user("q"), TURN, follower]) == [user("q"), TURN, follower]


def test_a_user_message_with_only_tags_is_a_prompt():
    question = annotate(user("q"), tags=["question"])
    assert prune([TURN, question]) == [question]


def test_a_loop_that_counts_its_own_reminders_still_stops():
    history, prompts = [], []
    for question in ("q1", "q2"):
        history.append(user(question))
        for _ in range(10):
            history = prune(history)
            prompts.append(assemble(history))
            history.append(assistant("I am done."))
            if prompts[-1].count(NOTE) >= 3:
                break
            history.append(TURN)
    assert [prompt.count(NOTE) for prompt in prompts] == [0, 1, 2, 3] * 2


def test_a_stored_history_holds_no_reminder_after_the_turn_ended():
    rules = annotate(system("rules"), keep_last=["rules"])
    history = [rules, user("q"), TURN, assistant("a"), STEP]
    assert json.loads(json.dumps(prune(history, turn_ended=True))) == [rules, user("q"), assistant("a")]
    assert assemble(history, turn_ended=True) == [system("rules"), user("q"), assistant("a")]


def test_a_summary_sees_no_expiring_message():
    history = [annotate(system(), keep_last=["rules"]), user("q"), TURN, STEP]
    assert assemble(history, for_summary=True) == [system(), user("q")]


def test_keep_last_drops_earlier_messages_with_the_tag_in_either_list():
    tagged, first, second = (
        annotate(user("v0"), tags=["other", "rules"]),
        annotate(user("v1"), keep_last=["rules"]),
        annotate(user("v2"), keep_last=["rules"]),
    )
    assert prune([tagged, first, assistant("a"), second]) == [assistant("a"), second]


def test_keep_last_reaches_neither_unrelated_tags_nor_later_messages():
    history = [
        annotate(user("plan"), tags=["plan"]),
        annotate(user("style"), keep_last=["style"]),
        annotate(user("rules"), keep_last=["rules"]),
        annotate(user("later"), tags=["rules"]),
    ]
    assert prune(history) == history


def test_a_superseded_message_does_not_return_when_its_successor_expires():
    old, new = annotate(user("v1"), tags=["todo"]), annotate(user("v2"), expires="turn", keep_last=["todo"])
    assert prune([old, new, user("q")]) == [user("q")]


def test_a_lone_string_is_one_tag():
    todo = annotate(user("todo"), tags="todo")
    assert todo["freshspan"] == {"tags": ["todo"]}
    assert todo in prune([todo, annotate(user("tools"), keep_last="tools")])


@pytest.mark.parametrize("expires", ["never", "Turn", "", 0, False, ["turn"]])
def test_any_other_expiry_is_an_error(expires):
    with pytest.raises(ValueError, match="expires must be 'step' or 'turn'"):
        annotate(NOTE, expires=expires)
    with pytest.raises(ValueError, match="expires must be 'step' or 'turn'"):
        assemble([{**NOTE, "freshspan": {"expires": expires}}])


@pytest.mark.parametrize("stored", ["turn", {"expire": "turn"}])
def test_a_misspelt_stored_annotation_is_an_error(stored):
    with pytest.raises(ValueError, match="must be a dict of expires, tags, keep_last"):
        prune([{**NOTE, "freshspan": stored}])


def test_tags_are_strings():
    with pytest.raises(TypeError, match="tags must be a list of strings"):
        annotate(NOTE, tags=[1])


@pytest.mark.parametrize("thing", ["text", {"type": "text", "text": "a block"}])
def test_only_a_message_can_be_annotated(thing):
    with pytest.raises(TypeError, match="a message with a role"):
        annotate(thing, expires="turn")


@pytest.mark.parametrize("empty", [None, {}])
def test_an_empty_annotation_is_stripped_too(empty):
    assert assemble([{**NOTE, "freshspan": empty}]) == [NOTE]


def test_the_input_is_never_changed():
    history = [user("q"), calls("a", "b"), TURN, result("a"), result("stray"), *ANTHROPIC_STEP[:1], STEP]
    before = copy.deepcopy(history)
    prune(history, turn_ended=True)
    assemble(history)
    assert history == before
