"""Restore the span dicts of Phoenix's Python client, and give them back in the same shape."""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timezone
from typing import Any, TypeVar, cast

from openinference.semconv.trace import SpanAttributes

from freshspan.layout.lists.flat import CODEC as FLAT
from freshspan.restoring import Archive, MissingSpansError, is_history_span
from freshspan.sources import shapes
from freshspan.sources.errors import decoding
from freshspan.sources.phoenix import phoenix_json
from freshspan.sources.phoenix.gen_ai import rederived
from freshspan.sources.phoenix.server import Phoenix
from freshspan.spans import Event, Span

SpanDict = TypeVar("SpanDict", bound=Mapping[str, Any])


def restore_span_dicts(
    spans: Iterable[SpanDict], *, server: Phoenix | None = None, partial: bool = False
) -> list[SpanDict]:
    """Restore the result of `client.spans.get_spans()`: each span as Phoenix would give it unbounded.

    The order is kept, `freshspan.history` spans are left out, and the input is not changed.

    Args:
        server: Where to fetch the earlier spans that are not among `spans`. The client stops at its
            `limit` without a word, and a filter leaves spans out too.
        partial: Return an incomplete span with a `freshspan.missing` count, instead of raising.

    Raises:
        MissingSpansError: Some span's messages are on no span given or fetched.
    """
    return [cast(SpanDict, span) for span in restore_each(list(spans), server, partial) if span is not None]


def restore_each(
    stored: Sequence[Mapping[str, Any]], server: Phoenix | None, partial: bool
) -> list[Mapping[str, Any] | None]:
    """For each span: itself if it was never bounded, None for a history span, or else a restored copy."""
    with decoding("a span of Phoenix's client"):
        spans = list(map(phoenix_json.decode_span, stored))
    archive = Archive(spans)
    for source in server.sources_of(spans) if server else ():
        archive.add(source)

    results = [None if is_history_span(span) else archive.restore(span) for span in spans]
    if not partial and (incomplete := [result for result in results if result and result.missing]):
        raise MissingSpansError(incomplete)
    return [
        None if result is None else given if result.span is span else as_phoenix(given, result.span)
        for given, span, result in zip(stored, spans, results, strict=True)
    ]


def as_phoenix(given: Mapping[str, Any], span: Span) -> dict[str, Any]:
    """The span dict `given`, with the content of `span` in the shape that Phoenix would give it."""
    attributes = dict(span.attributes)
    lists = shapes.sent_layout(given["attributes"]).lists
    for prefix in (entry.attribute for entry in lists if entry.codec == FLAT):
        # Phoenix packs sparse indices.
        attributes |= shapes.flat_list(prefix, shapes.take_items(attributes, prefix))
    if SpanAttributes.OPENINFERENCE_SPAN_KIND not in given["attributes"]:
        attributes.pop(SpanAttributes.OPENINFERENCE_SPAN_KIND, None)
    if not isinstance(attributes.get(SpanAttributes.INPUT_VALUE, ""), str):
        attributes[SpanAttributes.INPUT_VALUE] = json.dumps(attributes[SpanAttributes.INPUT_VALUE])
    shapes.parse_again(
        attributes,
        [k for k in attributes if k.endswith(phoenix_json.PARSED) and k not in given["attributes"]],
    )
    flat = rederived(given["attributes"], shapes.flatten_all(attributes))
    restored = {**given, "attributes": shapes.in_order(flat)}
    events = list(map(_event_dict, span.events))
    if _contents(events) != _contents(given.get("events") or ()):
        restored["events"] = events
    return restored


def _contents(events: Iterable[Mapping[str, Any]]) -> list[tuple[str, Any]]:
    return [(event["name"], event.get("attributes") or {}) for event in events]


def _event_dict(event: Event) -> dict[str, Any]:
    # Divided by a float, as in Phoenix, so that the microseconds round alike.
    moment = datetime.fromtimestamp(event.timestamp / 1e9, timezone.utc)
    attributes = json.loads(json.dumps(dict(event.attributes or {})))
    return {"name": event.name, "timestamp": moment.isoformat(), "attributes": attributes}
