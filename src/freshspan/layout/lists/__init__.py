"""Find the lists of a span, and put them back. The core sees only their outlines."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from msgspec import Struct

from freshspan.conventions import lists as tables
from freshspan.conventions import texts
from freshspan.conventions.kinds import Kind
from freshspan.conventions.lists import ListKind
from freshspan.conventions.roles import OPAQUE, USER
from freshspan.layout import Address
from freshspan.layout.lists import events, flat, in_event, json_text, packing, reprs, structured
from freshspan.layout.lists.base import Recall, SpanBuilder, SpanList, recall_nothing
from freshspan.layout.lists.paths import Node, expand, tree
from freshspan.spans import Event

__all__ = ["SpanBuilder", "SpanList", "SplitSpan", "find_lists", "may_have_history", "reopen_lists"]

#: Tools or instructions smaller than this cost more to refer to than to send.
_MIN_BYTES = 64
_ANY_ARRAY = tree(path for dotted in ("", "*", "*.*") for path in expand(dotted, ListKind.HISTORY))
_HISTORY_NAME = re.compile(
    "|".join(
        re.escape(name)
        for name, list_kind in (tables.FLAT_LISTS | tables.DETAILS_LISTS).items()
        if list_kind is ListKind.HISTORY
    )
)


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
    return kind is Kind.CALL or bool(span_events) or _HISTORY_NAME.search(" ".join(attributes)) is not None


def find_lists(
    attributes: Mapping[str, Any],
    span_events: Sequence[Event],
    kind: Kind,
    list_kinds: frozenset[ListKind] = frozenset(ListKind),
    recall: Recall = recall_nothing,
) -> SplitSpan:
    """Find the lists that hold one of `list_kinds`, wherever `conventions.lists` says they may be."""
    reading = SplitSpan(attributes, span_events)
    flat_lists, places = _places(kind is Kind.CALL, list_kinds)
    for prefix, list_kind in flat_lists:
        reading._read(prefix, reading._take_flat, prefix, list_kind, recall)
    if span_events:
        reading._read("events", events.read, span_events)
        for attribute, list_kind in tables.DETAILS_LISTS.items():
            if list_kind in list_kinds:
                where = (span_events, tables.DETAILS_EVENT, attribute)
                reading._read(attribute, in_event.read, *where, list_kind, recall)
    for attribute in filter(attributes.__contains__, places):
        value, (paths, signs) = attributes[attribute], places[attribute]
        if value and (not isinstance(value, str) or any(map(value.__contains__, signs))):
            reading._read(attribute, _read_value, attribute, value, paths, recall)

    reading.lists = list(filter(_worth_bounding, reading.lists))
    reading.histories = [found for found in reading.lists if found.kind is ListKind.HISTORY]
    if not reading.histories and kind is Kind.CALL:
        reading.histories = _unlisted_history(reading, recall)
        reading.lists += reading.histories
    return reading


def reopen_lists(
    attributes: Mapping[str, Any], span_events: Sequence[Event], addresses: Collection[Address]
) -> SplitSpan:
    """Find the lists that a layout names, empty ones too. The tables play no part: they may change."""
    reading = SplitSpan(attributes, span_events)
    paths: dict[str, list[Address]] = {}
    for address in addresses:
        codec, attribute, path = address
        if codec == flat.CODEC:
            reading._read(attribute, reading._take_flat, attribute, ListKind.SHOWN, recall_nothing)
            if attribute not in reading.unreadable and not any(f.address == address for f in reading.lists):
                reading.lists.append(flat.empty(attribute))
        elif codec == events.CODEC:
            reading._read("events", events.read, span_events)
        elif codec == reprs.CODEC and path:
            reading._read(attribute, reprs.read, attribute, attributes.get(attribute), [path], recall_nothing)
        elif codec == in_event.PLAIN_CODEC and path:
            reading._read(attribute, in_event.read_plain, span_events, path[0], attribute)
        elif codec.startswith(in_event.PREFIX) and path:
            reading._read(
                attribute, in_event.read, span_events, path[0], attribute, ListKind.SHOWN, recall_nothing
            )
        elif codec == structured.SINGLE_CODEC and not path:
            # Plain text is no JSON, though a note or a mask may have made it begin with `[`.
            reading._read(
                attribute, structured.read, attribute, attributes.get(attribute), Node(ListKind.SHOWN)
            )
        else:
            paths.setdefault(attribute, []).append(address)
    for attribute, named in paths.items():
        wanted = tree((one.path, ListKind.SHOWN) for one in named)
        reading._read(attribute, _read_value, attribute, attributes.get(attribute), wanted, recall_nothing)
    return reading


def _read_value(attribute: str, value: object, paths: Node, recall: Recall) -> list[SpanList]:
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
    for attribute, rows in (tables.CALL_LISTS if on_call else tables.STANDARD_LISTS).items():
        rows = {dotted: list_kind for dotted, list_kind in rows.items() if list_kind in list_kinds}
        if rows:
            paths = tree(path for row in rows.items() for path in expand(*row))
            signs = [dotted and f'"{dotted.rpartition(".")[2]}"' for dotted in rows]
            places[attribute] = paths, tuple(dict.fromkeys(signs))
    return [row for row in tables.FLAT_LISTS.items() if row[1] in list_kinds], places


def _unlisted_history(reading: SplitSpan, recall: Recall) -> list[SpanList]:
    """For a model call whose history is in no table: the first array of messages in any attribute."""
    for key, value in reading.attributes.items():
        if not isinstance(value, str) or '"role"' not in value or key in reading.unreadable:
            continue
        if json_text.looks_like_json(value) and not (texts.REPLY.search(key) or texts.UNTOUCHED.search(key)):
            with suppress(*packing.UNENCODABLE):
                for found in json_text.read(key, value, _ANY_ARRAY, recall):
                    if USER in found.outline.roles and 2 * found.outline.roles.count(OPAQUE) < len(found):
                        return [found]
    return []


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
