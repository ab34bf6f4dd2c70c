"""MLflow's traces, of versions 2 and 3, with what MLflow did to their spans undone.

MLflow stores every attribute as JSON text. A text that is JSON already stays as it is, so `hello` and
`"hello"` are both stored as `"hello"`.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from openinference.semconv.trace import SpanAttributes

from freshspan.conventions.kinds import facts_of
from freshspan.layout import Layout
from freshspan.layout.attributes import BOOKKEEPING
from freshspan.layout.pieces import quoting
from freshspan.layout.pieces.shapes import GIVEN, KEPT
from freshspan.otlp.json_spans import decode_attributes
from freshspan.sources import shapes
from freshspan.sources.files import flat_json
from freshspan.spans import Span

_OWN = "mlflow."
_ON_EVERY_SPAN = "mlflow.traceRequestId"
#: On a span that came over OTLP, MLflow fills these from other attributes.
_COPIES = ("mlflow.spanInputs", "mlflow.spanOutputs", "mlflow.chat.tools")
#: MLflow puts the copies of such a span together from several attributes.
_VERCEL_CALL = "ai.prompt.messages"
#: MLflow keeps these for a whole trace, and not on its spans.
_SESSION, _USER = "mlflow.trace.session", "mlflow.trace.user"
_MEDIA_TYPES = {
    SpanAttributes.INPUT_VALUE: SpanAttributes.INPUT_MIME_TYPE,
    SpanAttributes.OUTPUT_VALUE: SpanAttributes.OUTPUT_MIME_TYPE,
}


def is_span(document: Mapping[str, Any]) -> bool:
    attributes = document.get("attributes")
    return isinstance(attributes, Mapping) and _ON_EVERY_SPAN in attributes


def decode_trace(trace: Mapping[str, Any]) -> Iterator[Span]:
    """What `Trace.to_json()` writes."""
    return _decode_spans(trace["data"]["spans"], trace["info"])


def decode_reply(trace: Mapping[str, Any]) -> Iterator[Span]:
    """A trace of the REST API, which gives the attributes parsed, as OTLP's values."""

    def as_stored(span: Mapping[str, Any]) -> dict[str, Any]:
        values = decode_attributes(span.get("attributes") or ())
        texts = {key: json.dumps(value, ensure_ascii=False) for key, value in values.items()}
        return {**span, "attributes": texts}

    return _decode_spans(map(as_stored, trace["spans"]), trace["trace_info"])


def _decode_spans(documents: Iterable[Mapping[str, Any]], info: Mapping[str, Any]) -> Iterator[Span]:
    metadata = info.get("trace_metadata") or info.get("request_metadata") or {}
    spans = [decode_span(document) for document in documents]
    facts = [facts_of(span.name, span.attributes) for span in spans]
    of_trace = {}
    if _SESSION in metadata and all(each.session is None for each in facts):
        of_trace[_SESSION] = metadata[_SESSION]
    if _USER in metadata and all(each.user is None for each in facts):
        of_trace[_USER] = metadata[_USER]
    for span in spans:
        yield span if span.parent_id else span.with_content({**span.attributes, **of_trace}, span.events)


def decode_span(document: Mapping[str, Any]) -> Span:
    document = _with_plain_trace_id(document)
    document["links"] = [_with_plain_trace_id(link) for link in document.get("links") or ()]
    span = flat_json.decode_span(document)

    stored = span.attributes
    layout = shapes.sent_layout({key: _decoded(stored[key]) for key in BOOKKEEPING if key in stored})
    text_shapes = {text.attribute: text.shape for text in layout.texts if text.event < 0}
    copies = _copies(span, layout)
    attributes = {
        key: value if _was_sent_as_json(key, stored, text_shapes.get(key)) else _decoded(value)
        for key, value in stored.items()
        if key not in copies
    }
    return shapes.with_structures_again(span.with_content(attributes, span.events), layout)


def _with_plain_trace_id(document: Mapping[str, Any]) -> dict[str, Any]:
    """Links, and the spans of MLflow 3.5, have `tr-HEX` or `trace:/LOCATION/HEX`."""
    trace_id = document.get("trace_id")
    if not isinstance(trace_id, str) or not trace_id.startswith(("tr-", "trace:/")):
        return dict(document)
    return {**document, "trace_id": trace_id.rpartition("/")[2].removeprefix("tr-")}


def _decoded(value: Any) -> Any:
    """A string, number or boolean without its JSON. Objects and arrays are far more often sent as text."""
    if not isinstance(value, str) or value.lstrip().startswith(("{", "[")):
        return value
    try:
        decoded = json.loads(value)
    except ValueError:
        return value
    return value if decoded is None else decoded


def _was_sent_as_json(key: str, stored: Mapping[str, Any], shape: str | None) -> bool:
    """Whether the quotes around a stored string are the sender's, and not MLflow's."""
    sign = shape.removeprefix(GIVEN)[:1] if shape else KEPT
    if sign != KEPT:
        return sign in quoting.STYLES
    if key in _MEDIA_TYPES:
        is_json = _decoded(stored.get(_MEDIA_TYPES[key])) == "application/json"
        return is_json and _is_quoted_prose(stored[key])
    return key.startswith(_OWN)


def _is_quoted_prose(value: Any) -> bool:
    """Whether it would no longer be JSON without its quotes."""
    try:
        json.loads(_decoded(value))
    except (TypeError, ValueError):
        return isinstance(_decoded(value), str)
    return False


def _copies(span: Span, layout: Layout) -> set[str]:
    """Those that MLflow made. Nobody sent them, and a copy of a bounded value would keep its holes."""
    stored = span.attributes
    sent = {text.attribute for text in layout.texts} | {entry.attribute for entry in layout.lists}
    candidates = {key for key in _COPIES if key in stored and key not in sent}
    if _VERCEL_CALL in stored:
        return candidates
    originals = [value for key, value in stored.items() if not key.startswith(_OWN)]
    originals += [value for event in span.events for value in event.attributes.values()]
    return {key for key in candidates if stored[key] in originals}
