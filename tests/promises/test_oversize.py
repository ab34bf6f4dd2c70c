"""Requests stay under `max_request_bytes`, and a span too large for one sends its messages ahead."""

import json
from unittest import mock

import pytest
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace.export import SpanExportResult

import freshspan
from freshspan.engine.history.calls import AdmittedCall
from support.chat import assistant, dialogue, flat_messages, llm_attributes, raw_messages, system, tool, user
from support.machine import FORMS
from support.receivers import grpc_receiver
from support.rig import Rig, Sink, assert_same, wire_bytes
from support.stage import Stage

LIMIT = 20_000


def strict(_, spans):
    return "ok" if wire_bytes(spans) <= LIMIT else "fail"


def ahead(spans):
    return [span for span in spans if span.name == "freshspan.history"]


def test_ten_megabytes_at_the_first_call_pass_a_real_grpc_server():
    with grpc_receiver() as receiver:
        rig = Rig(OTLPSpanExporter(endpoint=receiver.endpoint, insecure=True), batched=True)
        for turn in (100, 101, 102):
            with rig.span() as span:
                span.set_attributes(llm_attributes(dialogue(turn, padding=51_000), session="s"))
        rig.provider.shutdown()
    assert len(rig.stock.delivered[0].attributes["input.value"]) > 10_000_000
    assert max(request.ByteSize() for request in receiver.requests) <= 4_000_000
    assert sum(request.ByteSize() for request in receiver.requests) < 22_000_000
    assert ahead(receiver.spans)
    restored = freshspan.restore(receiver.spans)
    assert len(restored) == 3
    assert_same(restored, rig.stock.delivered)


@pytest.mark.parametrize("window", ["turn", "delta"])
@pytest.mark.parametrize("form", [name for name in FORMS if name != "state"])
@pytest.mark.parametrize("letter", [".", "語", '"'])
def test_the_limit_counts_encoded_bytes_in_every_form(form, window, letter):
    rig = Rig(Sink(strict), max_request_bytes=LIMIT, window=window)
    for turn in (40, 41, 80):
        rig.emit(*FORMS[form](dialogue(turn, topic=letter * 300)))
    assert len(rig.spans) == sum(map(len, rig.sink.requests))
    assert ahead(rig.spans)
    rig.assert_restores()


def test_a_call_is_not_drafted_again_for_each_span_that_goes_ahead():
    rig = Rig(Sink(strict), max_request_bytes=LIMIT)
    with mock.patch.object(AdmittedCall, "build", autospec=True, side_effect=AdmittedCall.build) as build:
        rig.call(dialogue(400, padding=1000))
    assert len(ahead(rig.spans)) > 80
    assert build.call_count < 20
    rig.assert_restores()


def test_history_spans_are_children_with_the_tenant_and_are_no_model_calls():
    rig = Rig(max_request_bytes=LIMIT)
    with rig.agent(session="s"):
        call = rig.call(dialogue(40, padding=300), user_id="u")
    omitted, history = call.attributes["freshspan.omitted"], dialogue(40, padding=300)
    assert call.attributes["freshspan.freshness"] == "fresh"
    assert len(flat_messages(call)) == 80 - omitted
    kept = raw_messages(call)
    assert 2 < len(kept) < 80
    assert kept == [system(), *history[1 - len(kept) :]]
    assert ahead(rig.spans)
    for span in ahead(rig.spans):
        assert (span.parent, span.context.trace_id) == (call.context, call.context.trace_id)
        assert (span.attributes["session.id"], span.attributes["user.id"]) == ("s", "u")
        assert span.attributes["openinference.span.kind"] == "CHAIN"
        assert not any(key.startswith(("llm.token_count", "llm.output")) for key in span.attributes)


def test_tools_too_large_for_a_request_go_ahead_once():
    rig, tools = Rig(Sink(strict), max_request_bytes=LIMIT), [tool(f"t{number}") for number in range(300)]
    shown = {f"llm.tools.{at}.tool.json_schema": json.dumps(each) for at, each in enumerate(tools)}
    rig.emit(llm_attributes(dialogue(1), session="s") | shown)
    first = len(rig.spans)
    rig.emit(llm_attributes(dialogue(2), session="s") | shown)
    assert len(rig.spans) == first + 1
    rig.assert_restores()


@pytest.mark.parametrize("failure", ["fail", "store and fail"])
def test_after_a_failure_only_what_did_not_get_through_goes_ahead_again(failure):
    flaky = Stage(Sink(lambda number, _: failure if number == 4 else "ok"), max_request_bytes=LIMIT)
    sound = Stage(max_request_bytes=LIMIT)
    for turn in (80, 81):
        for stage in (flaky, sound):
            stage.call(dialogue(turn, padding=300), session="s")
    assert len(freshspan.restore(flaky.sink.delivered)) == 1
    assert wire_bytes(flaky.sink.delivered) < 1.05 * wire_bytes(sound.sink.delivered)
    flaky.assert_restores()


def with_giant(turn):
    return [system(), user("x" * 2 * LIMIT), assistant("Read."), *dialogue(turn)[1:]]


def test_a_message_over_the_limit_is_tried_alone_and_may_be_taken():
    rig = Rig(max_request_bytes=LIMIT)
    for turn in (1, 2, 3):
        rig.call(with_giant(turn), session="s")
    large = [request for request in rig.sink.requests if wire_bytes(request) > LIMIT]
    assert [len(request) for request in large] == [1, 1]
    rig.assert_restores()


def test_a_refused_message_is_tried_once_and_is_a_reported_gap(caplog):
    def slow_to_refuse(number, spans):
        stage.now += 20
        return strict(number, spans)

    stage = Stage(Sink(slow_to_refuse), max_request_bytes=LIMIT)
    for turn in (1, 2, 3):
        stage.enqueue(with_giant(turn), session="s")
    assert stage.flush() is SpanExportResult.FAILURE
    stage.call(with_giant(4), session="s")
    # Once in each of its two forms.
    assert sum(wire_bytes(request) > LIMIT for request in stage.sink.requests) == 2
    assert "restore will report a gap" in caplog.text
    restored = freshspan.restore(stage.sink.delivered, partial=True)
    assert [span.attributes["freshspan.missing"] for span in restored] == [1, 1, 1, 1]
    after_gap, *rest = with_giant(4)[2:]
    noted = after_gap | {"content": f"[freshspan: 1 message missing]\n{after_gap['content']}"}
    assert raw_messages(restored[-1]) == [system(), noted, *rest]


@pytest.mark.parametrize("kind", ["TOOL", "LLM"])
def test_a_span_that_cannot_be_made_to_fit_fails_alone(kind):
    stage = Stage(Sink(strict), max_request_bytes=LIMIT)
    stage.enqueue(dialogue(1), session="s")
    giant = {"openinference.span.kind": kind, "output.value": "x" * 2 * LIMIT}
    stage.tracer.start_span("giant", attributes=llm_attributes(dialogue(2), session="s") | giant).end()
    stage.enqueue(dialogue(3), session="s")
    stage.flush()
    assert [span.name for span in stage.sink.delivered] == ["call", "call"]
    stage.assert_restores()


def test_many_small_spans_of_several_resources_are_split_too():
    stage = Stage(max_request_bytes=3000)
    tracers = [stage.tracer_of(letter * 500) for letter in "abc"]
    for number in range(200):
        tracers[number % 3].start_span("small", attributes={"number": -number, "list": [1.5, 2.5]}).end()
    stage.flush()
    assert max(map(wire_bytes, stage.sink.requests)) <= 3000
    assert stage.sink.delivered == stage.originals
