import io
import json
import pickle

import pytest
from google.protobuf.json_format import MessageToDict
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from freshspan.otlp.json_messages import FormatError, from_json, parse_json, to_json
from freshspan.otlp.json_spans import decode_request, write_lines
from freshspan.otlp.spans import message_of, request_of, spans_of
from freshspan.spans import Event, Span
from freshspan.spans.sizes import span_size
from support.chat import dialogue
from support.otlp import EVERYTHING, IDS, pairs, request
from support.rig import Rig

#: Field 1000, with the text "future".
UNKNOWN = b"\xc2\x3e\x06future"


def message(*spans):
    return from_json(request(*spans), ExportTraceServiceRequest)


def as_json(spans):
    write_lines(spans, text := io.StringIO())
    return json.loads(text.getvalue())


def with_unknown_fields():
    sent = message(EVERYTHING)
    scoped = (group := sent.resource_spans[0]).scope_spans[0]
    span = scoped.spans[0]
    parts = span, span.attributes[0], span.events[0], span.links[0], span.status
    for each in (group, group.resource, scoped, scoped.scope, *parts):
        each.MergeFromString(UNKNOWN)
    return sent


@pytest.mark.parametrize("by_way_of", [list, lambda spans: pickle.loads(pickle.dumps(spans))])
def test_untouched_spans_come_back_as_they_were(by_way_of):
    sent = with_unknown_fields()
    before = sent.SerializeToString()
    assert request_of(by_way_of(spans_of(sent))).SerializeToString() == before == sent.SerializeToString()


def test_an_edit_changes_only_what_was_edited():
    sent = with_unknown_fields()
    (span,) = spans_of(sent)
    event = span.events[0]
    attributes = {key: value for key, value in span.attributes.items() if key != "no"} | {"new": ("a", 1)}
    events = [Event(event.name, {"a": "cut"}, event.timestamp, 2), Event("added", {}, 9)]
    edited = request_of([span.with_content(attributes, events)])

    expected = sent.resource_spans[0].scope_spans[0].spans[0]
    del expected.attributes[1]
    expected.attributes.add(
        key="new", value={"array_value": {"values": [{"string_value": "a"}, {"int_value": 1}]}}
    )
    expected.events[0].attributes[0].value.string_value = "cut"
    expected.events.add(name="added", time_unix_nano=9)
    assert edited.SerializeToString() == sent.SerializeToString()


ODD = {
    "kind 0": IDS,
    "a kind of the future": IDS | {"kind": 9},
    "an OK status with a message": IDS | {"status": {"message": "fine", "code": 1}},
    "a bad trace state": IDS | {"traceState": "good=1,NOT GOOD"},
    "a key twice": IDS | {"attributes": [*pairs(a={"intValue": "1"}), *pairs(a={"intValue": "2"})]},
    "a key twice in an event": IDS | {"events": [{"attributes": 2 * pairs(a={"boolValue": True})}]},
    "everything": EVERYTHING,
}


@pytest.mark.parametrize("name", ODD)
def test_json_and_protobuf_keep_every_field(name):
    document = request(ODD[name])
    assert to_json(message(ODD[name])) == document
    assert as_json(decode_request(document)) == as_json(spans_of(message(ODD[name]))) == document
    assert to_json(request_of(decode_request(document))) == document


def test_an_empty_resource_and_scope_are_kept():
    document = {"resourceSpans": [{"resource": {}, "scopeSpans": [{"scope": {}, "spans": [IDS]}]}]}
    assert as_json(decode_request(document)) == document


def test_a_resources_entities_are_kept():
    if "entity_refs" not in message().resource_spans[0].resource.DESCRIPTOR.fields_by_name:
        pytest.skip("this opentelemetry-proto predates entities")
    document = request(IDS)
    document["resourceSpans"][0]["resource"] = {"entityRefs": [{"type": "service", "idKeys": ["a"]}]}
    assert as_json(decode_request(document)) == document


def test_a_span_that_the_engine_made_joins_its_parents_origin():
    (parent,) = spans_of(message(EVERYTHING))
    child = Span(
        "freshspan.history", parent.trace_id, 7, parent.span_id, 1, 2, {"a": 1}, origin=parent.origin
    )
    sent = request_of([child, parent])
    back = spans_of(sent)[0]
    assert len(sent.resource_spans) == 1
    assert (back.name, back.parent_id, back.attributes) == (child.name, parent.span_id, {"a": 1})
    assert back.origin is parent.origin
    assert next(decode_request(as_json([child]))).attributes == {"a": 1}


def test_sizes_are_those_of_the_encoded_request():
    rig = Rig()
    rig.call(dialogue(3, "é", 300))
    for sent in (encode_spans(rig.spans), message(EVERYTHING | {"status": {"code": 1, "message": "fine"}})):
        (span,) = spans_of(sent)
        assert 0 <= span_size(span) + span.origin.size - sent.ByteSize() <= 10


LEAVES = st.none() | st.booleans() | st.text() | st.binary() | st.integers(-(2**63), 2**63 - 1) | st.floats()
VALUES = st.recursive(
    LEAVES, lambda v: st.lists(v, max_size=3).map(tuple) | st.dictionaries(st.text(), v), max_leaves=6
)


@given(VALUES)
def test_any_value_round_trips(value):
    span = Span("span", 1, 2, 0, 1, 2, {"key": value})
    sent = request_of([span])
    assert repr(spans_of(sent)[0].attributes["key"]) == repr(value)
    assert repr(next(decode_request(as_json([span]))).attributes["key"]) == repr(value)
    assert repr(spans_of(from_json(to_json(sent), type(sent)))[0].attributes["key"]) == repr(value)


def test_a_lone_surrogate_stays_in_json_and_is_replaced_in_protobuf():
    document = request(IDS | {"name": "\udc00", "attributes": pairs(cut={"stringValue": "😀\ud83d"})})
    assert as_json(decode_request(document)) == document
    for sent in (
        parse_json(json.dumps(document).encode(), ExportTraceServiceRequest),
        request_of(decode_request(document)),
    ):
        (span,) = spans_of(sent)
        assert (span.name, span.attributes) == ("\ufffd", {"cut": "😀\ufffd"})


@pytest.mark.parametrize("as_numbers", [True, False])
@pytest.mark.parametrize("in_snake_case", [True, False])
def test_it_reads_protobufs_own_json(as_numbers, in_snake_case):
    sent = message(EVERYTHING)
    document = MessageToDict(
        sent, use_integers_for_enums=as_numbers, preserving_proto_field_name=in_snake_case
    )
    assert (
        to_json(from_json(document, type(sent))) == as_json(decode_request(document)) == request(EVERYTHING)
    )


def test_unknown_fields_of_json_are_ignored():
    span = IDS | {
        "future": {},
        "attributes": [{"key": "k", "value": {"future": 1, "stringValue": "v"}, "x": 1}],
    }
    document = request(span) | {"future": 1}
    for (read,) in (decode_request(document), spans_of(from_json(document, ExportTraceServiceRequest))):
        assert (read.attributes, message_of(read).kind) == ({"k": "v"}, 0)


@pytest.mark.parametrize(
    "body",
    [
        b"SECRET",
        b"\xffSECRET",
        b'["SECRET"]',
        b'{"resourceSpans": "SECRET"}',
        b'{"resourceSpans": {"SECRET": 1}}',
        json.dumps(request(IDS | {"name": ["SECRET"]})).encode(),
        json.dumps(request(IDS | {"startTimeUnixNano": -1})).encode(),
        json.dumps(request(IDS | {"attributes": pairs(a={"doubleValue": "SECRET"})})).encode(),
        b"[" * 100_000,
    ],
    ids=range(9),
)
def test_bad_json_is_refused_without_quoting_it(body):
    with pytest.raises(FormatError) as raised:
        parse_json(body, ExportTraceServiceRequest)
    assert "SECRET" not in str(raised.value)


def test_a_response_as_json():
    response = ExportTraceServiceResponse(partial_success={"rejected_spans": 2, "error_message": "full"})
    assert to_json(response) == {"partialSuccess": {"rejectedSpans": "2", "errorMessage": "full"}}
