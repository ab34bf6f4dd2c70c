"""Files that a real ClickHouse and a real MLflow wrote. exports/README.md says how."""

import io
import json
import lzma
from pathlib import Path

import pandas
import pytest

from freshspan.engine import Options
from freshspan.prompts.reading.prompt import read_prompt
from freshspan.report.bounding import Bounding
from freshspan.report.spool import open_spool
from freshspan.restoring import Archive, is_bounded
from freshspan.sources import SourceError
from freshspan.sources.files import json_stream
from freshspan.sources.files.formats import read_stream
from freshspan.sources.files.reading import read_file
from freshspan.sources.sdk_spans import readable, stored
from support.chat import dialogue, user
from support.replay import CAPTURES
from support.stored import conversation

EXPORTS = Path(__file__).parent / "exports"
CLICKHOUSE = sorted(path.name for path in EXPORTS.glob("clickhouse.*"))
ORIGINALS = {span.span_id: span for span in read_file(CAPTURES / "pydantic-ai.otlp.jsonl.gz")}


def text_of(name):
    return lzma.decompress((EXPORTS / name).read_bytes()).decode()


def read(text):
    return list(read_stream(io.BytesIO(text.encode()), "in"))


def restored(spans):
    assert any(map(is_bounded, spans))
    return Archive(spans).restore_spans(spans, partial=False)


def outline(span):
    sdk_span = readable(span)
    scope, service = sdk_span.instrumentation_scope.name, span.origin.resource.get("service.name")
    return span.name, span.parent_id, span.start_time, span.end_time, sdk_span.kind, scope, service


def as_values(attributes):
    """JSON text and the value that it stands for are made equal."""

    def parsed(value):
        try:
            return json.loads(value if isinstance(value, str) else json.dumps(value))
        except ValueError:
            return value

    return {key: parsed(value) for key, value in attributes.items()}


@pytest.mark.parametrize("name", CLICKHOUSE)
def test_spans_that_were_bounded_into_clickhouse_restore(name):
    spans = restored(read(text_of(name)))
    assert len(spans) == len(ORIGINALS)
    for span in spans:
        original = ORIGINALS[span.span_id]
        assert outline(span) == outline(original)
        assert as_values(span.attributes) == as_values(original.attributes)
        for key, value in original.attributes.items():
            if isinstance(value, str) or key.startswith("gen_ai.usage."):
                assert span.attributes[key] == value


@pytest.mark.parametrize("form", ["JSON", "JSONCompact", "JSONCompactEachRowWithNamesAndTypes"])
def test_a_clickhouse_result_that_is_too_large_to_parse_at_once(form, monkeypatch):
    text = text_of(f"clickhouse.{form}.xz")
    expected = read(text)
    monkeypatch.setattr(json_stream, "_WINDOW", 200)
    assert read(text) == expected


AWKWARD = "it's \\n, a \\' (and)\ta\nline \x001 é"
ESCAPED = r"it\'s \\n, a \\\' (and)\ta\nline \01 é"
HEADER = "Timestamp\tTraceId\tSpanId\tSpanName\tSpanAttributes\tDuration\tEvents"


def tsv_row(attributes="{}", events="[]"):
    return f"2026-01-01 00:00:00.000000007\t{'a' * 32}\t{'b' * 16}\t{ESCAPED}\t{attributes}\t5\t{events}"


def test_clickhouses_escapes_nanoseconds_and_unflattened_events():
    events = f"[('2026-01-01 00:00:01.000000009','note',{{'why':'{ESCAPED}'}})]"
    row = tsv_row(f"{{'text':'{ESCAPED}'}}", events)
    (span,) = read(f"\ufeff{HEADER}\r\n{row}\r\n \r\n")
    assert (span.name, span.attributes) == (AWKWARD, {"text": AWKWARD})
    assert (span.start_time, span.end_time) == (1_767_225_600_000_000_007, 1_767_225_600_000_000_012)
    assert [(each.timestamp, each.attributes) for each in span.events] == [
        (1_767_225_601_000_000_009, {"why": AWKWARD})
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{HEADER}\n" + tsv_row("{'a':'SECRET"), "line 2: the column 'SpanAttributes' is cut short"),
        (f"{HEADER}\n{tsv_row()}\tSECRET", "line 2: this row has 8 columns, where 7 were expected"),
        ("time,name\n1,SECRET", "nor is it a ClickHouse table with the columns TraceId and SpanId"),
        ("Timestamp,TraceId,SpanId\n1,aa,bb", "the column 'SpanAttributes' is missing"),
    ],
)
def test_a_broken_clickhouse_export_is_refused(text, message):
    with pytest.raises(SourceError, match=message) as raised:
        read(text)
    assert "SECRET" not in str(raised.value)


def test_spans_that_were_bounded_into_mlflow_restore_without_its_copies():
    spans = restored(read(text_of("mlflow.bounded.xz")))
    assert len(spans) == len(ORIGINALS)
    for span in spans:
        sent = {key: value for key, value in span.attributes.items() if not key.startswith("mlflow.")}
        assert as_values(sent) == as_values(ORIGINALS[span.span_id].attributes)
        assert "mlflow.spanInputs" not in span.attributes


@pytest.mark.parametrize(("name", "turns"), [("2", 2), ("3", 2), ("rest", 1)])
def test_mlflows_own_traces(name, turns):
    spans = read(text_of(f"mlflow.{name}.xz"))
    assert [span.name for span in spans] == ["agent", "chat"] * turns
    agent, chat = spans[-2:]
    assert (chat.trace_id, chat.parent_id) == (agent.trace_id, agent.span_id)
    assert [each.role for each in read_prompt(chat).messages] == ["user", "assistant", "user"][
        : 2 * turns - 1
    ]
    assert agent.attributes.get("mlflow.trace.session") == (None if name == "2" else "s1")


@pytest.mark.parametrize("orient", ["columns", "records"])
def test_the_dataframe_of_mlflows_search(orient):
    text = text_of("mlflow.3.xz")
    frame = pandas.DataFrame({"trace_id": ["tr-1", "tr-2"], "trace": text.splitlines()})
    assert read(frame.to_json(orient=orient)) == read(text)


def as_mlflow_stores(span):
    def dumped(value):
        try:
            return value if isinstance(json.loads(value), str | dict | list) else json.dumps(value)
        except (TypeError, ValueError):
            return json.dumps(value)

    attributes = {key: dumped(value) for key, value in span.attributes.items()}
    return {
        "trace_id": f"tr-{span.trace_id:032x}",
        "span_id": f"{span.span_id:016x}",
        "start_time_unix_nano": span.start_time,
        "attributes": attributes | {"mlflow.traceRequestId": '"tr-1"'},
    }


def test_the_layout_tells_a_senders_quotes_from_mlflows():
    plain, quoted = "A long result. " * 40, json.dumps("Another long result. " * 40)
    histories = [[*dialogue(turns), user("42")] for turns in (1, 2, 3)]
    spans = conversation(histories, extra={"plain": plain, "quoted": quoted})
    with open_spool() as spool:
        bounding = Bounding(spool, map(stored, spans))
        bounding.run(Options(window="delta"), lambda done: None)
        documents = [as_mlflow_stores(span) for span in bounding]
    assert "Another long" not in json.dumps(documents[-1])
    for span, original in zip(restored(read(json.dumps(documents))), spans, strict=True):
        assert span.attributes == {**original.attributes, "mlflow.traceRequestId": '"tr-1"'}
