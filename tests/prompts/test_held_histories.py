"""Histories that the provider holds: the Responses API's `previous_response_id` and `conversation`."""

import json

import pytest

from support.chat import flat, system, user
from support.restoring import id_of, in_file, restored, run
from support.rig import Rig


def respond(rig, said, response_id, tenant=None, **request):
    output = [
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": f"re {said}"}]}
    ]
    history = [system(request["instructions"])] if "instructions" in request else []
    return rig.emit(
        {
            "openinference.span.kind": "LLM",
            "input.value": json.dumps({"input": said, **request}),
            "output.value": json.dumps({"id": response_id, "object": "response", "output": output}),
            **flat([*history, user(said)]),
            **(tenant or {}),
        }
    )


@pytest.fixture
def prompts(tmp_path):
    """Each call's prompt as its texts, and why it is incomplete."""

    def read(spans, *more, exit_code=0):
        records = restored(
            in_file(tmp_path / "in", spans), "messages", "--reply-apart", *more, exit_code=exit_code
        )
        return [([m["content"] for m in each["messages"]], each.get("incomplete")) for each in records]

    return read


@pytest.mark.parametrize("key", ["user.id", "session.id"])
def test_a_repeated_response_id_stays_with_its_tenant(prompts, key):
    rig = Rig()
    for name in ("ann", "bob"):
        respond(rig, name, "r1", {key: name})
    for name in ("ann", "bob", "eve"):
        respond(rig, "who?", "r2", {key: name}, previous_response_id="r1")
    ann, bob, eve = prompts(rig.spans, exit_code=1)[2:]
    assert (ann, bob) == ((["ann", "re ann", "who?"], None), (["bob", "re bob", "who?"], None))
    assert eve[0] == ["who?"] and "no earlier span" in eve[1]


def test_a_prompt_takes_nothing_from_a_later_call(prompts):
    rig, session = Rig(), {"session.id": "s"}
    respond(rig, "lost start", "r2", session, previous_response_id="r1")
    respond(rig, "one", "r1", session)
    respond(rig, "two", "r3", session, previous_response_id="r1")
    respond(rig, "later", "r1", session)
    found = prompts(reversed(rig.spans), exit_code=1)
    assert found[0][0] == ["lost start"] and found[0][1]
    assert found[2] == (["one", "re one", "two"], None)


def test_an_id_that_anonymous_calls_share_is_followed_only_within_a_trace(prompts):
    rig = Rig()
    with rig.span("request"):
        respond(rig, "ann", "r1")
        with rig.span("request", context={}):
            respond(rig, "bob", "r1")
        respond(rig, "who?", "r2", previous_response_id="r1")
    respond(rig, "and I?", "r3", previous_response_id="r1")
    in_trace, apart = prompts(rig.spans, exit_code=1)[2:]
    assert in_trace == (["ann", "re ann", "who?"], None)
    assert apart[0] == ["and I?"] and "several calls" in apart[1]


def test_instructions_are_not_held(prompts):
    rig = Rig()
    respond(rig, "one", "r1", instructions="old")
    respond(rig, "two", "r2", instructions="new", previous_response_id="r1")
    assert prompts(rig.spans)[1] == (["new", "one", "re one", "two"], None)


def test_a_call_that_continues_a_hidden_one_is_incomplete(prompts):
    rig = Rig()
    rig.emit({"openinference.span.kind": "LLM", "gen_ai.response.id": "r1"})
    respond(rig, "two", "r2", previous_response_id="r1")
    assert "incomplete span" in prompts(rig.spans, exit_code=1)[0][1]


@pytest.mark.parametrize("written", [lambda name: name, lambda name: {"id": name}])
def test_a_conversation_is_followed_and_never_called_complete(prompts, tmp_path, written):
    rig = Rig()
    for number, name in enumerate("ababa"):
        last = respond(rig, f"{name}{number}", f"r{number}", conversation=written(name))
    found = prompts(rig.spans, exit_code=1)
    assert found[-1][0] == ["a0", "re a0", "a2", "re a2", "a4"]
    assert all("may have items that no span records" in why for _, why in found)
    assert prompts(rig.spans, "--span", id_of(last), exit_code=1) == found[-1:]
    path = in_file(tmp_path / "in", rig.spans)
    assert [len(each["steps"]) for each in restored(path, "atif", exit_code=1)] == [6, 4]
    shown = run("show", id_of(last), path)
    assert shown.exit_code == 1
    assert "5 messages, 1 on this span, INCOMPLETE" in shown.stdout and "    re a2\n" in shown.stdout
