"""Rows of the table that the Collector's ClickHouse exporter writes, `otel_traces`."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from freshspan.conventions.flattening import nest
from freshspan.otlp.json_messages import FormatError
from freshspan.sources import fields, shapes
from freshspan.sources.files import flat_json, json_stream
from freshspan.spans import Event, Span

#: What `SELECT *` gives, in its order.
COLUMNS = (
    *("Timestamp", "TraceId", "SpanId", "ParentSpanId", "TraceState", "SpanName", "SpanKind", "ServiceName"),
    *("ResourceAttributes", "ScopeName", "ScopeVersion", "SpanAttributes", "Duration"),
    *("StatusCode", "StatusMessage", "Events.Timestamp", "Events.Name", "Events.Attributes"),
    *("Links.TraceId", "Links.SpanId", "Links.TraceState", "Links.Attributes"),
)
_MAPS = ("ResourceAttributes", "SpanAttributes")
#: Each nested table, and its columns.
_NESTED = {
    "Events": ("Timestamp", "Name", "Attributes"),
    "Links": ("TraceId", "SpanId", "TraceState", "Attributes"),
}

#: In ClickHouse's own notation: a string, or a bracket of a tuple.
_TOKEN = re.compile(r"'([^'\\]*(?:\\.[^'\\]*)*)'|[()]", re.DOTALL)
_ESCAPES = {"\\'": "'", "\\n": "\n", "\\t": "\t", "\\r": "\r", "\\0": "\0", "\\b": "\b", "\\f": "\f"}


def decode_result(result: Mapping[str, Any]) -> Iterator[Span]:
    """The formats `JSONCompact` and `JSON`: the columns under `meta`, and the rows under `data`."""
    names = [column["name"] for column in result["meta"]]
    if isinstance(result["data"], Mapping):
        yield from decode_rows(result["data"])
        return
    for row in map(json_stream.in_memory, result["data"]):
        yield decode_row(row if isinstance(row, Mapping) else named(names, row))


def decode_rows(document: Mapping[str, Any]) -> Iterable[Span]:
    """One row or, in the format `JSONColumns`, a list for each column."""
    if not isinstance(document["SpanId"], list):
        return [decode_row(document)]
    return (decode_row(named(list(document), cells)) for cells in zip(*document.values(), strict=True))


def named(names: Sequence[str], cells: Sequence[Any]) -> dict[str, Any]:
    if len(cells) != len(names):
        raise FormatError(f"this row has {len(cells)} columns, where {len(names)} were expected")
    return dict(zip(names, cells, strict=True))


def decode_row(row: Mapping[str, Any]) -> Span:
    """Maps and arrays may be JSON values, or text as CSV and TSV have them."""
    for name in ("Timestamp", "TraceId", "SpanId", "SpanAttributes"):
        if name not in row:
            raise FormatError(f"the column {name!r} is missing; export the table with SELECT *")
    document = dict(row)
    for name in _MAPS:
        document[name] = _dotted(_structured(row.get(name), name) or {})
    for name in _NESTED:
        document[name] = _nested_rows(row, name)
    span = flat_json.decode_span(document)

    attributes = shapes.in_order(span.attributes)
    layout = shapes.sent_layout(attributes)
    for name in shapes.structured_attributes(layout.lists).difference(attributes):
        # It was a mapping, and `_dotted` has taken it apart.
        if members := shapes.take_under(attributes, name):
            attributes[name] = fields.frozen(nest(members))
    events = [Event(each.name, shapes.in_order(each.attributes), each.timestamp) for each in span.events]
    return shapes.with_types_again(span.with_content(attributes, events), layout)


def _nested_rows(row: Mapping[str, Any], table: str) -> list[dict[str, Any]]:
    """A nested table is an array for each column or, with `flatten_nested = 0`, one array of rows."""
    names = _NESTED[table]
    if table in row:
        entries = _structured(row[table], table) or ()
    else:
        keys = [f"{table}.{name}" for name in names]
        entries = zip(*(_structured(row.get(key), key) or () for key in keys), strict=False)
    rows = [dict(entry) if isinstance(entry, Mapping) else named(names, entry) for entry in entries]
    for each in rows:
        each["Attributes"] = _dotted(_structured(each.get("Attributes"), f"{table}.Attributes") or {})
    return rows


def _dotted(attributes: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """With the exporter's option `json`, ClickHouse makes an object of each part of a dotted name."""
    flat: dict[str, Any] = {}
    for key, value in attributes.items():
        if isinstance(value, dict):
            flat.update(_dotted(value, f"{prefix}{key}."))
        else:
            flat[prefix + key] = value
    return flat


def _structured(cell: Any, column: str) -> Any:
    """A map or an array, which may be written as `{'key':'value'}` or as JSON."""
    if not isinstance(cell, str) or not cell:
        return cell
    is_json = cell.lstrip("[{ ").startswith('"')
    try:
        return json.loads(cell if is_json else _TOKEN.sub(_token_as_json, cell))
    except ValueError:
        raise FormatError(f"the column {column!r} is cut short, or is not a map or an array") from None


def _token_as_json(token: re.Match[str]) -> str:
    if token[1] is not None:
        return json.dumps(unescaped(token[1]), ensure_ascii=False)
    return "[" if token[0] == "(" else "]"


def unescaped(text: str) -> str:
    """A string as ClickHouse writes it between quotes, and in TSV."""
    if "\\" not in text:
        return text
    # Escaped backslashes are set aside, so that none is taken for the start of another escape. No text
    # that was read as UTF-8 holds a lone surrogate.
    text = text.replace("\\\\", "\ud800")
    for escape, character in _ESCAPES.items():
        text = text.replace(escape, character)
    return text.replace("\ud800", "\\")
