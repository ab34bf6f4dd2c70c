"""One conversation, saved in each form that people have."""

import gzip
import io
import json
import lzma
import struct

import pandas
import pytest
from google.protobuf.json_format import MessageToDict
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.sdk.trace.export import ConsoleSpanExporter
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceState

from freshspan import restore
from freshspan.otlp.json_messages import to_json
from freshspan.otlp.spans import request_of
from freshspan.sources import SourceError
from freshspan.sources.files import json_stream
from freshspan.sources.files.formats import read_stream, zstd
from freshspan.sources.sdk_spans import readable
from support.chat import dialogue, raw_messages
from support.rig import Rig


@pytest.fixture(scope="module")
def rig():
    rig = Rig()
    link = Link(SpanContext(5, 6, False), {"why": "retry"})
    with rig.agent(session="s", kind=SpanKind.SERVER, links=[link]) as agent:
        for turn in (1, 2, 3):
            rig.call(dialogue(turn, "é😀", 40))
        agent.add_event("done", {"steps": (1, 2)})
        agent.set_status(Status(StatusCode.ERROR, "gave up"))
    assert rig.freshness == "Fss"
    return rig


def read(data):
    return list(read_stream(io.BytesIO(data.encode() if isinstance(data, str) else data), "in"))


def facts(span):
    """What every format holds. Times are to the millisecond."""
    ids = span.context.trace_id, span.context.span_id, span.parent and span.parent.span_id
    events = [(event.name, dict(event.attributes)) for event in span.events]
    outcome = span.status.status_code, span.status.description
    return span.name, ids, dict(span.attributes), events, outcome


def assert_restores(data, rig):
    restored = restore(map(readable, read(data)))
    assert list(map(facts, restored)) == list(map(facts, rig.stock.delivered))
    for span, original in zip(restored, rig.stock.delivered, strict=True):
        assert abs(span.start_time - original.start_time) < 10**6
    return restored


def protobuf(spans):
    return encode_spans(spans).SerializeToString()


def otlp_json(spans):
    return json.dumps(to_json(encode_spans(spans))).encode()


def framed(encode, spans, compress=bytes):
    return b"".join(struct.pack(">I", len(body)) + body for body in (compress(encode([s])) for s in spans))


def tempo(spans):
    """As Grafana's button writes it: under OTLP's old names, and with ids in base64."""
    groups = MessageToDict(encode_spans(spans))["resourceSpans"]
    for group in groups:
        group["instrumentationLibrarySpans"] = group.pop("scopeSpans")
        for scoped in group["instrumentationLibrarySpans"]:
            scoped["instrumentationLibrary"] = scoped.pop("scope")
    return json.dumps({"batches": groups})


WHOLE = {
    "protobuf": protobuf,
    "joined protobuf": lambda spans: b"".join(protobuf([span]) for span in spans),
    "protobuf with an unknown field": lambda spans: protobuf(spans) + b"\xc2\x3e\x01x",
    "gzipped protobuf": lambda spans: gzip.compress(protobuf(spans)),
    "framed protobuf": lambda spans: framed(protobuf, spans),
    "framed zstd protobuf": lambda spans: framed(protobuf, spans, zstd.compress),
    "framed zstd JSON": lambda spans: framed(otlp_json, spans, zstd.compress),
    "framed, then zstd": lambda spans: zstd.compress(framed(protobuf, spans)),
    "joined zstd": lambda spans: b"".join(zstd.compress(otlp_json([span]) + b"\n") for span in spans),
    "xz": lambda spans: lzma.compress(otlp_json(spans)),
    "JSON after a blank line": lambda spans: b"\n{\n" + otlp_json(spans)[1:],
    "snake_case": lambda spans: json.dumps(
        MessageToDict(encode_spans(spans), preserving_proto_field_name=True)
    ),
    "Tempo's download": tempo,
    "Tempo's API": lambda spans: b'{"metrics": {}, "trace": %s}' % otlp_json(spans),
}


@pytest.fixture(params=["small", "large"])
def size(request, monkeypatch):
    if request.param == "large":
        monkeypatch.setattr(json_stream, "_WINDOW", 40)


@pytest.mark.parametrize("how", WHOLE)
def test_forms_of_otlp_keep_every_field(how, rig, size):
    data = WHOLE[how](rig.spans)
    assert request_of(read(data)) == encode_spans(rig.spans)
    assert_restores(data, rig)


def console(spans):
    ConsoleSpanExporter(out=(text := io.StringIO())).export(spans)
    return text.getvalue()


CONSOLE = {
    "as printed": console,
    "between metrics and logs": lambda spans: (
        '{"resource_metrics": []}{"severity_number": 9}' + console(spans)
    ),
    "one a line": lambda spans: "\n".join(span.to_json(indent=None) for span in spans),
    "a list of texts": lambda spans: json.dumps([span.to_json() for span in spans]),
    "under a name": lambda spans: json.dumps({"spans": [json.loads(span.to_json()) for span in spans]}),
}


@pytest.mark.parametrize("how", CONSOLE)
def test_the_console_exporters_output(how, rig, size):
    agent, original = assert_restores(CONSOLE[how](rig.spans), rig)[-1], rig.spans[-1]
    assert (agent.kind, agent.resource) == (SpanKind.SERVER, original.resource)
    assert [(link.context.span_id, dict(link.attributes)) for link in agent.links] == [(6, {"why": "retry"})]


def test_the_console_exporters_trace_state(rig):
    document = json.loads(rig.spans[0].to_json())
    document["context"]["trace_state"] = repr(state := TraceState([("a", "1"), ("b", "x:y")]))
    assert readable(*read(json.dumps(document))).context.trace_state == state


@pytest.mark.parametrize("parent_as", ["parent_id", "parent_span_id", "parent"])
@pytest.mark.parametrize("as_id", [int, "{:x}".format])
def test_a_home_made_exporters_output(rig, parent_as, as_id):
    def dumped(span):
        parent = span.parent and as_id(span.parent.span_id)
        return {
            "name": span.name,
            "trace_id": as_id(span.context.trace_id),
            "span_id": as_id(span.context.span_id),
            parent_as: {"span_id": parent} if parent_as == "parent" else parent,
            "start_time": span.start_time,
            "end_time": span.end_time / 1e9,
            "status": {
                "status_code": span.status.status_code.name.lower(),
                "description": span.status.description,
            },
            "attributes": dict(span.attributes),
            "events": [
                {"name": e.name, "timestamp": e.timestamp, "attributes": dict(e.attributes)}
                for e in span.events
            ],
        }

    assert_restores(json.dumps(list(map(dumped, rig.spans))), rig)


def frame():
    """As Phoenix's client gives it. tests/servers reads what a real one writes."""
    start = pandas.Timestamp("2026-01-01T00:00:00.123Z")
    common = {"context.trace_id": "a" * 32, "start_time": start, "end_time": start, "status_code": "OK"}
    call = {
        "attributes.llm.input_messages": [{"message.role": "user", "message.content": "hi"}],
        "attributes.llm.token_count.prompt": 12,
        "attributes.metadata": {"team": {"name": "x"}},
        "attributes.input.value": json.dumps({"messages": dialogue(1)}),
    }
    rows = [
        {**common, "name": "agent", "span_kind": "AGENT", "context.span_id": "1" * 16, "events": []},
        {
            **common,
            "name": "call",
            "span_kind": "LLM",
            "context.span_id": "2" * 16,
            "parent_id": "1" * 16,
            **call,
        },
    ]
    return pandas.DataFrame(rows).set_index("context.span_id", drop=False)


@pytest.mark.filterwarnings("ignore:.*epoch")
@pytest.mark.parametrize(
    "save",
    [
        lambda frame: frame.to_json(),
        lambda frame: frame.to_json(orient="records"),
        lambda frame: frame.to_json(orient="records", lines=True, date_format="iso"),
        lambda frame: frame.reset_index(drop=True).to_json(orient="table"),
        lambda frame: json.dumps(frame.to_dict("records"), default=str),
    ],
)
def test_phoenixs_dataframe(save):
    agent, call = read(save(frame()))
    assert (agent.attributes, agent.parent_id) == ({"openinference.span.kind": "AGENT"}, 0)
    assert (call.parent_id, call.start_time) == (agent.span_id, 1_767_225_600_123_000_000)
    assert repr(call.attributes["llm.token_count.prompt"]) == "12"
    assert call.attributes["llm.input_messages.0.message.content"] == "hi"
    assert json.loads(call.attributes["metadata"]) == {"team": {"name": "x"}}
    assert raw_messages(call) == dialogue(1)


@pytest.mark.parametrize(
    "how", ["protobuf", "framed protobuf", "framed zstd JSON", "framed, then zstd", "joined zstd", "xz"]
)
def test_a_binary_file_that_is_cut_short_is_refused(how, rig):
    data = WHOLE[how](rig.spans)
    for lost in (1, 9, len(data) // 7):
        with pytest.raises(SourceError, match="cut short"):
            read(data[:-lost])


def test_other_binary_files_are_refused():
    logs = ExportLogsServiceRequest(
        resource_logs=[{"scope_logs": [{"log_records": [{"severity_text": "x"}]}]}]
    )
    with pytest.raises(SourceError, match="not OTLP traces"):
        read(logs.SerializeToString())
    with pytest.raises(SourceError, match="Parquet"):
        read(b"PAR1\x15\x00\x15")
    with pytest.raises(SourceError, match="UTF-8"):
        read("{}".encode("utf-16-be"))
    data = b"{}"
    for _ in range(50):
        data = gzip.compress(data)
    with pytest.raises(SourceError, match="too many times"):
        read(data)
