from operator import is_

import pytest
from hypothesis import given
from hypothesis import strategies as st

from freshspan.lifetimes import annotate, assemble, prune
from support.chat import assistant, calls, result, user
from support.ordering import answers, assert_anthropic_accepts, assert_openai_accepts, uses

IDS = st.lists(st.sampled_from("abc"), min_size=1, unique=True)
TAGS = st.lists(st.sampled_from(["todo", "rules", "plan"]), max_size=2)
LIFETIMES = st.fixed_dictionaries(
    {}, optional={"expires": st.sampled_from(["step", "turn"]), "tags": TAGS, "keep_last": TAGS}
)
# System messages move for Claude's sake, which test_claude.py covers. OpenAI's `developer` never does.
SPEECH = st.sampled_from([user, assistant]).map(lambda say: say("words"))
DEVELOPER = st.just({"role": "developer", "content": "words"})
OPENAI = SPEECH | DEVELOPER | IDS.map(lambda ids: calls(*ids)) | st.sampled_from("abc").map(result)
ANTHROPIC = SPEECH | IDS.map(lambda ids: uses(*ids)) | IDS.map(lambda ids: answers(*ids))


def histories(messages):
    annotated = st.builds(lambda message, lifetime: annotate(message, **lifetime), messages, LIFETIMES)
    unnumbered = st.lists(messages | annotated, max_size=14)
    return unnumbered.map(lambda history: [m | {"name": n} for n, m in enumerate(history)])


ANY_HISTORY = histories(OPENAI) | histories(ANTHROPIC)


@given(ANY_HISTORY, st.booleans())
def test_prune_is_idempotent_and_keeps_the_order(history, turn_ended):
    pruned = prune(history, turn_ended)
    assert prune(pruned, turn_ended) == pruned
    assert pruned == [message for message in history if message in pruned]
    assert all(message in pruned for message in history if "freshspan" not in message)


@given(ANY_HISTORY)
def test_pruning_after_every_message_equals_pruning_once(history):
    stored = []
    for message in history:
        stored = prune([*stored, message])
    assert stored == prune(history)


@given(ANY_HISTORY)
def test_assemble_moves_nothing_but_results(history):
    spoken = [message["name"] for message in assemble(history) if message.get("content") == "words"]
    assert spoken == [message["name"] for message in prune(history) if message.get("content") == "words"]


@pytest.mark.parametrize(
    ("messages", "assert_accepts"), [(OPENAI, assert_openai_accepts), (ANTHROPIC, assert_anthropic_accepts)]
)
@given(data=st.data())
def test_any_history_becomes_a_request_that_the_provider_accepts(messages, assert_accepts, data):
    request = assemble(data.draw(histories(messages)))
    assert_accepts(request)
    assert not any("freshspan" in message for message in request)
    assert assemble(request) == request


@pytest.mark.parametrize("messages", [OPENAI, ANTHROPIC])
@given(data=st.data())
def test_reminders_anywhere_make_no_difference_to_the_repair(messages, data):
    history = data.draw(st.lists(messages, max_size=12))
    reminded, note = list(history), user("reminder")
    for expires in data.draw(st.lists(st.sampled_from(["step", "turn"]), max_size=5)):
        reminded.insert(data.draw(st.integers(0, len(reminded))), annotate(note, expires=expires))
    fillers = (note, user("Continue."))
    repaired = [[m for m in assemble(each) if m not in fillers] for each in (reminded, history)]
    assert repaired[0] == repaired[1]


@pytest.mark.parametrize(
    "step",
    [lambda ids: [calls(*ids), *map(result, ids[::-1])], lambda ids: [uses(*ids), answers(*ids[::-1])]],
)
@given(data=st.data())
def test_a_plain_well_formed_history_comes_out_as_the_same_objects(step, data):
    parts = data.draw(st.lists(SPEECH.map(lambda message: [message]) | IDS.map(step)))
    history = [message for part in parts for message in part]
    request = assemble(history)
    assert len(request) == len(history)
    assert all(map(is_, request, history))
