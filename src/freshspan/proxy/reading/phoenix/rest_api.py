"""The two lists of spans in Phoenix's REST API, which its client and the UI's downloads read."""

import re
from collections.abc import Mapping
from datetime import datetime
from functools import partial
from typing import Any
from urllib.parse import unquote

from yarl import URL

from freshspan.layout.attributes import BOOKKEEPING
from freshspan.proxy.reading.exchange import Caller, Plan, decode, encode
from freshspan.proxy.reading.phoenix.queries import Period, Project
from freshspan.proxy.reading.phoenix.stored_spans import StoredSpans
from freshspan.proxy.reading.phoenix.whole_span import StoredSpan, WholeSpan
from freshspan.restoring import is_history_span
from freshspan.sources import shapes
from freshspan.sources.phoenix import phoenix_json

PATH = re.compile(r"/v1/projects/([^/]+)/spans(/otlpv1)?$")

_VALUE_FIELDS = {str: "string", bool: "bool", int: "int", float: "double", list: "array"}
_NO_VALUE = dict.fromkeys(f"{kind}_value" for kind in sorted([*_VALUE_FIELDS.values(), "bytes", "kvlist"]))


def plan(caller: Caller, url: URL, body: bytes) -> Plan | None:
    match = PATH.search(url.raw_path)
    return match and Plan(
        partial(_restore, StoredSpans(caller), Project.of(unquote(match[1])), bool(match[2]))
    )


def _restore(phoenix: StoredSpans, project: Project, is_otlp: bool, body: bytes) -> bytes | None:
    if b'"freshspan.' not in body:
        return None
    page = decode(body)
    if is_otlp:
        spans = {span["span_id"]: span for span in page["data"]}
        bounded = [
            key for key, span in spans.items() if any(p["key"] in BOOKKEEPING for p in span["attributes"])
        ]
        if not bounded:
            return None
        period = Period.around(int(spans[key]["start_time_unix_nano"]) for key in bounded)
        stored = phoenix.find_bounded(project, bounded, period)
    else:
        spans = {span["context"]["span_id"]: span for span in page["data"]}
        records = (span for span in spans.values() if not span["attributes"].keys().isdisjoint(BOOKKEEPING))
        stored = [StoredSpan(record, phoenix_json.decode_span(record)) for record in records]

    # Phoenix's client takes an empty page for the last one.
    is_all_history = sum(is_history_span(each.span) for each in stored) == len(spans)
    is_changed = False
    for whole in phoenix.restore(project, stored):
        if not whole.outcome.restored or is_all_history:
            continue
        is_changed = True
        if is_history_span(whole.stored.span):
            del spans[whole.span_id]
        else:
            spans[whole.span_id] = _as_otlp(spans[whole.span_id], whole) if is_otlp else whole.record
    return encode(page | {"data": list(spans.values())}) if is_changed else None


def _as_otlp(span: dict[str, Any], whole: WholeSpan) -> dict[str, Any]:
    before, after = whole.stored.record["attributes"], whole.record["attributes"]
    # Where restoring changes nothing, Phoenix's own value stays. The lookup, for one, lacks vectors.
    changed = {key for key in {*before, *after} if before.get(key) != after.get(key)}
    kept = [pair for pair in span["attributes"] if pair["key"] not in changed]
    span = span | {"attributes": kept + _pairs({key: after[key] for key in after if key in changed})}
    if whole.record["events"] != whole.stored.record["events"]:
        span["events"] = [
            {
                "attributes": _pairs(event["attributes"]),
                "dropped_attributes_count": None,
                "name": event["name"],
                "time_unix_nano": int(datetime.fromisoformat(event["timestamp"]).timestamp() * 10**9),
            }
            for event in whole.record["events"]
        ]
    return span


def _pairs(attributes: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [{"key": key, "value": _any_value(value)} for key, value in shapes.flatten_all(attributes).items()]


def _any_value(value: Any) -> dict[str, Any]:
    """Phoenix's own spelling of OTLP: in snake_case, with every field present."""
    if not (kind := _VALUE_FIELDS.get(type(value))):
        return _NO_VALUE
    return _NO_VALUE | {f"{kind}_value": _array(value) if kind == "array" else value}


def _array(values: list[Any]) -> dict[str, Any]:
    """Phoenix writes an inner array as text, and all values if they are of mixed types."""
    values = [str(value) if isinstance(value, list) else value for value in values]
    if not all(isinstance(value, type(values[0])) for value in values):
        values = list(map(str, values))
    return {"values": list(map(_any_value, values))}
