"""Find the lists of a span, and put them back. The core sees only their outlines."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache, partial
from typing import Any

from msgspec import Struct

from freshspan.conventions import lists as tables
from freshspan.conventions.kinds import Kind
from freshspan.conventions.lists import ListKind
from freshspan.layout import Address
from freshspan.layout.lists import events, flat, in_event, json_text, packing, python_text, reprs, structured
from freshspan.layout.lists.base import Recall, SpanBuilder, SpanList, recall_nothing
from freshspan.layout.lists.conversations import conversations_in
from freshspan.layout.lists.paths import Node, Path, expand, tree
from freshspan.spans import Event

__all__ = [
    "SpanBuilder",
    "SpanList",
    "SplitSpan",
    "find_lists",
    "may_have_history",
    "path_in_text",
    "reopen_lists",
]

#: Tools or instructions smaller than this cost more to refer to than to send.
_MIN_BYTES = 64
_HISTORY_NAMES = [
    *(name for name, list_kind in tables.FLAT_LISTS.items() if list_kind is ListKind.HISTORY),
    *(name for name, paths in tables.SPAN_LISTS.items() if ListKind.HISTORY in paths.values()),
]
_HISTORY_NAME = re.compile("|".join(map(re.escape, _HISTORY_NAMES)))


class SplitSpan(Struct):
    """A span, taken apart."""

    #: The attributes that are not part of a flat list in `lists`.
    attributes: Mapping[str, Any]
    events: Sequence[Event]
    lists: list[SpanList] = []
    #: Those of `lists` that are forms of the history, the flat one first.
    histories: list[SpanList] = []
    #: For each attribute that may hold a list but could not be read, why not.
    unreadable: dict[str, str] = {}

    def body(self) -> SpanBuilder:
        """A body for the lists to write themselves into."""
        return SpanBuilder(dict(self.attributes), self.events)

    def _read(self, name: str, read: Callable[..., Sequence[SpanList]], *arguments: Any) -> None:
        try:
            self.lists += read(*arguments)
        except packing.UNENCODABLE as error:
            self.unreadable[name] = _cause(error)

    def _take_flat(self, prefix: str, list_kind: ListKind, recall: Recall) -> Sequence[SpanList]:
        found, self.attributes = flat.take(self.attributes, prefix, list_kind, recall)
        return found


def may_have_history(attributes: Mapping[str, Any], span_events: Sequence[Event], kind: Kind) -> bool:
    """A quick test, which spares most chain and tool spans `find_lists`."""
    if kind is Kind.TOOL:
        return False
    if kind is Kind.CALL or span_events or _HISTORY_NAME.search(" ".join(attributes)):
        return True
    return any(isinstance(value, tuple | list | dict) for value in attributes.values())


def find_lists(
    attributes: Mapping[str, Any],
    span_events: Sequence[Event],
    kind: Kind,
    list_kinds: frozenset[ListKind] = frozenset(ListKind),
    recall: Recall = recall_nothing,
) -> SplitSpan:
    """Find the lists that hold one of `list_kinds`: those in `conventions.lists`, and then any others."""
    reading, on_call = SplitSpan(attributes, span_events), kind is Kind.CALL
    _find_in_tables(reading, on_call, list_kinds, recall)
    reading.lists = list(filter(_worth_bounding, reading.lists))
    _find_conversations(reading, on_call, recall)
    reading.histories = [found for found in reading.lists if found.kind is ListKind.HISTORY]
    return reading


def reopen_lists(
    attributes: Mapping[str, Any], span_events: Sequence[Event], addresses: Collection[Address]
) -> SplitSpan:
    """Find the lists that a layout names, empty ones too. The tables play no part: they may change."""
    reading = SplitSpan(attributes, span_events)
    _read_at(reading, addresses, ListKind.SHOWN, recall_nothing)
    found = {each.address for each in reading.lists}
    for address in addresses:
        if (
            address.codec == flat.CODEC
            and address not in found
            and address.attribute not in reading.unreadable
        ):
            reading.lists.append(flat.empty(address.attribute))
    return reading


def path_in_text(address: Address) -> Path | None:
    """Where a list is in the text of its attribute, a span's or an event's. None if it is not in a text."""
    codec, _, path = in_event.inside(address)
    is_in_text = codec in (json_text.CODEC, json_text.SINGLE_CODEC, python_text.CODEC)
    return path if is_in_text or address.codec == in_event.PREFIX + structured.SINGLE_CODEC else None


def _find_in_tables(
    reading: SplitSpan, on_call: bool, list_kinds: frozenset[ListKind], recall: Recall
) -> None:
    attributes, span_events = reading.attributes, reading.events
    flat_lists, places = _places(on_call, list_kinds)
    for prefix, list_kind in flat_lists:
        reading._read(prefix, reading._take_flat, prefix, list_kind, recall)
    if span_events:
        reading._read("events", events.read, span_events)
        for attribute, list_kind in tables.DETAILS_LISTS.items():
            if list_kind in list_kinds:
                read = partial(_read_value, attribute, Node(list_kind))
                reading._read(
                    attribute, in_event.read, span_events, tables.DETAILS_EVENT, attribute, read, recall
                )
    for attribute in filter(attributes.__contains__, places):
        value, (paths, signs) = attributes[attribute], places[attribute]
        if value and (not isinstance(value, str) or any(sign in value for sign in signs)):
            reading._read(attribute, _read_value, attribute, paths, value, recall)


def _find_conversations(reading: SplitSpan, on_call: bool, recall: Recall) -> None:
    """Add the conversations that no table has.

    The repeats step shortens those in text, so they need a ledger only as a model call's sole history. It
    cannot shorten sequences and mappings.
    """
    in_text = on_call and all(found.kind is not ListKind.HISTORY for found in reading.lists)
    taken = {found.address.attribute for found in reading.lists}
    attributes = {key: value for key, value in reading.attributes.items() if key not in taken}
    found = conversations_in(attributes, reading.events, on_call=in_text, in_text=in_text)
    addresses = [each.address for each in found if each.address and each.attribute not in taken]
    for address in addresses:
        # The tables may have taken a `repr` for broken JSON.
        reading.unreadable.pop(address.attribute, None)
    _read_at(reading, addresses, ListKind.HISTORY, recall)


def _read_at(reading: SplitSpan, addresses: Iterable[Address], list_kind: ListKind, recall: Recall) -> None:
    """Add the lists at these addresses. Each value is read once, for all of its lists."""
    by_value: dict[tuple[str | None, str], list[Address]] = {}
    for address in addresses:
        codec, attribute, path = address
        if codec == flat.CODEC:
            reading._read(attribute, reading._take_flat, attribute, list_kind, recall)
        elif codec == events.CODEC:
            reading._read("events", events.read, reading.events)
        elif codec == reprs.CODEC and path:
            reading._read(attribute, reprs.read, attribute, reading.attributes.get(attribute), [path], recall)
        else:
            event = str(path[0]) if codec.startswith(in_event.PREFIX) and path else None
            by_value.setdefault((event, attribute), []).append(in_event.inside(address))
    for (event, attribute), inside in by_value.items():
        read = partial(_read_value_at, inside, list_kind)
        if event is None:
            reading._read(attribute, read, reading.attributes.get(attribute), recall)
        else:
            reading._read(attribute, in_event.read, reading.events, event, attribute, read, recall)


def _read_value_at(
    addresses: Sequence[Address], list_kind: ListKind, value: object, recall: Recall
) -> list[SpanList]:
    """The lists at these addresses, which are all in this value."""
    codec, attribute, path = addresses[0]
    if codec == python_text.CODEC:
        return [
            found for each in addresses for found in python_text.read(attribute, value, each.path, list_kind)
        ]
    paths = tree((each.path, list_kind) for each in addresses)
    if codec == structured.SINGLE_CODEC and not path:
        # Plain text is no JSON, though a note or a mask may have made it begin with `[`.
        return structured.read(attribute, value, paths)
    return _read_value(attribute, paths, value, recall)


def _read_value(attribute: str, paths: Node, value: object, recall: Recall) -> list[SpanList]:
    if isinstance(value, str) and json_text.looks_like_json(value):
        return json_text.read(attribute, value, paths, recall)
    return structured.read(attribute, value, paths)


#: An attribute's paths, and strings of which its text must hold one to be worth reading.
_Place = tuple[Node, tuple[str, ...]]


@cache
def _places(
    on_call: bool, list_kinds: frozenset[ListKind]
) -> tuple[list[tuple[str, ListKind]], dict[str, _Place]]:
    """The flat lists to look for, and the attributes to look in."""
    places = {}
    for attribute, rows in (tables.CALL_LISTS if on_call else tables.SPAN_LISTS).items():
        rows = {dotted: list_kind for dotted, list_kind in rows.items() if list_kind in list_kinds}
        if rows:
            paths = tree(path for row in rows.items() for path in expand(*row))
            signs = [dotted and f'"{dotted.rpartition(".")[2]}"' for dotted in rows]
            places[attribute] = paths, tuple(dict.fromkeys(signs))
    return [row for row in tables.FLAT_LISTS.items() if row[1] in list_kinds], places


def _worth_bounding(found: SpanList) -> bool:
    # A flat list has been taken out of the attributes, so it cannot be passed over here.
    if found.kind is ListKind.HISTORY or found.address.codec == flat.CODEC:
        return bool(found.outline.keys)
    return sum(found.outline.sizes) >= _MIN_BYTES


def _cause(error: Exception) -> str:
    """Why a list is unreadable, in words that hold nothing of its content."""
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    if isinstance(error, ValueError) and not isinstance(error, UnicodeError):
        return "it is not valid JSON (a length limit may have cut it)"
    return "it holds a value that OTLP cannot encode"
