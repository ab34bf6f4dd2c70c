"""Write a restored span into the JSON that Jaeger gave for the stored one."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from freshspan.otlp.json_spans import encode_value
from freshspan.proxy.reading.exchange import encode
from freshspan.restoring import Restored
from freshspan.spans import Event, Span

Json = dict[str, Any]

_TAG_TYPES = {bool: "bool", int: "int64", float: "float64"}
#: Where API v3 has a span's warnings.
_WARNINGS = "@jaeger@warnings"


def _updated(
    pairs: Sequence[Json],
    before: Mapping[str, Any],
    after: Mapping[str, Any],
    pair: Callable[[str, Any], Json],
) -> list[Json]:
    """Tags or attributes, changed as restoring changed `before`. What Jaeger itself added stays."""
    by_key = {each["key"]: each for each in pairs if each["key"] in after or each["key"] not in before}
    by_key |= {key: pair(key, value) for key, value in after.items() if before.get(key) != value}
    keys = [each["key"] for each in pairs]
    return [by_key[key] for key in (sorted(by_key) if keys == sorted(keys) else by_key)]


def _events(document: Json, stored: Span, restored: Span, name: str, write: Callable[[Event], Json]) -> Json:
    """The member `name` of a span's JSON, if its events changed. Those that did not keep their JSON."""
    if list(restored.events) == list(stored.events):
        return {}
    events = sorted(stored.events, key=lambda event: event.timestamp)
    documents = sorted(
        document.get(name) or (),
        key=lambda each: int(each.get("timeUnixNano", each.get("timestamp", 0))),
    )
    unchanged = dict(zip(map(repr, events), documents, strict=True))
    return {name: [unchanged.get(repr(event)) or write(event) for event in restored.events]}


def _warning(restored: Restored) -> str:
    gaps = next((state.gaps.runs for state in restored.lists.values() if state.gaps), ())
    places = ", ".join(f"{gap.start + 1}-{gap.stop}" if len(gap) > 1 else f"{gap.stop}" for gap in gaps[:20])
    warning = f"freshspan: this span is incomplete: {restored.reason}"
    return f"{warning} (numbers {places})" if places else warning


def _as_text(value: Any) -> str:
    """Jaeger's own model holds sequences and mappings as JSON."""
    return value if isinstance(value, str) else encode(value).decode()


# The API of the UI


def write_in_trace(span: Json, stored: Span, restored: Restored) -> None:
    """Change `span`, which is the JSON of `stored`."""
    is_zipkin = any((tag["key"], tag["value"]) == ("internal.span.format", "zipkin") for tag in span["tags"])
    span["tags"] = _updated(span["tags"], stored.attributes, restored.span.attributes, _tag)
    span |= _events(span, stored, restored.span, "logs", partial(_log, is_zipkin))
    if restored.missing:
        span["warnings"] = [*(span.get("warnings") or ()), _warning(restored)]


def _tag(key: str, value: Any) -> Json:
    kind = _TAG_TYPES.get(type(value))
    return {"key": key, "type": kind or "string", "value": value if kind else _as_text(value)}


def _log(is_zipkin: bool, event: Event) -> Json:
    if is_zipkin:
        text = json.dumps({event.name: event.attributes}, sort_keys=True)
        return {"timestamp": (event.timestamp + 500) // 1000, "fields": [_tag("event", text)]}
    fields = [_tag("event", event.name), *(_tag(*pair) for pair in sorted(event.attributes.items()))]
    return {"timestamp": event.timestamp // 1000, "fields": fields}


# API v3


def write_in_v3(span: Json, stored: Span, restored: Restored) -> None:
    """Change `span`, which is the JSON of `stored`."""
    attributes = dict(restored.span.attributes)
    texts = {pair["key"] for pair in span["attributes"] if "stringValue" in pair["value"]}
    if restored.missing:
        earlier: Json = next((pair["value"] for pair in span["attributes"] if pair["key"] == _WARNINGS), {})
        warnings = (each.get("stringValue") for each in earlier.get("arrayValue", {}).get("values", ()))
        attributes[_WARNINGS] = (*warnings, _warning(restored))

    def pair(key: str, value: Any) -> Json:
        return _attribute(key, _as_text(value) if key in texts and key != _WARNINGS else value)

    span["attributes"] = _updated(span["attributes"], stored.attributes, attributes, pair)
    span |= _events(span, stored, restored.span, "events", _event)


def _attribute(key: str, value: Any) -> Json:
    return {"key": key, "value": encode_value(value)}


def _event(event: Event) -> Json:
    attributes = [_attribute(*pair) for pair in event.attributes.items()]
    return {"timeUnixNano": str(event.timestamp), "name": event.name, "attributes": attributes}
