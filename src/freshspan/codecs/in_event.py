"""A list that is the whole value of an event's attribute, as JSON text or as a structured value."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from opentelemetry.sdk.trace import Event

from freshspan import _sdk
from freshspan.codecs import json_text, structured
from freshspan.codecs.base import Body, Found, Recall
from freshspan.codecs.paths import Node
from freshspan.frameworks import Part
from freshspan.layout import Address, ListLayout

#: Goes before the codec of the value. The path is the event's name.
PREFIX = "event-"


@dataclass(slots=True, eq=False)
class InEvent(Found):
    event: Event
    #: The same list, as it would be if the attribute were the span's.
    inner: Found

    def item(self, position: int) -> Any:
        return self.inner.item(position)

    def value(self, position: int) -> Any:
        return self.inner.value(position)

    def describe(self, entry: ListLayout) -> None:
        self.inner.describe(entry)

    def write(self, body: Body, items: Sequence[Any], original: ListLayout | None = None) -> None:
        # Another list of the same event may have been written already, so `self.event` will not do.
        events = list(body.events)
        at = _first(events, self.event.name, self.address.attribute)
        events[at] = _rewritten(events[at], lambda inside: self.inner.write(inside, items, original))
        body.events = events

    def keep_alone(self, body: Body, positions: Sequence[int]) -> None:
        empty = Event(self.event.name, {}, self.event.timestamp)
        body.events = [_rewritten(empty, lambda inside: self.inner.keep_alone(inside, positions))]


def read(events: Sequence[Event], name: str, attribute: str, part: Part, recall: Recall) -> list[Found]:
    """The list in the first event of that name that has the attribute. Raises as the value's codec does."""
    at = _first(events, name, attribute)
    if at < 0:
        return []

    def outer(address: Address) -> Address:
        return Address(PREFIX + address.codec, attribute, (name,))

    value = (events[at].attributes or {})[attribute]
    if isinstance(value, str) and json_text.looks_like_json(value):
        lists = json_text.read(attribute, value, Node(part), lambda address: recall(outer(address)))
    else:
        lists = structured.read(attribute, value, Node(part))
    return [InEvent(outer(inner.address), part, inner.outline, events[at], inner) for inner in lists]


def _first(events: Sequence[Event], name: str, attribute: str) -> int:
    holders = (
        at for at, event in enumerate(events) if event.name == name and attribute in (event.attributes or ())
    )
    return next(holders, -1)


def _rewritten(event: Event, write: Callable[[Body], None]) -> Event:
    inside = Body(dict(event.attributes or {}))
    write(inside)
    return Event(
        event.name, _sdk.with_dropped_attributes(inside.spliced(), event.dropped_attributes), event.timestamp
    )
