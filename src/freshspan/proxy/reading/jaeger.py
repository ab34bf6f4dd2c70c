"""Jaeger: the API of its UI, and API v3, which is OTLP JSON in an envelope."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from yarl import URL

from freshspan.layout.attributes import BOOKKEEPING
from freshspan.otlp.json_spans import encode_value
from freshspan.proxy.reading.exchange import Caller, Plan, Route, encode
from freshspan.proxy.reading.groups import GroupKey, ReplyRestorer
from freshspan.restoring import Restored, is_history_span
from freshspan.sources.jaeger import jaeger_json
from freshspan.sources.jaeger.search import JaegerSearch
from freshspan.spans import Event, Span

Json = dict[str, Any]

_TAG_TYPES = {bool: "bool", int: "int64", float: "float64"}
#: Where API v3 has a span's warnings.
_WARNINGS = "@jaeger@warnings"


class _Found(NamedTuple):
    """A bounded span of a reply."""

    span: Span
    document: Json
    #: The list that holds `document`.
    siblings: list[Json]


_Find = Callable[[Json], Iterator[_Found]]
_Write = Callable[[_Found, Restored], None]


def _plan(find: _Find, write: _Write, caller: Caller, url: URL, body: bytes) -> Plan:
    # API v3 calls its JSON "text/plain".
    return Plan(partial(_restore, find, write, caller), media_types=("json", "text/plain"))


def _restore(find: _Find, write: _Write, caller: Caller, body: bytes) -> bytes | None:
    if b'"freshspan.' not in body:
        return None
    reply = json.loads(body)
    by_service: dict[str, dict[int, _Found]] = {}
    for found in find(reply):
        # By object, since Jaeger returns a span that was sent twice as two.
        by_service.setdefault(str(found.span.origin.resource.get("service.name")), {})[id(found.span)] = found
    restorer, fetch, is_changed = ReplyRestorer(caller), partial(_fetch, JaegerSearch(caller)), False
    for service, spans in by_service.items():
        for stored, restored, _ in restorer.restore(service, (each.span for each in spans.values()), [fetch]):
            if restored:
                found, is_changed = spans[id(stored)], True
                if is_history_span(stored):
                    found.siblings.remove(found.document)
                else:
                    write(found, restored)
    return encode(reply) if is_changed else None


def _fetch(search: JaegerSearch, groups: Mapping[GroupKey, Sequence[Span]]) -> Iterator[Span]:
    for group, spans in groups.items():
        yield from search.spans_of_group(group, spans[0])


def _has_bookkeeping(pairs: Iterable[Json] | None) -> bool:
    return any(pair["key"] in BOOKKEEPING for pair in pairs or ())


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


def _events(found: _Found, restored: Span, name: str, write: Callable[[Event], Json]) -> Json:
    """The member `name` of a span's JSON, if its events changed. Those that did not keep their JSON."""
    if list(restored.events) == list(found.span.events):
        return {}
    events = sorted(found.span.events, key=lambda event: event.timestamp)
    documents = sorted(
        found.document.get(name) or (),
        key=lambda each: int(each.get("timeUnixNano", each.get("timestamp", 0))),
    )
    stored = dict(zip(map(repr, events), documents, strict=True))
    return {name: [stored.get(repr(event)) or write(event) for event in restored.events]}


def _warning(restored: Restored) -> str:
    gaps = next((state.gaps.runs for state in restored.lists.values() if state.gaps), ())
    places = ", ".join(f"{gap.start + 1}-{gap.stop}" if len(gap) > 1 else f"{gap.stop}" for gap in gaps[:20])
    warning = f"freshspan: this span is incomplete: {restored.reason}"
    return f"{warning} (numbers {places})" if places else warning


def _as_text(value: Any) -> str:
    """Jaeger's own model holds sequences and mappings as JSON."""
    return value if isinstance(value, str) else encode(value).decode()


# The API of the UI


def _find_in_traces(reply: Json) -> Iterator[_Found]:
    for trace in reply["data"] or ():
        for span in trace["spans"]:
            if _has_bookkeeping(span.get("tags")):
                process = span.get("process") or trace["processes"][span["processID"]]
                yield _Found(jaeger_json.decode_span(span, process), span, trace["spans"])


def _write_in_trace(found: _Found, restored: Restored) -> None:
    span = found.document
    is_zipkin = any((tag["key"], tag["value"]) == ("internal.span.format", "zipkin") for tag in span["tags"])
    span["tags"] = _updated(span["tags"], found.span.attributes, restored.span.attributes, _tag)
    span |= _events(found, restored.span, "logs", partial(_log, is_zipkin))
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


def _find_in_v3(reply: Json) -> Iterator[_Found]:
    for resource in reply["result"].get("resourceSpans", ()):
        for scope in resource.get("scopeSpans", ()):
            for span in scope.get("spans", ()):
                if _has_bookkeeping(span.get("attributes")):
                    alone = resource | {"scopeSpans": [scope | {"spans": [span]}]}
                    [decoded] = jaeger_json.decode_v3({"result": {"resourceSpans": [alone]}})
                    yield _Found(decoded, span, scope["spans"])


def _write_in_v3(found: _Found, restored: Restored) -> None:
    span, attributes = found.document, dict(restored.span.attributes)
    texts = {pair["key"] for pair in span["attributes"] if "stringValue" in pair["value"]}
    if restored.missing:
        earlier: Json = next((pair["value"] for pair in span["attributes"] if pair["key"] == _WARNINGS), {})
        warnings = (each.get("stringValue") for each in earlier.get("arrayValue", {}).get("values", ()))
        attributes[_WARNINGS] = (*warnings, _warning(restored))

    def pair(key: str, value: Any) -> Json:
        return _attribute(key, _as_text(value) if key in texts and key != _WARNINGS else value)

    span["attributes"] = _updated(span["attributes"], found.span.attributes, attributes, pair)
    span |= _events(found, restored.span, "events", _event)


def _attribute(key: str, value: Any) -> Json:
    return {"key": key, "value": encode_value(value)}


def _event(event: Event) -> Json:
    attributes = [_attribute(*pair) for pair in event.attributes.items()]
    return {"timeUnixNano": str(event.timestamp), "name": event.name, "attributes": attributes}


ROUTES: tuple[Route, ...] = (
    (("GET",), re.compile(r"/api/traces(/[^/]+)?$"), partial(_plan, _find_in_traces, _write_in_trace)),
    (("GET",), re.compile(r"/api/v3/traces(/[^/]+)?$"), partial(_plan, _find_in_v3, _write_in_v3)),
)
