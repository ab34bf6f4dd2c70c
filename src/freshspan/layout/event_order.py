"""The order of a span's events, which Jaeger loses by sorting them by name.

A layout finds messages and texts among the events by their places, so it records the order.
"""

from collections import defaultdict, deque
from collections.abc import Sequence

from freshspan.layout import Layout
from freshspan.layout.lists import events as message_events
from freshspan.layout.lists import in_event
from freshspan.spans import Event


def record(layout: Layout, events: Sequence[Event]) -> None:
    """Note the order of the events as they are exported, if anything in this layout depends on it."""
    if len(events) > 1 and _refers_to_events(layout):
        ranks = _ranks(events)
        layout.event_order = ranks if any(ranks) else []


def put_back(layout: Layout, events: Sequence[Event]) -> Sequence[Event]:
    """The events in their recorded order. If some have been added or removed, they stay as they are.

    Events with the same name are taken to have kept their order, as they do in a stable sort.
    """
    if not layout.event_order:
        return events
    ranks = _ranks(events)
    if ranks == layout.event_order or sorted(ranks) != sorted(layout.event_order):
        return events
    by_rank: dict[int, deque[Event]] = defaultdict(deque)
    for rank, event in zip(ranks, events, strict=True):
        by_rank[rank].append(event)
    return [by_rank[rank].popleft() for rank in layout.event_order]


def _refers_to_events(layout: Layout) -> bool:
    codecs = [entry.codec for entry in layout.lists]
    has_list = any(codec == message_events.CODEC or codec.startswith(in_event.PREFIX) for codec in codecs)
    return has_list or any(text.event >= 0 for text in layout.texts)


def _ranks(events: Sequence[Event]) -> list[int]:
    """For each event, the place of its name among the sorted names: system, assistant, user is 1, 0, 2."""
    names = sorted({event.name for event in events})
    rank_of = {name: rank for rank, name in enumerate(names)}
    return [rank_of[event.name] for event in events]
