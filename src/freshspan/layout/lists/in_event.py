"""A list that is the whole value of an event's attribute, as JSON text or as a structured value."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from freshspan.conventions.lists import ListKind
from freshspan.layout import Address, ListLayout
from freshspan.layout.lists import json_text, structured
from freshspan.layout.lists.base import Recall, SpanBuilder, SpanList
from freshspan.layout.lists.paths import Node
from freshspan.spans import Event

#: Goes before the codec of the value. The path is the event's name.
PREFIX = "event-"
PLAIN_CODEC = PREFIX + structured.SINGLE_CODEC


@dataclass(slots=True, eq=False)
class InEvent(SpanList):
    event: Event
    #: The same list, as it would be if the attribute were the span's.
    inner: SpanList

    def item(self, position: int) -> Any:
        return self.inner.item(position)

    def value(self, position: int) -> Any:
        return self.inner.value(position)

    def describe(self, entry: ListLayout) -> None:
        self.inner.describe(entry)

    def write(self, body: SpanBuilder, items: Sequence[Any], original: ListLayout | None = None) -> None:
        # Another list of the same event may have been written already, so `self.event` will not do.
        events = list(body.events)
        at = _first(events, self.event.name, self.address.attribute)
        events[at] = _rewritten(events[at], lambda inside: self.inner.write(inside, items, original))
        body.events = events

    def keep_alone(self, body: SpanBuilder, positions: Sequence[int]) -> None:
        empty = Event(self.event.name, {}, self.event.timestamp)
        body.events = [_rewritten(empty, lambda inside: self.inner.keep_alone(inside, positions))]


def read(
    events: Sequence[Event], name: str, attribute: str, list_kind: ListKind, recall: Recall
) -> list[SpanList]:
    """The list in the first event of that name that has the attribute. Raises as the value's codec does."""
    at = _first(events, name, attribute)
    if at < 0:
        return []

    def outer(address: Address) -> Address:
        return Address(PREFIX + address.codec, attribute, (name,))

    value = (events[at].attributes or {})[attribute]
    if isinstance(value, str) and json_text.looks_like_json(value):
        lists = json_text.read(attribute, value, Node(list_kind), lambda address: recall(outer(address)))
    else:
        lists = structured.read(attribute, value, Node(list_kind))
    return [InEvent(outer(inner.address), list_kind, inner.outline, events[at], inner) for inner in lists]


def read_plain(events: Sequence[Event], name: str, attribute: str) -> list[SpanList]:
    """As `read`, for a value that is known to be no JSON text, however it begins."""
    at = _first(events, name, attribute)
    if at < 0:
        return []
    address = Address(PLAIN_CODEC, attribute, (name,))
    lists = structured.read(attribute, events[at].attributes[attribute], Node(ListKind.SHOWN))
    singles = [inner for inner in lists if inner.address.codec == structured.SINGLE_CODEC]
    return [InEvent(address, ListKind.SHOWN, inner.outline, events[at], inner) for inner in singles]


def _first(events: Sequence[Event], name: str, attribute: str) -> int:
    holders = (
        at for at, event in enumerate(events) if event.name == name and attribute in (event.attributes or ())
    )
    return next(holders, -1)


def _rewritten(event: Event, write: Callable[[SpanBuilder], None]) -> Event:
    inside = SpanBuilder(dict(event.attributes or {}))
    write(inside)
    return Event(event.name, inside.spliced(), event.timestamp, event.dropped_attributes)
