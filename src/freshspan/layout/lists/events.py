"""A history written as span events, one per message."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, islice, pairwise
from typing import Any

from msgspec.structs import replace

from freshspan.conventions.lists import ListKind
from freshspan.conventions.roles import named_role
from freshspan.layout import Address, ListLayout
from freshspan.layout.lists import packing
from freshspan.layout.lists.base import SpanBuilder, SpanList
from freshspan.layout.outline import OutlineBuilder
from freshspan.layout.runs import pack_numbers, unpack_numbers
from freshspan.spans import Event

CODEC = "events"
ADDRESS = Address(CODEC, "")
#: The events that are one message each, with the role. Stored spans are read by these names too.
MESSAGE_EVENTS = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}

#: A timestamp and protobuf's framing.
_FRAMING = 20


@dataclass(slots=True, eq=False)
class EventList(SpanList):
    #: All of the span's events. `outline.indices` says which are messages.
    events: Sequence[Event]

    def item(self, position: int) -> Event:
        return self.events[self.outline.indices[position]]

    def value(self, position: int) -> dict[str, Any]:
        event = self.item(position)
        return {"role": MESSAGE_EVENTS[event.name], **(event.attributes or {})}

    def write(self, body: SpanBuilder, items: Sequence[Any], original: ListLayout | None = None) -> None:
        others = [event for event in self.events if event.name not in MESSAGE_EVENTS]
        if original and original.times:
            times = accumulate(original.times)
            items = [replace(item, timestamp=time) for item, time in zip(items, times, strict=True)]
        indices: Sequence[int]
        if original and original.indices:
            indices = unpack_numbers(original.indices)
        else:
            first = self.outline.indices[0] if self.outline.indices else 0
            indices = range(first, first + len(items))
        # Each message goes to its index, and the other events fill the places between.
        events: list[Event] = []
        remaining = iter(others)
        for index, item in zip(indices, items, strict=True):
            events += islice(remaining, max(index - len(events), 0))
            events.append(item)
        body.events = [*events, *remaining]

    def keep(self, body: SpanBuilder, runs: Sequence[range]) -> None:
        indices = self.outline.indices
        omitted = set(indices).difference(*(indices[run.start : run.stop] for run in runs))
        body.events = [event for index, event in enumerate(self.events) if index not in omitted]

    def keep_alone(self, body: SpanBuilder, positions: Sequence[int]) -> None:
        body.events = [self.item(position) for position in positions]

    def describe(self, entry: ListLayout) -> None:
        if len(entry.presence) > 1:
            times = [self.events[index].timestamp for index in self.outline.indices]
            entry.times = [later - earlier for earlier, later in pairwise([0, *times])]
            entry.indices = pack_numbers(self.outline.indices)


def read(events: Sequence[Event]) -> list[EventList]:
    """The messages among `events`. Raises one of `packing.UNENCODABLE` if OTLP would drop part of one."""
    builder = OutlineBuilder()
    for index, event in enumerate(events):
        if event.name in MESSAGE_EVENTS:
            attributes = dict(event.attributes or {})
            packing.check(attributes)
            content = packing.pack((event.name, attributes, event.dropped_attributes))
            builder.add(content, named_role(MESSAGE_EVENTS[event.name]), _FRAMING)
            builder.outline.indices.append(index)
    return [EventList(ADDRESS, ListKind.HISTORY, builder.finish(), events)]
