import base64
import gzip
import io
import json
import math
import re
import tracemalloc

import pytest
from google.protobuf.json_format import MessageToDict
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

from freshspan import restore
from freshspan.sources import SourceError, read_spans, write_spans
from freshspan.sources.files import json_stream
from freshspan.sources.files.formats import read_stream
from freshspan.sources.sdk_spans import readable
from support import otlp
from support.chat import dialogue
from support.otlp import IDS, pairs, request
from support.replay import CAPTURES
from support.rig import Rig, contents

EVERYTHING = otlp.EVERYTHING | {
    "attributes": [*otlp.EVERYTHING["attributes"], *pairs(half={"stringValue": "\ud800"})]
}


def read(data):
    return list(
        map(readable, read_stream(io.BytesIO(data.encode() if isinstance(data, str) else data), "in.jsonl"))
    )


def written(spans):
    write_spans(spans, stream := io.StringIO())
    return stream.getvalue()


@pytest.fixture(params=["small", "large"])
def size(request, monkeypatch):
    """Each test also runs as if its documents were too large to parse in one go."""
    if request.param == "large":
        monkeypatch.setattr(json_stream, "_WINDOW", 40)


def test_every_field_is_read_and_written_back(size):
    (only,) = read(json.dumps(request(EVERYTHING)))
    values = only.attributes
    assert (values["raw"], values["nested"], values["large"]) == (b"\xff\xfe\0", ({"n": 0}, None), -(2**63))
    assert math.isnan(values["nan"])
    assert (only.context.trace_flags.sampled, only.parent.is_remote, only.kind.name) == (True, True, "CLIENT")
    assert (only.dropped_attributes, only.dropped_events, only.dropped_links) == (1, 3, 4)
    assert json.loads(written([only])) == request(EVERYTHING)


@pytest.mark.parametrize(
    "odd", [{}, {"kind": 9}, {"status": {"code": 1, "message": "fine"}}, {"traceState": "a=1,NOT GOOD"}]
)
def test_fields_that_the_sdk_cannot_hold_pass_through_it(odd):
    document = request(IDS | odd)
    assert json.loads(written(restore(read(json.dumps(document))))) == document


def test_it_reads_what_protobuf_makes_of_the_real_exporters_request():
    rig = Rig()
    with rig.agent():
        rig.emit({"n": 1, "f": 0.5, "list": ["a"], "yes": True}, [("event", {"k": "v"})])
        rig.call(dialogue(2))
    for as_numbers in (True, False):
        document = MessageToDict(encode_spans(rig.spans), use_integers_for_enums=as_numbers)
        assert encode_spans(read(json.dumps(document))) == encode_spans(rig.spans)
    assert encode_spans(read(written(rig.spans))) == encode_spans(rig.spans)


LINES = [json.dumps(request({**EVERYTHING, "name": name})) for name in "abc"]
CLEAN = "\n".join(LINES) + "\n"
MERGED = {"resourceSpans": [json.loads(line)["resourceSpans"][0] for line in LINES]}
SAVED = {
    "BOM": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "blank lines": "\n \n" + CLEAN.replace("\n", "\n\n\t\n"),
    "no last newline": CLEAN.strip(),
    "joined files": "".join(f"\ufeff{line}" for line in LINES),
    "one document": json.dumps(MERGED),
    "indented": json.dumps(MERGED, indent=2),
    "an array": f"[{','.join(LINES)}]",
    "Tempo": json.dumps({"batches": MERGED["resourceSpans"]}),
    "between logs": '{"resourceLogs": []}\n{}\n' + CLEAN,
    "gzip": gzip.compress(("\ufeff" + CLEAN).encode()),
    "joined gzip": b"".join(gzip.compress(line.encode()) for line in LINES),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_file_as_users_save_it(how, size):
    spans = read(SAVED[how])
    assert [each.name for each in spans] == ["a", "b", "c"]
    assert written(spans) == written(read(CLEAN))
    assert spans[0].resource is spans[2].resource
    assert spans[0].instrumentation_scope is spans[2].instrumentation_scope


def test_other_spellings_that_otlp_allows():
    other = {
        "traceId": IDS["traceId"].upper(),
        "spanId": base64.b64encode(bytes.fromhex(IDS["spanId"])).decode(),
        "parentSpanId": "",
        "startTimeUnixNano": 1798700989864755472,
        "attributes": pairs(n={"intValue": 7}, e={"intValue": "1e3"}, d={"doubleValue": "0.5"}),
        "events": None,
        "kind": "3",
        "aFutureField": 1,
    }
    (only,) = read(json.dumps(request(other)))
    assert (f"{only.context.trace_id:032x}", f"{only.context.span_id:016x}") == tuple(IDS.values())
    assert (only.kind.name, only.parent, only.start_time) == ("CLIENT", None, 1798700989864755472)
    assert only.attributes == {"n": 7, "e": 1000, "d": 0.5}


def with_value(value):
    return json.dumps(request({**IDS, "attributes": pairs(a=value)}))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (LINES[0][:200], "not valid JSON"),
        ('{"resourceSpans": [', "not valid JSON"),
        ("SECRET text", "not valid JSON"),
        ('{"messages": ["SECRET"]}', "not OTLP traces"),
        ("17", "not OTLP traces"),
        ('{"resourceSpans": 5}', "the field 'resourceSpans' is 5, not a list"),
        (json.dumps(request({"spanId": "ab"})), "'traceId' is missing"),
        (json.dumps(request({**IDS, "spanId": "span-1"})), "'spanId' is 'span-1', not 16 hex digits"),
        (json.dumps(request({**IDS, "spanId": "a SECRET"})), "'spanId' is a text of 8 characters"),
        (json.dumps(request({**IDS, "kind": "LLM"})), "'kind' is 'LLM', not one of SPAN_KIND_"),
        (json.dumps(request({**IDS, "status": {"code": "fine"}})), "'code' is 'fine', not one of"),
        (json.dumps(request({**IDS, "endTimeUnixNano": "soon"})), "'endTimeUnixNano' is 'soon', not a 64"),
        (json.dumps(request({**IDS, "attributes": {"a": "SECRET"}})), "'attributes' is not a list of keys"),
        (with_value("SECRET"), "in the attribute 'a', the value is not an object"),
        (with_value({"intValue": "1e999999999"}), "64-bit integer"),
        (with_value({"doubleValue": "SECRET"}), "attribute 'a', the field 'doubleValue' is a text of 6"),
        (with_value({"stringValue": 5}), "'stringValue' is 5, not text"),
        ("[" * 100_000, "nested too deeply"),
        ("caf\udce9", "not UTF-8"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_a_broken_line_is_named(line, cause, size):
    text = f"{LINES[0]}\r\n\r\n{line}\n{LINES[1]}\n{LINES[2]}\n"
    with pytest.raises(SourceError, match=f"^in.jsonl, line 3: .*{re.escape(cause)}") as raised:
        read(text.encode(errors="surrogateescape"))
    assert "SECRET" not in str(raised.value)


def test_a_fault_in_an_indented_document_has_its_own_line(size):
    lines = json.dumps(MERGED, indent=1).splitlines()
    lines[99] = "oops"
    with pytest.raises(SourceError, match="line 100"):
        read("\n".join(lines))


def test_files_that_cannot_be_read(tmp_path):
    with pytest.raises(SourceError, match="gzip data is damaged or cut short"):
        read(gzip.compress(CLEAN.encode())[:-20])
    with pytest.raises(SourceError, match="UTF-16"):
        read(CLEAN.encode("utf-16"))
    with pytest.raises(SourceError, match="absent: No such file"):
        list(read_spans(tmp_path / "absent"))
    assert read("") == []


def test_one_large_document_is_not_held(tmp_path, monkeypatch):
    monkeypatch.setattr(json_stream, "_WINDOW", 20_000)
    path = tmp_path / "large.json"
    path.write_text(
        json.dumps(request(*[{**IDS, "attributes": pairs(a={"stringValue": "x" * 10_000})}] * 500))
    )
    tracemalloc.start()
    count = sum(1 for _ in read_spans(path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 500
    assert peak < path.stat().st_size / 5


def test_captures_round_trip_in_order():
    spans = [each for path in sorted(CAPTURES.glob("*.gz")) for each in read_spans(path)]
    assert len(spans) > 300
    assert list(map(contents, read(written(spans)))) == list(map(contents, spans))
