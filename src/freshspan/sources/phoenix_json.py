"""Spans as Phoenix's API and downloads give them, with what Phoenix did to them undone."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta, timezone
from typing import Any

import msgspec
from openinference.semconv.trace import DocumentAttributes, SpanAttributes
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.trace import StatusCode

from freshspan.layout import ListLayout
from freshspan.layout.attributes import METADATA_HINT
from freshspan.layout.lists import flat, in_event
from freshspan.sdk import private
from freshspan.sources import fields, otlp_json, shapes
from freshspan.sources.errors import FormatError

EPOCH = datetime.fromtimestamp(0, timezone.utc)

MESSAGES, INSTRUCTIONS = "gen_ai.input.messages", "gen_ai.system_instructions"
TOOLS = "gen_ai.tool.definitions"
#: The flat lists that Phoenix derives on a span that has none, and what from.
DERIVED = {SpanAttributes.LLM_INPUT_MESSAGES: (INSTRUCTIONS, MESSAGES), SpanAttributes.LLM_TOOLS: (TOOLS,)}

#: Attributes of JSON text that Phoenix parses, and returns flattened.
PARSED = (
    SpanAttributes.METADATA,
    SpanAttributes.TOOL_PARAMETERS,
    SpanAttributes.LLM_PROMPT_TEMPLATE_VARIABLES,
)
_OF_A_DOCUMENT = rf"[a-z_.]+\.[0-9]+\.{re.escape(DocumentAttributes.DOCUMENT_METADATA)}"
_INSIDE_PARSED = re.compile(rf"({'|'.join([*map(re.escape, PARSED), _OF_A_DOCUMENT])})\.")
_STRUCTURED = {MESSAGES, INSTRUCTIONS, TOOLS, "gen_ai.output.messages"}
_SNAKE = re.compile(r"_([a-z])")


def is_span(document: Mapping[str, Any]) -> bool:
    return "span_kind" in document and "context" in document


def decode_span(span: Mapping[str, Any], resource: Resource = fields.NO_RESOURCE) -> ReadableSpan:
    """A span of the REST API, of a JSON lines download, or of the Python client."""
    trace_id, attributes = span["context"]["trace_id"], dict(span.get("attributes") or {})
    if span.get("span_kind") not in (None, "UNKNOWN"):
        attributes.setdefault(SpanAttributes.OPENINFERENCE_SPAN_KIND, span["span_kind"])
    code = StatusCode.__members__.get(span.get("status_code") or "UNSET")
    if code is None:
        raise FormatError("a span has an unknown status code")
    return ReadableSpan(
        fields.text(span["name"]),
        fields.context(trace_id, span["context"]["span_id"]),
        fields.context(trace_id, span["parent_id"]) if span.get("parent_id") else None,
        resource,
        as_sent(attributes),
        [
            Event(
                fields.text(e["name"]), fields.frozen(dict(e.get("attributes") or {})), _time(e["timestamp"])
            )
            for e in span.get("events") or ()
        ],
        status=fields.status(code, span.get("status_message")),
        start_time=_time(span["start_time"]),
        end_time=_time(span["end_time"]),
        instrumentation_scope=fields.NO_SCOPE,
    )


def decode_otlp_download(document: Mapping[str, Any]) -> Iterator[ReadableSpan]:
    """The UI's "OTLP JSON", which has its names in snake_case."""
    for span in otlp_json.decode_request(_camel_case(document)):
        yield private.copy_with(span, as_sent(private.attributes_of(span)), span.events)


def _camel_case(value: Any) -> Any:
    """Users' own keys are values in OTLP, so every name here is the format's."""
    if isinstance(value, dict):
        return {_SNAKE.sub(lambda m: m[1].upper(), name): _camel_case(inner) for name, inner in value.items()}
    return map(_camel_case, value) if isinstance(value, list | Iterator) else value


def _time(value: str | datetime) -> int:
    moment = value if isinstance(value, datetime) else msgspec.convert(value, datetime)
    since = moment.replace(tzinfo=moment.tzinfo or timezone.utc) - EPOCH
    return since // timedelta(microseconds=1) * 1000


def as_sent(stored: Mapping[str, Any]) -> dict[str, Any]:
    attributes = shapes.in_order(fields.frozen(stored))
    lists = shapes.bounded_lists(attributes)
    for prefix in derived_lists(lists):
        shapes.take_under(attributes, prefix)

    structured = shapes.structured_attributes(lists)
    shapes.parse_again(attributes, structured)
    for name in sorted((structured | _STRUCTURED).difference(attributes)):
        if members := shapes.take_under(attributes, name):
            attributes[name] = fields.frozen(shapes.nest(members))

    parsed = {match[1] for match in map(_INSIDE_PARSED.match, attributes) if match}
    for name in sorted(parsed.difference(attributes)):
        members = shapes.take_under(attributes, name)
        hint = {METADATA_HINT: members[METADATA_HINT]} if METADATA_HINT in members else {}
        attributes[name] = json.dumps(shapes.nest(hint | members), ensure_ascii=False)
    return attributes


def derived_lists(lists: Sequence[ListLayout]) -> list[str]:
    """The flat lists that a span was sent without, and that Phoenix would derive from its bounded ones."""
    bounded = {entry.attribute for entry in lists if not entry.codec.startswith(in_event.PREFIX)}
    sent = {entry.attribute for entry in lists if entry.codec == flat.CODEC and any(entry.presence[::2])}
    return [
        prefix for prefix, origins in DERIVED.items() if prefix not in sent and bounded.intersection(origins)
    ]
