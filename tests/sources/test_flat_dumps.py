"""One span, as the SDKs of several languages and people's own exporters write it."""

import io
import json

import pytest
from opentelemetry.trace import SpanKind

from freshspan.sources import SourceError
from freshspan.sources.files.formats import read_stream
from freshspan.sources.files.other_signals import Skipped
from freshspan.sources.sdk_spans import readable

TRACE, SPAN, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331", "00f067aa0ba902b7"
START, END = 1_767_225_600_250_000_000, 1_767_225_601_750_000_000
ATTRIBUTES, RESOURCE = {"gen_ai.request.model": "m", "tokens": 7}, {"service.name": "app"}
PAIRS = [
    {"key": "gen_ai.request.model", "value": {"stringValue": "m"}},
    {"key": "tokens", "value": {"intValue": "7"}},
]
OTLP_RESOURCE = {"attributes": [{"key": "service.name", "value": {"stringValue": "app"}}]}
OTLP = {
    "traceId": TRACE,
    "spanId": SPAN,
    "parentSpanId": PARENT,
    "name": "chat",
    "kind": 3,
    "startTimeUnixNano": str(START),
    "endTimeUnixNano": str(END),
    "attributes": PAIRS,
    "status": {"code": 2, "message": "failed"},
}
FLAT = {
    "trace_id": TRACE,
    "span_id": SPAN,
    "parent_span_id": PARENT,
    "name": "chat",
    "kind": "SPAN_KIND_CLIENT",
    "start_time": "2026-01-01T00:00:00.25Z",
    "end_time": "2026-01-01 01:00:01.750+01:00",
    "attributes": ATTRIBUTES,
    "status": {"code": "STATUS_CODE_ERROR", "message": "failed"},
    "resource": RESOURCE,
}
JAVASCRIPT = {
    "name": "chat",
    "kind": 2,
    "parentSpanContext": {"traceId": TRACE, "spanId": PARENT},
    "attributes": ATTRIBUTES,
    "status": {"code": 2, "message": "failed"},
    "resource": {"attributes": RESOURCE},
}


def go_pairs(attributes):
    return [{"Key": key, "Value": {"Type": "ANY", "Value": value}} for key, value in attributes.items()]


FORMS = {
    "resource level": {"resource": OTLP_RESOURCE, "scopeSpans": [{"spans": [OTLP]}]},
    "scope level": {"resource": OTLP_RESOURCE, "scope": {"name": "s"}, "spans": [OTLP]},
    "span level": [OTLP | {"resource": OTLP_RESOURCE}],
    "OTLP's names with plain attributes": OTLP | {"attributes": ATTRIBUTES, "resource": RESOURCE},
    "OTLP's attributes with plain names": OTLP | {"kind": "client", "resource": OTLP_RESOURCE},
    "OTLP's kinds and statuses": FLAT,
    "a status of its own": FLAT | {"status": "STATUS_CODE_ERROR", "status_message": "failed"},
    "attributes as text": FLAT | {"attributes": json.dumps(ATTRIBUTES)},
    "OTLP's values by key": FLAT | {"attributes": {pair["key"]: pair["value"] for pair in PAIRS}},
    "a duration": FLAT | {"end_time": None, "duration_ms": 1500.0},
    "times as text": FLAT | {"start_time": "1767225600.25", "end_time": "1767225601750"},
    "a UUID": FLAT | {"trace_id": "0af76519-16cd-43dd-8448-eb211c80319c"},
    "under its trace": {"trace_id": TRACE, "spans": [{k: v for k, v in FLAT.items() if k != "trace_id"}]},
    "JavaScript's console": JAVASCRIPT
    | {"traceId": TRACE, "id": SPAN, "timestamp": START // 1000, "duration": 1_500_000},
    "JavaScript's spans": JAVASCRIPT
    | {
        "_spanContext": {"traceId": TRACE, "spanId": SPAN},
        "startTime": divmod(START, 10**9),
        "endTime": divmod(END, 10**9),
    },
    "Go's console": {
        "Name": "chat",
        "SpanContext": {"TraceID": TRACE, "SpanID": SPAN},
        "Parent": {"TraceID": TRACE, "SpanID": PARENT},
        "SpanKind": 3,
        "StartTime": "2026-01-01T00:00:00.25Z",
        "EndTime": "2026-01-01T00:00:01.75Z",
        "Attributes": go_pairs(ATTRIBUTES),
        "Events": None,
        "Status": {"Code": "Error", "Description": "failed"},
        "Resource": go_pairs(RESOURCE),
    },
    "ClickHouse's columns in snake_case": {
        "timestamp": "2026-01-01T00:00:00.250000Z",
        "trace_id": TRACE,
        "span_id": SPAN,
        "parent_span_id": PARENT,
        "span_name": "chat",
        "span_kind": "Client",
        "service_name": "app",
        "span_attributes": ATTRIBUTES,
        "duration": "PT1.5S",
        "status_code": "Error",
        "status_message": "failed",
    },
}


def read(document, skipped=None):
    return list(read_stream(io.BytesIO(json.dumps(document).encode()), "in", skipped))


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_span(form):
    (span,) = read(FORMS[form])
    assert (span.trace_id, span.span_id, span.parent_id) == (int(TRACE, 16), int(SPAN, 16), int(PARENT, 16))
    assert (span.name, span.start_time, span.end_time, span.error) == ("chat", START, END, "failed")
    assert (span.attributes, span.origin.resource) == (ATTRIBUTES, RESOURCE)
    assert readable(span).kind is SpanKind.CLIENT


def test_a_kind_of_openinference_becomes_its_attribute():
    (span,) = read(FLAT | {"kind": "llm", "parent_span_id": "None"})
    assert (span.attributes["openinference.span.kind"], span.parent_id) == ("LLM", 0)


def test_spans_that_are_nested_in_their_parents():
    child = FLAT | {"span_id": "1", "parent_span_id": SPAN}
    assert [span.parent_id for span in read(FLAT | {"child_spans": [child]})] == [
        int(PARENT, 16),
        int(SPAN, 16),
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"span_id": "span-001"}, "the span id is 'span-001', not 16 hex digits"),
        ({"trace_id": None}, "the field 'trace_id' is missing"),
        ({"start_time": "01/02/2026 10:00"}, "the field 'start_time' is '01/02/2026 10:00', not a time"),
        ({"status": {"code": "meh"}}, "the field 'code' is 'meh', not UNSET, OK or ERROR"),
        ({"status": "a SECRET"}, "the field 'status' is a text of 8 characters"),
        ({"kind": 9}, "the field 'kind' is 9, not a span kind"),
        ({"end_time": None, "duration": 3}, "the field 'duration' has no unit"),
        ({"end_time": None, "duration_ms": float("nan")}, "the field 'duration_ms' is NaN, not a duration"),
        ({"attributes": "SECRET"}, "the field 'attributes' is text, but not JSON"),
    ],
)
def test_an_error_names_the_field_and_the_value(change, message):
    with pytest.raises(SourceError, match=f"in, line 1: {message}") as raised:
        read(FLAT | change)
    assert "SECRET" not in str(raised.value)


def test_unknown_json_is_described_by_its_fields():
    with pytest.raises(SourceError, match=r"\(it has the fields runs, total\)$"):
        read({"runs": [], "total": 0, "a SECRET": 1})


def test_genai_log_records_are_counted_and_skipped():
    by_attribute = {"attributes": [{"key": "event.name", "value": {"stringValue": "gen_ai.choice"}}]}
    records = [{"eventName": "gen_ai.user.message"}, by_attribute, {"body": {"stringValue": "started"}}]
    console = {"severity_number": 9, "span_id": SPAN, "attributes": {"event.name": "gen_ai.choice"}}
    skipped = Skipped()
    assert (
        len(read([{"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}, console, FLAT], skipped)) == 1
    )
    assert skipped.genai_log_records == 3
