"""The real clients, with their own reply objects in the history."""

import json

import pytest

from freshspan.lifetimes import annotate, assemble
from support.chat import result, user
from support.ordering import answers, assert_anthropic_accepts, assert_openai_accepts
from support.providers import Provider

NOTE = user("Update the todo list.")
STEP, TURN = annotate(NOTE, expires="step"), annotate(NOTE, expires="turn", tags=["todo"])


@pytest.fixture
def provider():
    return Provider(lambda request, number: [("lookup", {"query": "a"}), ("lookup", {"query": "b"})])


def ask_openai(provider, messages):
    return provider.openai().chat.completions.create(model="m", messages=messages).choices[0].message


def ask_anthropic(provider, messages):
    return provider.anthropic().messages.create(model="m", max_tokens=9, messages=messages)


def sent(provider):
    """The last request's messages as text, in which the order of members shows."""
    assert "freshspan" not in json.dumps(provider.requests[-1])
    return json.dumps(provider.requests[-1]["messages"])


def test_openai_gets_a_repaired_request_with_no_annotation(provider):
    reply = ask_openai(provider, [user("q")])
    answer = result(reply.tool_calls[1].id)
    ask_openai(provider, assemble([user("q"), STEP, reply, TURN, annotate(answer, keep_last=["page"])]))
    repaired = {"role": "assistant", "content": None, "tool_calls": [reply.tool_calls[1].to_dict()]}
    assert json.loads(sent(provider)) == [user("q"), repaired, answer, NOTE]
    assert_openai_accepts(json.loads(sent(provider)))


@pytest.mark.parametrize("keep", [lambda reply: reply, lambda r: {"role": "assistant", "content": r.content}])
def test_anthropic_gets_a_repaired_request_with_no_annotation(provider, keep):
    reply = ask_anthropic(provider, [user("q")])
    answer = answers(reply.content[1].id)
    history = [user("q"), STEP, keep(reply), TURN, annotate(answer, keep_last=["page"])]
    ask_anthropic(provider, assemble(history))
    repaired = {"role": "assistant", "content": [reply.content[1].to_dict()]}
    assert json.loads(sent(provider)) == [user("q"), repaired, answer, NOTE]
    assert_anthropic_accepts(json.loads(sent(provider)))


def test_openai_gets_the_same_bytes_for_a_reply_object_annotated_or_not(provider):
    reply = ask_openai(provider, [user("q")])
    results = [result(call.id) for call in reply.tool_calls]
    ask_openai(provider, [reply, *results])
    untouched = sent(provider)
    assert assemble([reply, *results])[0] is reply
    stored = json.loads(json.dumps(annotate(reply, tags=["plan"])))
    for message in (reply, stored, type(reply).model_validate(stored)):
        ask_openai(provider, assemble([message, *results]))
        assert sent(provider) == untouched


def test_anthropic_gets_the_same_bytes_however_the_reply_is_kept(provider):
    reply = ask_anthropic(provider, [user("q")])
    usual, results = {"role": "assistant", "content": reply.content}, answers(*(b.id for b in reply.content))
    ask_anthropic(provider, [usual, results])
    untouched = sent(provider)
    assert assemble([usual, results])[0] is usual
    for message in (usual, reply, json.loads(json.dumps(annotate(reply, tags=["plan"])))):
        ask_anthropic(provider, assemble([message, results]))
        assert sent(provider) == untouched
