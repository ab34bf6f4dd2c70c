"""One call counts once, however many instrumentors recorded it."""

import json
from itertools import count

import pytest
from langchain_openai import ChatOpenAI
from openinference.instrumentation.langchain import LangChainInstrumentor
from openinference.instrumentation.openai import OpenAIInstrumentor

from freshspan.prompts.catalog import Catalog
from freshspan.spans import Span
from support.chat import assistant, calls, result, user
from support.live import instrumented
from support.providers import Provider
from support.restoring import id_of, in_file, model_calls, restored, run
from support.rig import Rig

_ids = count(1)
_KEYS = {
    "kind": "openinference.span.kind",
    "model": "llm.model_name",
    "user": "user.id",
    "session": "session.id",
}
QUESTION, ANSWER = [user("q")], assistant("a")


def call(name, start, end, history=QUESTION, reply=ANSWER, *, parent=None, response_id=None, **attributes):
    attributes = {"openinference.span.kind": "LLM"} | {_KEYS[k]: v for k, v in attributes.items()}
    if history:
        attributes["input.value"] = json.dumps({"messages": history})
    if reply:
        attributes["output.value"] = json.dumps({"id": response_id, "choices": [{"message": reply}]})
    trace_id = parent.trace_id if parent else next(_ids)
    return Span(name, trace_id, next(_ids), parent.span_id if parent else 0, start, end, attributes)


def around(kind="CHAIN", parent=None):
    return call(kind, 1, 99, None, None, parent=parent, kind=kind)


def counted(*spans):
    return [each.span.name for each in Catalog(spans).model_calls()]


def test_nested_spans_are_one_call_also_with_a_chain_between_them():
    outer = call("outer", 0, 100)
    middle = call("middle", 2, 8, parent=(chain := around(parent=outer)))
    assert counted(outer, chain, middle, call("inner", 3, 7, parent=middle)) == ["outer"]


def test_of_two_records_the_one_that_tells_more_is_kept():
    for outer in (call("outer", 1, 9, None), call("outer", 1, 9, reply=None)):
        assert counted(outer, call("inner", 2, 8, parent=outer)) == ["inner"]
    outer = call("outer", 1, 9)
    assert counted(outer, call("inner", 2, 8, None, None, parent=outer)) == ["outer"]


def test_a_span_around_a_loop_of_calls_is_no_call():
    outer = call("loop", 1, 9)
    first = call("first", 2, 3, reply=calls("c"), parent=outer)
    second = call("second", 4, 5, [*QUESTION, calls("c"), result("c")], parent=outer)
    assert counted(outer, first, second) == ["first", "second"]


def test_other_calls_inside_a_call_count():
    outer = call("outer", 0, 100)
    guard = call("guard", 2, 3, [user("is it safe?")], assistant("yes"), parent=outer)
    helper = call("helper", 4, 5, reply=assistant("b"), parent=(tool := around("TOOL", outer)))
    assert counted(outer, guard, tool, helper) == ["outer", "guard", "helper"]


def test_a_leaked_context_does_not_make_a_repeated_question_one_call():
    first = call("first", 1, 2)
    assert counted(first, call("second", 3, 4, parent=first)) == ["first", "second"]


def test_spans_side_by_side_are_one_call():
    root = around()
    assert counted(root, call("llm", 2, 9, parent=root), call("llm", 3, 8, parent=root)) == ["llm"]
    assert counted(call("framework", 2, 9, session="s"), call("client", 3, 10)) == ["framework"]


@pytest.mark.parametrize(
    "differences",
    [
        ({"reply": assistant("a")}, {"reply": assistant("b")}),
        ({"response_id": "1"}, {"response_id": "2"}),
        ({"reply": calls("a")}, {"reply": calls("b")}),
        ({"history": [calls("a"), result("a", "1")]}, {"history": [calls("a"), result("a", "2")]}),
        ({"model": "small"}, {"model": "large"}),
        ({"user": "ann"}, {"user": "bob"}),
        ({"session": "1"}, {"session": "2"}),
    ],
)
def test_parallel_calls_with_one_prompt_are_not(differences):
    root = around()
    one, other = (
        call("llm", 2, 9, parent=root, **differences[0]),
        call("llm", 3, 8, parent=root, **differences[1]),
    )
    assert len(counted(root, one, other)) == 2


def test_nor_are_strangers_who_ask_and_hear_the_same_at_once():
    assert len(counted(*(call("llm", start, 100 - start) for start in range(1, 6)))) == 5
    twice = [call(name, start, 100 - start) for start in range(1, 6) for name in ("framework", "client")]
    assert len(counted(*twice)) == 5


@pytest.mark.parametrize("in_a_request", [False, True])
def test_langchains_instrumentor_beside_openais(tmp_path, in_a_request):
    rig, history = Rig(), []
    with (
        Provider().serve() as url,
        instrumented(LangChainInstrumentor, rig.provider),
        instrumented(OpenAIInstrumentor, rig.provider),
    ):
        model = ChatOpenAI(model="m", base_url=f"{url}/v1", api_key="unused")
        for turn in range(3):
            history.append(user(f"Question {turn}"))
            if in_a_request:
                with rig.span("request"):
                    history.append(model.invoke(history))
            else:
                history.append(model.invoke(history))
    path = in_file(tmp_path / "in", rig.spans)
    assert len(model_calls(rig.spans)) == 6
    assert [len(record["messages"]) for record in restored(path, "messages")] == [2, 4, 6]
    assert json.loads(run("report", path, "--json").stdout)["model_calls"] == 3
    for span in model_calls(rig.spans)[-2:]:
        shown = run("show", id_of(span), path, "--diff").stdout
        assert shown.startswith("call 3, ") and "changes since call 2, " in shown


def test_hidden_prompts_are_left_out_and_counted(tmp_path):
    rig = Rig()
    for _ in range(2):
        rig.emit({"openinference.span.kind": "LLM", "input.value": "__REDACTED__"})
    path = in_file(tmp_path / "in", rig.spans)
    assert "only 2 calls whose prompt" in run("restore", path, "--format", "messages", "-o", "-").stderr
    rig.call(QUESTION)
    written = run("restore", in_file(path, rig.spans), "--format", "messages", "-o", "-")
    assert (written.exit_code, len(written.stdout.splitlines())) == (0, 1)
    assert "Left out: 2 calls whose prompt the instrumentor hid" in written.stderr
