"""Spans that no table knows: those that hold a conversation are bounded and read, and no other is touched."""

import json
from itertools import product

import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import freshspan
from freshspan.prompts import is_model_call, read_prompt
from freshspan.proxy.sending.opening import mentions_genai
from support.proxy import running_proxy
from support.proxy_ends import post, scripted_backend
from support.restoring import id_of, in_file, restored, run
from support.rig import Rig, Sink, contents, wire_bytes
from support.stored import bounded

J = json.dumps


def words(seed):
    return f"{seed}: " + " ".join(f"it's {seed}-{n}" for n in range(60))


def history(turn):
    messages = [{"role": "system", "content": "Be brief, and never invent an order number."}]
    for n in range(1, turn + 1):
        messages += [
            {"role": "user", "content": words(f"q{n}")},
            {"role": "assistant", "content": words(f"a{n}")},
        ]
    return messages[:-1]


def langchain_repr(messages):
    classes = {"system": "SystemMessage", "user": "HumanMessage", "assistant": "AIMessage"}
    return "[" + ", ".join(f"{classes[m['role']]}(content={m['content']!r}, id=None)" for m in messages) + "]"


def flat(prefix, messages):
    return {f"{prefix}.{n}.{name}": value for n, m in enumerate(messages) for name, value in m.items()}


#: For a history, the span's attributes and its events.
FORMS = {
    "json": lambda h: ({"app.conversation": J(h)}, []),
    "indented json": lambda h: ({"prompt": J(h, indent=2)}, []),
    "content first": lambda h: ({"prompt": J(h, sort_keys=True)}, []),
    "request body": lambda h: ({"http.request.body": J({"model": "m", "messages": h})}, []),
    "deep": lambda h: ({"acme:input": J({"args": [{"request": {"history": h}}]})}, []),
    "named like a reply": lambda h: ({"chat.completion.request": J({"messages": h})}, []),
    "speakers": lambda h: ({"log": J([{"speaker": m["role"], "text": m["content"]} for m in h])}, []),
    "pairs": lambda h: ({"log": J([[m["role"], m["content"]] for m in h])}, []),
    "strings of json": lambda h: ({"app.messages": [J(m) for m in h]}, []),
    "strings by role": lambda h: ({"app.messages": [J({m["role"]: m["content"]}) for m in h]}, []),
    "labelled strings": lambda h: ({"app.messages": [f"{m['role']}: {m['content']}" for m in h]}, []),
    "strings of reprs": lambda h: ({"app.messages": [str(m) for m in h]}, []),
    "json of strings": lambda h: ({"app.messages": J([J(m) for m in h])}, []),
    "repr": lambda h: ({"messages": str(h)}, []),
    "repr under a known key": lambda h: ({"input.value": str({"model": "m", "messages": h})}, []),
    "repr of objects": lambda h: ({"messages": langchain_repr(h)}, []),
    "flat": lambda h: (flat("chat.messages", h), []),
    "event": lambda h: ({}, [("started", {}), ("prompt", {"messages": J(h)})]),
    "request in an event": lambda h: ({}, [("request", {"body": J({"messages": h})})]),
    "repr in an event": lambda h: ({}, [("request", {"body": str(h)})]),
    "strings in an event": lambda h: ({}, [("data", {"input": [J({m["role"]: m["content"]}) for m in h]})]),
    "with the whole of it as the result": lambda h: (
        {"fn.args": J({"messages": h}), "fn.result": J([*h, {"role": "assistant", "content": "Done."}])},
        [],
    ),
}
#: A layout cannot name these places, so they get no window.
FORMS_WITHOUT_A_WINDOW = {
    "second argument": lambda h: ({"fn.args": J(["client", h])}, []),
    "under an id": lambda h: ({"state": J({"thread-17": h})}, []),
    "an event for each": lambda h: ({}, [("message", m) for m in h]),
}


def played(form, turns, session="s", **options):
    rig = Rig(resend=False, **options)
    for turn in range(1, turns + 1):
        attributes, events = form(history(turn))
        rig.emit({**attributes, **({"session.id": session} if session else {})}, events)
    return rig


@pytest.mark.parametrize("window", ["turn", "delta"])
@pytest.mark.parametrize("session", ["s", None])
@pytest.mark.parametrize("name", FORMS)
def test_each_call_costs_the_same_and_restores(name, session, window, caplog):
    rig = played(FORMS[name], 20, session, window=window)
    rig.assert_restores()
    assert rig.freshness == "F" + "s" * 19
    assert wire_bytes(rig.spans[-1:]) < 1.1 * wire_bytes(rig.spans[4:5])
    assert words("q20").replace("'", "")[-20:] in str(contents(rig.spans[-1])).replace("\\", "").replace(
        "'", ""
    )
    assert not caplog.records


@pytest.mark.parametrize("name", FORMS_WITHOUT_A_WINDOW)
def test_without_a_window_the_repeats_still_go(name):
    rig = played(FORMS_WITHOUT_A_WINDOW[name], 20)
    rig.assert_restores()
    assert wire_bytes(rig.spans) < wire_bytes(rig.stock.delivered) / 4


@pytest.mark.parametrize("window", ["turn", "delta"])
@pytest.mark.parametrize("name", FORMS | FORMS_WITHOUT_A_WINDOW)
def test_the_commands_read_and_count_it(tmp_path, name, window):
    stock = played((FORMS | FORMS_WITHOUT_A_WINDOW)[name], 4, window="full").spans
    path = in_file(tmp_path / "spans", spans := bounded(stock, window=window))
    assert "freshspan.layout" in spans[-1].attributes
    records = restored(path, "messages")
    assert [record["messages"][: 2 * n] for n, record in enumerate(records, 1)] == list(
        map(history, (1, 2, 3, 4))
    )
    shown = run("show", id_of(stock[-1]), path)
    assert shown.exit_code == 0
    assert "8 messages" in shown.stdout
    assert words("q1") in shown.stdout


@pytest.mark.parametrize("name", FORMS | FORMS_WITHOUT_A_WINDOW)
def test_the_proxy_opens_it(name):
    for span in played((FORMS | FORMS_WITHOUT_A_WINDOW)[name], 2, window="full").spans:
        assert mentions_genai(encode_spans([span]).SerializeToString())


@pytest.mark.parametrize("name", FORMS)
def test_a_gap_shows_and_leaves_it_readable(tmp_path, name):
    last = played(FORMS[name], 3, window="delta").spans[-1:]
    (record,) = restored(in_file(tmp_path / "last", last), "messages", exit_code=1)
    assert [message["role"] for message in record["messages"][:2]] == ["assistant", "user"]
    assert record["messages"][0]["content"].startswith("[freshspan: 4 messages missing]")


#: Other rules go by these words in a name. None may cut into a list that a ledger numbers.
KEYS = (
    *("app.tools", "system.input", "app.output", "output.value"),
    *("llm.prompts.0.text", "genkit:input", "genkit:output"),
)


@pytest.mark.parametrize("options", [{}, {"window": "delta", "share_within": "service"}])
@pytest.mark.parametrize("kind", [None, "CHAIN", "AGENT"])
def test_whatever_the_name_and_the_kind_it_restores(kind, options):
    rig = Rig(resend=False, **options)
    writers = (
        J,
        str,
        lambda h: J({"messages": h}),
        lambda h: J({"request": {"messages": h}}),
        lambda h: list(map(J, h)),
    )
    for session, (key, write, event) in enumerate(product(KEYS, writers, (None, "log", "gen_ai.content"))):
        for turn in (1, 2, 3):
            said = {key: write(history(turn))}
            own = {"session.id": str(session)} | ({"openinference.span.kind": kind} if kind else {})
            if event:
                rig.emit(own, [(event, said)])
            else:
                rig.emit(own | said)
    rig.assert_restores()


@pytest.mark.parametrize("key", ["tools.request", "system.input", "app.output"])
def test_whatever_the_name_a_question_is_not_shared_across_sessions(key):
    rig = Rig(window="delta", share_within="service")
    for session in range(6):
        rig.emit({"session.id": str(session), key: J({"messages": history(1)})})
    assert "q1-59" in str(dict(rig.spans[-1].attributes))


def through_the_exporter(spans):
    exporter = freshspan.FreshnessSpanExporter(sink := Sink())
    for span in spans:
        exporter.export([span])
    return sink.delivered


def through_instrument(spans):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(sink := InMemorySpanExporter()))
    freshspan.instrument()
    try:
        for span in spans:
            with provider.get_tracer("test").start_as_current_span(
                "call", attributes=span.attributes
            ) as live:
                for event in span.events:
                    live.add_event(event.name, event.attributes)
    finally:
        freshspan.uninstrument()
    return sink.get_finished_spans()


def through_the_proxy(spans):
    with scripted_backend() as backend, running_proxy(backend.url) as proxy:
        for span in spans:
            assert post(proxy, [span]).ok
        return backend.stored()


@pytest.mark.parametrize("send", [through_the_exporter, through_instrument, through_the_proxy])
def test_each_interface_bounds_it(send):
    names = ("request body", "repr", "flat", "strings in an event")
    stock = [span for name in names for span in played(FORMS[name], 4, name, window="full").spans]
    spans = send(stock)
    assert [span.attributes["freshspan.omitted"] > 0 for span in spans] == [False, True, True, True] * 4
    for was, got in zip(stock, freshspan.restore(spans), strict=True):
        assert dict(got.attributes) == dict(was.attributes)
        assert [dict(each.attributes) for each in got.events] == [
            dict(each.attributes) for each in was.events
        ]


def test_report_counts_it(tmp_path):
    path = in_file(tmp_path / "spans", played(FORMS["strings in an event"], 5, window="full").spans)
    assert "5 model calls" in run("report", path).stdout


def test_an_array_of_strings_on_a_chain_span_gets_a_window():
    rig = played(lambda h: ({"openinference.span.kind": "CHAIN", "state": [J(m) for m in h]}, []), 10)
    rig.assert_restores()
    assert len(rig.spans[-1].attributes["state"]) < 5
    assert not is_model_call(rig.spans[-1])


@pytest.mark.parametrize(
    "attributes",
    [
        {"reply": "It has shipped."},
        {"app.response": J({"choices": [{"message": {"role": "assistant", "content": "It has shipped."}}]})},
        {"fn.output": J([*history(1), {"role": "assistant", "content": "It has shipped."}])},
        {"response.code": "OK", "answer": str({"role": "assistant", "content": "It has shipped."})},
    ],
)
def test_the_reply_the_model_and_the_tokens_under_plain_names(attributes):
    span = Rig(window="full").emit(
        {"messages": J(history(1)), "model": "m", "prompt_tokens": 7, **attributes}
    )
    prompt = read_prompt(span)
    assert (prompt.reply.text, prompt.model, prompt.tokens.prompt) == ("It has shipped.", "m", 7)


def test_an_applications_span_around_its_model_call_is_no_second_call(tmp_path):
    rig = Rig(window="full")
    for turn in (1, 2):
        attributes = {"http.request.body": J({"messages": history(turn)}), "session.id": "s"}
        with rig.span("POST /chat", attributes), rig.agent():
            rig.call(history(turn))
    assert len(restored(in_file(tmp_path / "spans", rig.spans), "messages")) == 2


LONG = "the same long remark, again and again " * 20
ORDINARY = {
    "users": J(
        [{"id": n, "name": LONG, "role": role} for n, role in enumerate(("user", "system", "assistant"))]
    ),
    "users and admins": J([{"role": role, "content": LONG} for role in ("user", "admin", "admin")]),
    "one user": J({"role": "user", "content": LONG}),
    "comments": J({"comments": [{"role": "user", "content": LONG, "votes": n} for n in range(3)]}),
    "mentions": J(
        [
            {"type": "user", "text": "@ann"},
            {"type": "system", "text": "joined"},
            {"type": "user", "text": LONG},
        ]
    ),
    "a page's elements": J([{"role": role, "content": LONG} for role in ("button", "dialog", "user")]),
    "an http log": J([{"type": "request", "content": LONG}, {"type": "response", "content": LONG}]),
    "cpu times": J([{"system": 0.5}, {"user": 2.5}]),
    "labels": ["system: linux", "user: ann"],
    "roles": ["user", "assistant"],
    "three roles": ["system", "user", "assistant"],
    "grants": J([["user", "read"], ["admin", "write"]]),
    "staff": J([{"role": "assistant", "name": "Bo"}, {"role": "user", "name": "Ann"}]),
    "sql": f"SELECT content FROM messages WHERE role = 'user' OR role = 'assistant' -- {LONG}",
    "sql with json": f"INSERT INTO chats VALUES ('{J(history(2))}')",
    "a log line": f"[INFO] role: 'user', 'assistant' {LONG}",
    "cut short": J(history(2))[:-40],
    "deep": '{"role": "user", "content": ' + "[" * 5000 + "]" * 5000 + "}",
}


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_span_stays_as_it_came(name, caplog):
    rig, attributes = (
        Rig(window="delta"),
        {"http.response.body": ORDINARY[name], "note": LONG, "user.role": "user"},
    )
    with rig.span("parent", {"session.id": "s"}):
        for _ in range(3):
            rig.emit(attributes, [("log", attributes)])
    assert list(map(contents, rig.spans)) == list(map(contents, rig.stock.delivered))
    assert not any(map(is_model_call, rig.spans))
    assert not caplog.records
