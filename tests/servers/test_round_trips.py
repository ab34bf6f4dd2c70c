"""Bounded spans go into a real server, and the originals come back."""

import json
from itertools import islice

import pytest
from opentelemetry.trace import SpanKind, Status, StatusCode

from freshspan import MissingSpansError
from freshspan.demo import script
from freshspan.demo.player import Player
from freshspan.sources import Jaeger, Phoenix, SourceError, read_spans
from support.backends import GrpcJaeger, RealJaeger, RealPhoenix, command, hex_id, twin
from support.chat import dialogue, llm_attributes, raw_messages, tool
from support.forms import FORMS, sdk_keeps_structured_values
from support.replay import replay
from support.rig import wire_bytes

pytestmark = pytest.mark.servers

#: What Phoenix works out from `gen_ai.*`, in full, and stores as if it had been sent.
PHOENIX_ADDS = (
    *("llm.model_name", "llm.provider", "llm.system", "llm.invocation_parameters", "llm.finish_reason"),
    *("llm.token_count.", "llm.output_messages.", "llm.tools.", "output.", "tool."),
    *("openinference.span.kind", "session.id"),
)


@pytest.fixture(params=[RealPhoenix, RealJaeger, GrpcJaeger])
def backend(request):
    return request.param()


def assert_originals(fetched, originals, backend):
    by_id = {hex_id(span): span for span in originals}
    assert sorted(map(hex_id, fetched)) == sorted(by_id)
    for span in fetched:
        original, attributes = by_id[hex_id(span)], dict(span.attributes)
        if isinstance(backend, RealPhoenix) and any(key.startswith("gen_ai.") for key in attributes):
            attributes = {
                k: v
                for k, v in attributes.items()
                if k in original.attributes or not k.startswith(PHOENIX_ADDS)
            }
        assert attributes == dict(original.attributes)
        assert [(e.name, dict(e.attributes)) for e in span.events] == [
            (e.name, dict(e.attributes)) for e in original.events
        ]
        assert (span.name, span.context.trace_id) == (original.name, original.context.trace_id)
        assert (span.parent and span.parent.span_id) == (original.parent and original.parent.span_id)
        assert abs(span.start_time - original.start_time) <= 1000


def converse(backend, turns, session="s", padding=0, **options):
    rig = backend.rig(**options)
    for turn in range(1, turns + 1):
        rig.call(dialogue(turn, "é “😀” <b>", padding), tools=[tool("lookup")], session=session)
    return rig


@pytest.mark.parametrize("window", ["turn", "delta"])
def test_an_openinference_conversation(backend, window):
    rig = converse(backend, 8, window=window)
    backend.send(rig.spans)
    assert rig.freshness == "Fsssssss"
    assert_originals(backend.source.fetch(session="s"), rig.stock.delivered, backend)


@pytest.mark.parametrize("window", ["turn", "delta"])
def test_a_gen_ai_conversation_keeps_no_short_derived_list(backend, window):
    rig = backend.rig(window=window)
    for turn in range(1, 7):
        messages = [
            {"role": m["role"], "parts": [{"type": "text", "content": m["content"]}]}
            for m in dialogue(turn)[1:]
        ]
        rig.emit(
            {
                "gen_ai.operation.name": "chat",
                "gen_ai.conversation.id": "s",
                "gen_ai.system_instructions": json.dumps([{"type": "text", "content": "Be exact. " * 20}]),
                "gen_ai.tool.definitions": json.dumps([{"type": "function", **tool("lookup")["function"]}]),
                "gen_ai.input.messages": json.dumps(messages),
                "gen_ai.usage.input_tokens": 100 * turn,
                "gen_ai.request.temperature": 0.5,
                "gen_ai.response.finish_reasons": ["stop"],
            }
        )
    backend.send(rig.spans)
    assert rig.freshness == "Fsssss"
    assert_originals(backend.source.fetch(session="s"), rig.stock.delivered, backend)


@pytest.mark.parametrize("window", ["turn", "delta"])
def test_a_framework_that_repeats_its_state_on_every_span(backend, window):
    rig = backend.rig(window=window)
    Player(rig.tracer).play(islice(script.turns(), 4))
    backend.send(rig.spans)
    originals = rig.stock.delivered
    assert wire_bytes(rig.spans) < wire_bytes(originals) * 0.7
    assert_originals(backend.source.fetch(session=originals[0].attributes["session.id"]), originals, backend)
    for kind in ("AGENT", "CHAIN", "TOOL", "LLM"):
        *_, last = (span for span in originals if span.attributes["openinference.span.kind"] == kind)
        assert_originals(backend.source.fetch(span=hex_id(last)), [last], backend)


@pytest.mark.parametrize("window", ["turn", "delta"])
@pytest.mark.parametrize("stack", ["langchain", "pydantic-ai", "agents/dspy", "agents/strands"])
def test_what_a_real_framework_wrote(backend, stack, window):
    """A server changes some values of its own accord, so the same spans unbounded are the measure."""
    rig, unbounded = backend.rig(window=window), type(backend)()
    replay(rig.tracer, stack)
    backend.send(rig.spans)
    unbounded.send([twin(span, unbounded.resource) for span in rig.stock.delivered])

    assert wire_bytes(rig.spans) < wire_bytes(rig.stock.delivered)
    restored = {span.context.span_id: span for span in backend.source.fetch()}
    expected = {span.context.span_id ^ 1: span for span in unbounded.source.fetch()}
    assert restored.keys() == expected.keys()
    for original in rig.stock.delivered:
        ours, theirs = restored[original.context.span_id], expected[original.context.span_id]
        # Attributes that Phoenix derived from a bounded history are left out, but none may be wrong.
        keys = {*original.attributes, *ours.attributes}
        assert dict(ours.attributes) == {key: each for key, each in theirs.attributes.items() if key in keys}
        assert [dict(each.attributes) for each in ours.events] == [dict(e.attributes) for e in theirs.events]


@pytest.mark.parametrize("window", ["turn", "delta"])
def test_a_later_catch_up_mends_a_span_that_the_server_lost(backend, window):
    rig = converse(backend, 9, window=window)
    backend.send(rig.spans[:2] + rig.spans[3:])
    assert_originals(backend.source.fetch(span=hex_id(rig.spans[3])), [rig.stock.delivered[3]], backend)


def test_a_ledger_over_more_traces_than_a_page_or_a_search_holds(backend):
    rig = converse(backend, 230)
    backend.send(rig.spans)
    assert len({span.context.trace_id for span in rig.spans}) == 230
    assert rig.freshness.count("F") == 1
    last = rig.stock.delivered[-1]
    assert_originals(backend.source.fetch(span=hex_id(last)), [last], backend)
    assert_originals(backend.source.fetch(trace=f"{last.context.trace_id:x}"), [last], backend)
    assert_originals(backend.source.fetch(), rig.stock.delivered, backend)


@pytest.mark.parametrize("name", FORMS)
def test_each_form_of_history(backend, name):
    form, rig = FORMS[name], backend.rig()
    if form.is_structured and not sdk_keeps_structured_values():
        pytest.skip("this SDK drops structured values")
    for turn in range(1, 5):
        attributes, events = form.write(dialogue(turn, padding=200))
        rig.emit({**attributes, "session.id": "s"}, events)
    backend.send(rig.spans)
    assert wire_bytes(rig.spans[-1:]) < wire_bytes(rig.stock.delivered[-1:])
    fetched = backend.source.fetch()
    assert [form.read(span) for span in fetched] == [form.read(span) for span in rig.stock.delivered]


def test_messages_sent_ahead_in_history_spans(backend):
    rig = backend.rig(max_request_bytes=20_000)
    rig.call(dialogue(40, padding=500), session="s")
    rig.call(dialogue(41, padding=500), session="s")
    backend.send(rig.spans)
    assert sum(span.name == "freshspan.history" for span in rig.spans) > 2
    for original in rig.stock.delivered:
        assert_originals(backend.source.fetch(span=hex_id(original)), [original], backend)
    assert_originals(backend.source.fetch(session="s"), rig.stock.delivered, backend)


def test_sparse_indices_and_metadata_come_back(backend):
    rig, metadata = backend.rig(), {"codes": {"404": 1}, "steps": [{"n": 1}, {"n": 2}], "tags": ["a"]}
    for turn in range(1, 5):
        attributes = {
            k.replace("input_messages.", "input_messages.1"): v
            for k, v in llm_attributes(dialogue(turn), session="s").items()
        }
        rig.emit({**attributes, "metadata": json.dumps(metadata)})
    backend.send(rig.spans)
    assert_originals(backend.source.fetch(), rig.stock.delivered, backend)


@pytest.mark.parametrize("session", ["123", 123, "true", 'a:b "c" & d=%20', "séance 会話", "é/1"])
def test_a_session_is_found_by_an_ancestor_and_apart_from_others(backend, session):
    rig = backend.rig()
    for each in ("other", session):
        for turn in (1, 2):
            with rig.agent(session=each):
                rig.call(dialogue(turn))
    backend.send(rig.spans)
    fetched = backend.source.fetch(session=str(session))
    assert sorted(map(hex_id, fetched)) == sorted(map(hex_id, rig.stock.delivered[4:]))
    assert raw_messages(fetched[-1]) == dialogue(2)
    assert len(backend.source.fetch(session=str(session), span=hex_id(fetched[-1]))) == 1


def test_a_span_that_the_server_lacks_is_named(backend):
    rig = converse(backend, 5)
    backend.send(rig.spans[:2] + rig.spans[3:])
    with pytest.raises(MissingSpansError) as raised:
        backend.source.fetch(span=hex_id(rig.spans[-1]))
    assert list(raised.value.missing_calls.values()) == [[range(3, 4)]]
    (partial,) = backend.source.fetch(span=hex_id(rig.spans[-1]), partial=True)
    assert partial.attributes["freshspan.missing"] == 2
    assert "3" in command("restore", *backend.arguments, "--session", "s", "-o", "-", status=1).stderr


def test_ids_that_match_nothing(backend):
    backend.send(converse(backend, 1).spans)
    for selector in ("span", "trace", "session"):
        with pytest.raises(SourceError, match=f"found no {selector} 0*abc in"):
            backend.source.fetch(**{selector: "abc"})


def test_wrong_addresses_get_plain_messages():
    phoenix, jaeger = RealPhoenix(), RealJaeger()
    with pytest.raises(SourceError, match=f"has no project {phoenix.name}"):
        phoenix.source.fetch()
    with pytest.raises(SourceError, match="check the address"):
        Phoenix(jaeger.url).fetch()
    with pytest.raises(SourceError, match="address"):
        Jaeger(phoenix.url).fetch()


def test_a_phoenix_project_with_a_slash_in_its_name():
    phoenix = RealPhoenix(f"team/{RealPhoenix().name} #1")
    rig = converse(phoenix, 2)
    phoenix.send(rig.spans)
    assert_originals(phoenix.source.fetch(), rig.stock.delivered, phoenix)


def test_jaeger_gives_back_status_kind_scope_and_resource_and_a_repeated_span_once():
    jaeger = RealJaeger()
    rig = jaeger.rig()
    with rig.span("failing", kind=SpanKind.CLIENT) as span:
        span.set_status(Status(StatusCode.ERROR, "rate limited"))
    jaeger.exporter().export(rig.spans)
    jaeger.send(rig.spans)
    (fetched,) = Jaeger(jaeger.url).fetch(trace=f"{span.context.trace_id:032x}")
    assert (fetched.status.status_code, fetched.status.description) == (StatusCode.ERROR, "rate limited")
    assert (fetched.kind, fetched.instrumentation_scope.name) == (SpanKind.CLIENT, "test")
    assert (fetched.resource, dict(fetched.attributes)) == (jaeger.resource, {})


def test_show_restore_and_report(backend, tmp_path):
    rig = converse(backend, 6)
    backend.send(rig.spans)
    last = rig.stock.delivered[-1]
    shown = command("show", hex_id(last), *backend.arguments).stdout
    assert all(text in shown for text in ("call 6", "complete", "q1", "a3", "q6"))
    assert json.loads(command("show", hex_id(last), "--json", *backend.arguments).stdout) == json.loads(
        last.attributes["input.value"]
    )
    assert "q6" in command("show", hex_id(last), "--diff", *backend.arguments).stdout
    command("restore", *backend.arguments, "--session", "s", "-o", tmp_path / "out.jsonl")
    assert_originals(list(read_spans(tmp_path / "out.jsonl")), rig.stock.delivered, backend)
    report = json.loads(command("report", *backend.arguments, "--json").stdout)
    assert (report["bounded"]["fresh"], report["bounded"]["restorable"]) == (1, 6)


def test_diff_finds_the_call_before_a_fresh_span(backend):
    rig = converse(backend, 3)
    rig.call(dialogue(1, "summary "), session="s")
    backend.send(rig.spans)
    assert rig.freshness == "FssF"
    assert (
        hex_id(rig.spans[-2]) in command("show", hex_id(rig.spans[-1]), "--diff", *backend.arguments).stdout
    )


def test_sent_copies_give_phoenix_the_whole_prompt(backend):
    rig, replays = backend.rig(), RealPhoenix()
    replay(rig.tracer, "otel-genai-openai")
    backend.send(rig.spans)
    bounded = max(rig.spans, key=lambda span: span.attributes.get("freshspan.omitted", 0))
    (original,) = (span for span in rig.stock.delivered if hex_id(span) == hex_id(bounded))
    command(
        "restore",
        *backend.arguments,
        "--span",
        hex_id(bounded),
        "--send",
        replays.url,
        "--send-project",
        replays.name,
    )
    replays.wait_for(1)
    (copy,) = replays.span_dicts()
    messages = original.attributes["gen_ai.input.messages"]
    assert copy["context"]["span_id"] != hex_id(bounded)
    assert (
        copy["attributes"]["gen_ai.input.messages"] == messages != bounded.attributes["gen_ai.input.messages"]
    )
    assert f"llm.input_messages.{len(json.loads(messages)) - 1}.message.role" in copy["attributes"]


def test_sent_copies_leave_the_project_and_the_session_of_the_originals_as_they_were():
    phoenix = RealPhoenix()
    rig = converse(phoenix, 3, session=phoenix.name)
    phoenix.send(rig.spans)
    totals = "recordCount sessions(first: 10) {edges {node {sessionId numTraces}}}"
    before = phoenix.ask(totals)
    command("restore", *phoenix.arguments, "--span", hex_id(rig.spans[-1]), "--send", phoenix.url)
    copies = RealPhoenix(f"{phoenix.name}-restored")
    copies.wait_for(1)
    assert phoenix.ask(totals) == before
    assert copies.ask(totals)["sessions"]["edges"] == [{"node": {"sessionId": copies.name, "numTraces": 1}}]


def test_a_selected_call_gets_the_history_that_the_provider_holds(backend):
    rig = backend.rig()
    for turn in (1, 2, 3):
        request = {"input": f"q{turn}", **({"previous_response_id": f"r{turn - 1}"} if turn > 1 else {})}
        reply = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "a"}]}
        attributes = {"openinference.span.kind": "LLM", "session.id": "s", "input.value": json.dumps(request)}
        response = {"id": f"r{turn}", "object": "response", "output": [reply]}
        last = rig.emit(attributes | {"output.value": json.dumps(response)})
    backend.send(rig.spans)
    line = command("restore", *backend.arguments, "--span", hex_id(last), "--format", "messages", "-o", "-")
    texts = [each["content"] for each in json.loads(line.stdout)["messages"]]
    assert texts == ["q1", "a", "q2", "a", "q3", "a"]
