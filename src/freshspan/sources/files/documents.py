"""Tell by its members which format a JSON document is in, and find the spans in it."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from freshspan.otlp import json_spans
from freshspan.otlp.json_messages import FormatError
from freshspan.sources.files import clickhouse_rows, flat_json, mlflow_json
from freshspan.sources.files.other_signals import Skipped, is_other_signal
from freshspan.sources.jaeger import jaeger_json
from freshspan.sources.phoenix import phoenix_json
from freshspan.spans import Span

Json = Mapping[str, Any]

#: For each format, the members that tell it, and its decoder. The first row that fits counts.
_FORMATS: list[tuple[set[str], Callable[[Any], Iterable[Span]]]] = [
    ({"resourceSpans"}, json_spans.decode_request),
    ({"batches"}, json_spans.decode_request),  # Tempo
    ({"resource_spans"}, phoenix_json.decode_otlp_download),
    *(
        ({name}, lambda group: json_spans.decode_request({"resourceSpans": [group]}))
        for name in json_spans.SCOPES
    ),
    ({"context", "span_kind"}, lambda span: [phoenix_json.decode_saved_span(span)]),
    ({"context.span_id"}, phoenix_json.decode_saved_dataframe),
    ({"traceID", "spans"}, jaeger_json.decode_trace),
    ({"traceID", "spanID", "process"}, lambda span: [jaeger_json.decode_span(span, span["process"])]),
    ({"trace_info", "spans"}, mlflow_json.decode_reply),
    ({"SpanId", "SpanName"}, clickhouse_rows.decode_rows),
    ({"SpanId", "SpanAttributes"}, clickhouse_rows.decode_rows),
]
#: Members under which APIs and people put any of those. The last two are Elasticsearch's.
_WRAPPERS = ("data", "trace", "traces", "spans", "span", "hits", "_source")
#: What stands beside a list of spans, and holds for each of them.
_SHARED = ("resource", "scope", "instrumentationLibrary", "schemaUrl", "trace_id", "traceId")
_UNKNOWN = "this is JSON, but not OTLP traces, nor spans in another format that freshspan reads"
#: Only such names of members are quoted in a message. Any other might be content.
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_.]{0,29}")
_NAMES_SHOWN = 6


def decode(document: Any, skipped: Skipped) -> Iterator[Span]:
    if isinstance(document, str) and document.startswith("{"):
        # `to_json` gives a text, which is often saved as it is.
        yield from decode(json.loads(document), skipped)
    elif isinstance(document, list | Iterator):
        for item in document:
            yield from decode(item, skipped)
    elif not isinstance(document, dict):
        raise FormatError(_UNKNOWN)
    elif is_other_signal(document):
        skipped.add(document)
        yield from json_spans.decode_request(document)
    elif (spans := _in_known_format(document)) is not None:
        yield from spans
    elif document:
        yield from decode(_unwrapped(document), skipped)


def _in_known_format(document: Json) -> Iterable[Span] | None:
    for members, decode_format in _FORMATS:
        if members <= document.keys():
            return decode_format(document)
    if _has(document, "result", "resourceSpans"):
        return jaeger_json.decode_v3(document)
    if _has(document, "data", "spans") and isinstance(document.get("info"), Mapping):
        return mlflow_json.decode_trace(document)
    if "data" in document and isinstance(document.get("meta"), list):
        return clickhouse_rows.decode_result(document)
    if mlflow_json.is_span(document):
        return [mlflow_json.decode_span(document)]
    if _is_otlp_span(document):
        return _decode_otlp_span(document)
    if flat_json.is_span(document) and "spans" not in document:
        return flat_json.decode_tree(document)
    return None


def _has(document: Json, outer: str, inner: str) -> bool:
    return isinstance(document.get(outer), Mapping) and inner in document[outer]


def _unwrapped(document: Json) -> Any:
    """What a document that is in no format has inside."""
    wrapper = next((name for name in _WRAPPERS if document.get(name) is not None), None)
    if wrapper == "spans" and isinstance(document[wrapper], list | Iterator):
        shared = {name: document[name] for name in _SHARED if name in document}
        return (shared | span if isinstance(span, dict) else span for span in document[wrapper])
    if wrapper:
        return document[wrapper]
    if all(key.removeprefix("row_").isdecimal() for key in document):
        # Numbered rows: a dataframe's column, such as MLflow's `trace`, or ClickHouse's `JSONObjectEachRow`.
        return list(document.values())
    names = [key for key in document if _IDENTIFIER.fullmatch(key)][:_NAMES_SHOWN]
    raise FormatError(f"{_UNKNOWN} (it has the fields {', '.join(names)})" if names else _UNKNOWN)


def _is_otlp_span(document: Json) -> bool:
    """Whether it is OTLP in every field. Dumps that only borrow OTLP's names are for `flat_json`."""
    if "startTimeUnixNano" not in document and "start_time_unix_nano" not in document:
        return False
    status, resource = document.get("status") or {}, document.get("resource") or {"attributes": []}
    if not isinstance(status, Mapping) or not isinstance(resource, Mapping) or "attributes" not in resource:
        return False
    owners = [document, resource, *(document.get("events") or ()), *(document.get("links") or ())]
    return (
        all(_has_otlp_attributes(owner) for owner in owners)
        and _is_otlp_enum(document.get("kind"), "SPAN_KIND_")
        and _is_otlp_enum(status.get("code"), "STATUS_CODE_")
        and isinstance(document.get("scope"), Mapping | None)
    )


def _has_otlp_attributes(owner: Json) -> bool:
    pairs = owner.get("attributes") or []
    return isinstance(pairs, list) and all(isinstance(pair.get("value"), Mapping | None) for pair in pairs)


def _is_otlp_enum(value: Any, prefix: str) -> bool:
    return not isinstance(value, str) or value.isdecimal() or value.startswith(prefix)


def _decode_otlp_span(span: Json) -> Iterator[Span]:
    """It may have its resource and scope among its own members."""
    scoped = {**span, "spans": [span]}
    return json_spans.decode_request(
        {"resourceSpans": [{"resource": span.get("resource"), "scopeSpans": [scoped]}]}
    )
