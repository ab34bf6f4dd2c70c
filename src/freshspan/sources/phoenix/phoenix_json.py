"""Spans as Phoenix's API and downloads give them, with what Phoenix did to them undone."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from openinference.semconv.trace import DocumentAttributes, SpanAttributes

from freshspan.conventions.flattening import nest
from freshspan.layout import Layout, ListLayout, hint
from freshspan.layout.attributes import METADATA_HINT
from freshspan.layout.lists import flat, in_event
from freshspan.layout.pieces.shapes import has_holes
from freshspan.otlp import json_spans
from freshspan.sources import fields, shapes
from freshspan.sources.phoenix.gen_ai import INPUT_MESSAGES, INSTRUCTIONS, derived_keys
from freshspan.spans import Origin, Span

_TOOLS, _OPERATION = "gen_ai.tool.definitions", "gen_ai.operation.name"
#: The flat lists that Phoenix derives on a span that has none, and what from.
_DERIVED = {
    SpanAttributes.LLM_INPUT_MESSAGES: (INSTRUCTIONS, INPUT_MESSAGES),
    SpanAttributes.LLM_TOOLS: (_TOOLS,),
}

#: Attributes of JSON text that Phoenix parses, and returns flattened.
PARSED = (
    SpanAttributes.METADATA,
    SpanAttributes.TOOL_PARAMETERS,
    SpanAttributes.LLM_PROMPT_TEMPLATE_VARIABLES,
)
_OF_A_DOCUMENT = rf"[a-z_.]+\.[0-9]+\.{re.escape(DocumentAttributes.DOCUMENT_METADATA)}"
_INSIDE_PARSED = re.compile(rf"({'|'.join([*map(re.escape, PARSED), _OF_A_DOCUMENT])})\.")
_STRUCTURED = {INPUT_MESSAGES, INSTRUCTIONS, _TOOLS, "gen_ai.output.messages"}
_INDEX = re.compile(r"\.[0-9]+\.")
#: What a dataframe's columns of attributes start with.
COLUMN = "attributes."
_COUNT = re.compile(
    r"(llm\.token_count|freshspan)\.|gen_ai\.usage\..*tokens$|gen_ai\.request\.(max_tokens|seed)$"
)


def decode_span(span: Mapping[str, Any], origin: Origin = fields.NO_ORIGIN) -> Span:
    """A span of the REST API or of the Python client."""
    attributes = dict(span.get("attributes") or {})
    if span.get("span_kind") not in (None, "UNKNOWN"):
        attributes.setdefault(SpanAttributes.OPENINFERENCE_SPAN_KIND, span["span_kind"])
    return fields.span(
        span["name"],
        span["context"]["trace_id"],
        span["context"]["span_id"],
        span.get("parent_id"),
        as_sent(attributes),
        fields.events(span.get("events")),
        origin,
        start_time_unix_nano=fields.nanoseconds(span["start_time"]),
        end_time_unix_nano=fields.nanoseconds(span["end_time"]),
        status=fields.status(span.get("status_code"), span.get("status_message")),
    )


def decode_saved_span(span: Mapping[str, Any]) -> Span:
    """As `decode_span`, but its attributes may be nested, as Phoenix stores them."""
    return decode_span({**span, "attributes": shapes.flatten_all(span.get("attributes") or {})})


def decode_saved_dataframe(document: Mapping[str, Any]) -> Iterator[Span]:
    """One row of the client's dataframe as JSON or, as pandas writes it by default, all its columns."""
    rows: Iterable[Mapping[str, Any]] = [document]
    if isinstance(index := document["context.span_id"], Mapping):
        rows = ({name: column.get(label) for name, column in document.items()} for label in index)
    for row in rows:
        # An empty cell is null, or NaN, which differs from itself.
        span = span_dict({name: cell for name, cell in row.items() if cell is not None and cell == cell})
        for key, value in span["attributes"].items():
            # A column of integers with an empty cell turns into floats.
            if isinstance(value, float) and value.is_integer() and _COUNT.match(key):
                span["attributes"][key] = int(value)
        yield decode_span(span)


def span_dict(row: Mapping[str, Any]) -> dict[str, Any]:
    """A dataframe's row, without its empty cells, as the REST API gives that span."""
    cells = {name.removeprefix(COLUMN): cell for name, cell in row.items() if str(name).startswith(COLUMN)}
    context = {"trace_id": row["context.trace_id"], "span_id": row["context.span_id"]}
    return {"events": None, **row, "context": context, "attributes": shapes.flatten_all(cells)}


def decode_otlp_download(document: Mapping[str, Any]) -> Iterator[Span]:
    """OTLP JSON in snake_case. With no resource, it is the "OTLP JSON" of Phoenix's UI."""
    for span in json_spans.decode_request(document):
        yield span if span.origin.resource else span.with_content(as_sent(span.attributes), span.events)


def as_sent(stored: Mapping[str, Any]) -> dict[str, Any]:
    attributes, layout = shapes.in_order(fields.frozen(stored)), shapes.sent_layout(stored)
    for key in _derived_from_holes(stored, layout):
        del attributes[key]
    for prefix in _derived_lists(layout.lists):
        shapes.take_under(attributes, prefix)

    structured = shapes.structured_attributes(layout.lists)
    shapes.parse_again(attributes, structured)
    for name in sorted((structured | _STRUCTURED).difference(attributes)):
        if members := shapes.take_under(attributes, name):
            attributes[name] = fields.frozen(nest(members))

    parsed = {match[1] for match in map(_INSIDE_PARSED.match, attributes) if match}
    in_metadata = [key for key in attributes if key.startswith(f"{SpanAttributes.METADATA}.")]
    if layout.hint == hint.FLAT or (layout.hint == hint.CREATED and len(in_metadata) > 1):
        # The application sent no `metadata`, so the members beside our hint were attributes of their own.
        parsed.discard(SpanAttributes.METADATA)
    for name in sorted(parsed.difference(attributes)):
        members = shapes.take_under(attributes, name)
        first = {METADATA_HINT: members[METADATA_HINT]} if METADATA_HINT in members else {}
        attributes[name] = json.dumps(nest(first | members), ensure_ascii=False)
    return attributes


def _derived_from_holes(stored: Mapping[str, Any], layout: Layout) -> set[str]:
    """The attributes that Phoenix made from a `gen_ai.*` text with holes. Nothing would fill theirs."""
    with_holes = {text.attribute for text in layout.texts if text.event < 0 and has_holes(text.shape)}
    if not any(name.startswith("gen_ai.") for name in with_holes):
        return set()
    if with_holes & {INPUT_MESSAGES, INSTRUCTIONS}:
        with_holes |= {INPUT_MESSAGES, INSTRUCTIONS}
    relevant = {
        key: value
        for key, value in stored.items()
        if key in with_holes or key == _OPERATION or not key.startswith("gen_ai.")
    }
    # The application may have sent the very same. If so the layout names it, unless it is a media type.
    named = [text.attribute for text in layout.texts] + [entry.attribute for entry in layout.lists]
    sent = {*map(_list_or_key, named), SpanAttributes.OUTPUT_MIME_TYPE}
    return {key for key in derived_keys(relevant) if _list_or_key(key) not in sent}


def _list_or_key(key: str) -> str:
    return _INDEX.split(key, 1)[0]


def _derived_lists(lists: Sequence[ListLayout]) -> list[str]:
    """The flat lists that a span was sent without, and that Phoenix would derive from its bounded ones."""
    bounded = {entry.attribute for entry in lists if not entry.codec.startswith(in_event.PREFIX)}
    sent = {entry.attribute for entry in lists if entry.codec == flat.CODEC and any(entry.presence[::2])}
    return [
        prefix for prefix, origins in _DERIVED.items() if prefix not in sent and bounded.intersection(origins)
    ]
