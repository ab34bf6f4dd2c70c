"""The small view of a span on which the engine, restoring and the commands work.

An adapter (`sdk`, `otlp`) makes the view, and writes a changed one back over the object that it came from.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

#: New values of attributes, by the index of the event that has them, or `ON_SPAN`.
Changes = dict[int, dict[str, str]]
ON_SPAN = -1


class Event(Struct):
    name: str
    attributes: Mapping[str, Any]
    timestamp: int
    dropped_attributes: int = 0


class Origin(Struct, frozen=True, eq=False):
    """A resource and an instrumentation scope. Spans that share them share this object."""

    resource: Mapping[str, Any] = {}
    #: The bytes that they add to a request.
    size: int = 0
    #: The adapter's own objects.
    original: Any = None


class Span(Struct):
    name: str
    trace_id: int
    span_id: int
    #: 0 for a span with no parent.
    parent_id: int
    start_time: int
    end_time: int
    attributes: Mapping[str, Any]
    events: Sequence[Event] = ()
    origin: Origin = Origin()
    has_remote_parent: bool = False
    #: The message of an error status, which may be empty. None for any other status.
    error: str | None = None
    dropped_attributes: int = 0
    dropped_events: int = 0
    #: The encoded size of what this view lacks: links and the trace state.
    other_bytes: int = 0
    #: The adapter's own object, which keeps every other field. None for a span that the engine made.
    original: Any = None
    #: `attributes` as the adapter first gave them, if it had to convert any of the original's values.
    converted: Mapping[str, Any] | None = None

    def with_content(self, attributes: Mapping[str, Any], events: Sequence[Event]) -> "Span":
        return replace(self, attributes=attributes, events=events)


def changed_content(
    attributes: Mapping[str, Any], events: Sequence[Event], changes: Changes
) -> tuple[dict[str, Any], Sequence[Event]]:
    if events:
        events = list(events)
        for at in changes.keys() - {ON_SPAN}:
            events[at] = replace(events[at], attributes={**events[at].attributes, **changes[at]})
    return {**attributes, **changes.get(ON_SPAN, {})}, events
