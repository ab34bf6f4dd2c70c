"""A row of Phoenix's `spans` table as a span, and a span as that row's new content.

Both go through the conversions that the proxy uses. So what restores here reads the same through the proxy.
"""

from collections.abc import Iterator, Mapping
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace
from openinference.semconv.trace import SpanAttributes
from xxhash import xxh3_128_digest

from freshspan.otlp.json_messages import parse_id
from freshspan.otlp.spans import SPAN_ID_BYTES, TRACE_ID_BYTES
from freshspan.sources import fields, shapes
from freshspan.sources.errors import decoding
from freshspan.sources.phoenix import phoenix_json
from freshspan.sources.phoenix.client import as_phoenix
from freshspan.sources.phoenix.gen_ai import derived_keys
from freshspan.sources.phoenix.nesting import renested
from freshspan.spans import Span

_A_ROW = "a row of Phoenix"
_canonical_json = msgspec.json.Encoder(order="sorted").encode


class RowHeading(NamedTuple):
    """A row without its content."""

    rowid: int
    #: On Postgres, the transaction that wrote the row last.
    version: str
    trace_rowid: int
    trace_id: str
    span_id: str
    parent_id: str | None
    name: str
    start_time: datetime
    end_time: datetime

    def outline(self, attributes: Mapping[str, Any] | None = None, events: Any = ()) -> Span:
        """The span with only the plain values among these nested attributes, which are quick to find.

        They tell what it is, whose it is, and how it was bounded. Raises `SourceError`.
        """
        with decoding(_A_ROW):
            return Span(
                self.name,
                parse_id(self.trace_id, TRACE_ID_BYTES),
                parse_id(self.span_id, SPAN_ID_BYTES),
                parse_id(self.parent_id, SPAN_ID_BYTES) if self.parent_id else 0,
                fields.nanoseconds(self.start_time),
                fields.nanoseconds(self.end_time),
                dict(_plain_values("", attributes or {})),
                fields.events(events),
                fields.NO_ORIGIN,
            )


class RowContent(NamedTuple):
    """The two columns that we change, as JSON."""

    attributes: bytes
    events: bytes

    @property
    def size(self) -> int:
        return len(self.attributes) + len(self.events)


class SpanRow:
    """Each method raises `SourceError` for content that it cannot convert."""

    def __init__(self, heading: RowHeading, attributes: Mapping[str, Any], events: list[Any]) -> None:
        self.heading, self._attributes, self._events = heading, attributes, events

    @classmethod
    def parse(cls, heading: RowHeading, attributes: str | bytes, events: str | bytes) -> "SpanRow":
        with decoding(_A_ROW):
            parsed = msgspec.json.decode(attributes, type=dict[str, Any])
            return cls(heading, parsed, msgspec.json.decode(events, type=list[Any]))

    @property
    def has_our_attributes(self) -> bool:
        return "freshspan" in self._attributes

    def content(self) -> RowContent:
        """As compact as Phoenix writes it."""
        with decoding(_A_ROW):
            return RowContent(msgspec.json.encode(self._attributes), msgspec.json.encode(self._events))

    def digest(self) -> bytes:
        """Equal for equal JSON values. Neither Phoenix nor Postgres keeps the order of members."""
        with decoding(_A_ROW):
            return xxh3_128_digest(_canonical_json([self._attributes, self._events]))

    def outline(self) -> Span:
        return self.heading.outline(self._attributes, self._events)

    def span(self) -> Span:
        """The span as every reader of Phoenix sees it. Its `original` is this row."""
        with decoding(_A_ROW):
            return replace(phoenix_json.decode_span(self._record), original=self)

    def span_as_sent(self) -> Span:
        """As `span`, without what Phoenix derived from `gen_ai.*`. That is derived again, not restored."""
        span = self.span()
        with decoding(_A_ROW):
            derived = set(derived_keys(self._record["attributes"]))
        attributes = {key: value for key, value in span.attributes.items() if key not in derived}
        if isinstance(self._attributes.get(SpanAttributes.METADATA), dict):
            # Flat attributes cannot show an empty object, and restoring must know that it was there.
            attributes.setdefault(SpanAttributes.METADATA, "{}")
        return span.with_content(attributes, span.events)

    def holding(self, span: Span) -> "SpanRow":
        """This row as it would be, had Phoenix been sent that form of its span."""
        with decoding(_A_ROW):
            record = as_phoenix(self._record, span)
            before, after = self._record["attributes"], record["attributes"]
            if _is_from_before_deriving(before):
                for key in set(derived_keys(after)).difference(span.attributes):
                    del after[key]
            return SpanRow(self.heading, renested(self._attributes, before, after), record["events"])

    @cached_property
    def _record(self) -> dict[str, Any]:
        """As Phoenix's REST API would give it."""
        heading = self.heading
        return {
            "name": heading.name,
            "context": {"trace_id": heading.trace_id, "span_id": heading.span_id},
            "parent_id": heading.parent_id,
            "start_time": heading.start_time,
            "end_time": heading.end_time,
            "attributes": shapes.flatten_all(self._attributes),
            "events": self._events,
        }


def _is_from_before_deriving(stored: Mapping[str, Any]) -> bool:
    """Whether it was stored by a Phoenix that did not yet read `gen_ai.*`. Later ones derive a kind too."""
    return SpanAttributes.OPENINFERENCE_SPAN_KIND not in stored and not derived_keys(stored)


def _plain_values(prefix: str, nested: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Of a list, only the first item is looked at: it shows that there are messages."""
    for name, value in nested.items():
        if isinstance(value, dict):
            yield from _plain_values(f"{prefix}{name}.", value)
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            yield from _plain_values(f"{prefix}{name}.0.", value[0])
        elif value is not None:
            yield f"{prefix}{name}", fields.frozen(value)
