"""A list in an event's attribute, in any form that a span's attribute may have."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from freshspan.layout import Address, ListLayout
from freshspan.layout.lists.base import Recall, SpanBuilder, SpanList
from freshspan.spans import Event

#: Goes before the codec of the value. The path is the event's name, and then the path in the value.
PREFIX = "event-"

#: Finds the lists in an attribute's value.
ReadValue = Callable[[Any, Recall], list[SpanList]]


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
        at = first_with(events, self.event.name, self.address.attribute)
        events[at] = _rewritten(events[at], lambda builder: self.inner.write(builder, items, original))
        body.events = events

    def keep_alone(self, body: SpanBuilder, positions: Sequence[int]) -> None:
        empty = Event(self.event.name, {}, self.event.timestamp)
        body.events = [_rewritten(empty, lambda builder: self.inner.keep_alone(builder, positions))]


def read(
    events: Sequence[Event], name: str, attribute: str, read_value: ReadValue, recall: Recall
) -> list[SpanList]:
    """The lists that `read_value` finds in the first event of that name that has the attribute."""
    at = first_with(events, name, attribute)
    if at < 0:
        return []

    event = events[at]
    lists = read_value(event.attributes[attribute], lambda address: recall(outside(name, address)))
    return [InEvent(outside(name, inner.address), inner.kind, inner.outline, event, inner) for inner in lists]


def outside(name: str, address: Address) -> Address:
    """The address on the span of a list that has this address in the event of that name."""
    return Address(PREFIX + address.codec, address.attribute, (name, *address.path))


def inside(address: Address) -> Address:
    """The address that a list would have if the event's attribute were the span's. Others stay the same."""
    codec, attribute, path = address
    return Address(codec.removeprefix(PREFIX), attribute, path[1:]) if codec.startswith(PREFIX) else address


def first_with(events: Sequence[Event], name: str, attribute: str) -> int:
    """The index of the first event of that name that has the attribute, or -1."""
    holders = (
        at for at, event in enumerate(events) if event.name == name and attribute in (event.attributes or ())
    )
    return next(holders, -1)


def _rewritten(event: Event, write: Callable[[SpanBuilder], None]) -> Event:
    builder = SpanBuilder(dict(event.attributes or {}))
    write(builder)
    return Event(event.name, builder.spliced(), event.timestamp, event.dropped_attributes)
