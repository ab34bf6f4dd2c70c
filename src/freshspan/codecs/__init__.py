"""Find the lists of a span, and put them back. The core sees only their outlines."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from typing import Any

from msgspec import Struct
from openinference.semconv.trace import SpanAttributes
from opentelemetry.sdk.trace import Event, ReadableSpan

from freshspan import _sdk, frameworks, wire
from freshspan.codecs import events, flat, in_event, json_text, reprs, structured
from freshspan.codecs.base import Body, Found, Recall, recall_nothing
from freshspan.codecs.paths import Node, expand, tree
from freshspan.frameworks import Part
from freshspan.kinds import Kind
from freshspan.layout import Address

__all__ = ["Body", "Found", "Reading", "find_lists", "may_hold_history", "reopen_lists"]

#: Tools or instructions smaller than this cost more to refer to than to send.
_MIN_BYTES = 64
_INPUT, _OUTPUT = SpanAttributes.INPUT_VALUE, SpanAttributes.OUTPUT_VALUE
_STATE_SIGNS = frozenset((*frameworks.STATE_LISTS, *frameworks.CALL_SIGNS))


class Reading(Struct):
    """A span, taken apart."""

    #: The attributes that are not part of a flat list in `lists`.
    attributes: Mapping[str, Any]
    events: Sequence[Event]
    lists: list[Found] = []
    #: Those of `lists` that are forms of the history, the flat one first.
    histories: list[Found] = []
    #: For each attribute that may hold a list but could not be read, why not.
    unreadable: dict[str, str] = {}

    def body(self) -> Body:
        """A body for the lists to write themselves into."""
        return Body(dict(self.attributes), self.events)

    def _read(self, name: str, read: Callable[..., Sequence[Found]], *arguments: Any) -> None:
        try:
            self.lists += read(*arguments)
        except wire.UNENCODABLE as error:
            self.unreadable[name] = _cause(error)

    def _take_flat(self, prefix: str, part: Part, recall: Recall) -> Sequence[Found]:
        found, self.attributes = flat.take(self.attributes, prefix, part, recall)
        return found


def may_hold_history(span: ReadableSpan) -> bool:
    """A quick look, whose cost does not depend on the span's size, at a span that is no model call."""
    return not _sdk.attributes_of(span).keys().isdisjoint(_STATE_SIGNS) or _sdk.has_events(span)


def find_lists(
    attributes: Mapping[str, Any],
    span_events: Sequence[Event],
    kind: Kind,
    parts: frozenset[Part] = frozenset(Part),
    recall: Recall = recall_nothing,
) -> Reading:
    """Find the lists that hold one of `parts`, wherever `freshspan.frameworks` says they may be."""
    reading = Reading(attributes, span_events)
    flat_lists, places = _places(kind is Kind.CALL, parts)
    for prefix, part in flat_lists:
        reading._read(prefix, reading._take_flat, prefix, part, recall)
    if span_events:
        reading._read("events", events.read, span_events)
        for attribute, part in frameworks.DETAILS_LISTS.items():
            if part in parts:
                where = (span_events, frameworks.DETAILS_EVENT, attribute)
                reading._read(attribute, in_event.read, *where, part, recall)
    for attribute, paths, signs in places:
        value = attributes.get(attribute)
        if value and (not isinstance(value, str) or any(map(value.__contains__, signs))):
            reading._read(attribute, _read_value, attribute, value, paths, recall)

    holders = [found.address.attribute for found in reading.lists if found.part is Part.HISTORY]
    if _INPUT not in holders and Part.HISTORY in parts:
        reading._read(_INPUT, reprs.read, _INPUT, attributes.get(_INPUT), frameworks.REPR_PATHS, recall)
    if _OUTPUT in holders and kind is Kind.CALL:
        reading.lists = [found for found in reading.lists if not _is_reply(found, reading.lists)]
    reading.lists = list(filter(_worth_bounding, reading.lists))
    reading.histories = [found for found in reading.lists if found.part is Part.HISTORY]
    return reading


def reopen_lists(
    attributes: Mapping[str, Any], span_events: Sequence[Event], addresses: Collection[Address]
) -> Reading:
    """Find the lists that a layout names, empty ones too. The tables play no part: they may change."""
    reading = Reading(attributes, span_events)
    paths: dict[str, list[Address]] = {}
    for address in addresses:
        codec, attribute, path = address
        if codec == flat.CODEC:
            reading._read(attribute, reading._take_flat, attribute, Part.COPY, recall_nothing)
            if attribute not in reading.unreadable and not any(f.address == address for f in reading.lists):
                reading.lists.append(flat.empty(attribute))
        elif codec == events.CODEC:
            reading._read("events", events.read, span_events)
        elif codec == reprs.CODEC and path:
            reading._read(attribute, reprs.read, attribute, attributes.get(attribute), [path], recall_nothing)
        elif codec.startswith(in_event.PREFIX) and path:
            reading._read(
                attribute, in_event.read, span_events, path[0], attribute, Part.COPY, recall_nothing
            )
        else:
            paths.setdefault(attribute, []).append(address)
    for attribute, named in paths.items():
        wanted = tree((one.path, Part.COPY) for one in named)
        reading._read(attribute, _read_value, attribute, attributes.get(attribute), wanted, recall_nothing)
    return reading


def _read_value(attribute: str, value: object, paths: Node, recall: Recall) -> list[Found]:
    if isinstance(value, str) and json_text.looks_like_json(value):
        return json_text.read(attribute, value, paths, recall)
    return structured.read(attribute, value, paths)


#: An attribute to look in, its paths, and strings of which its text must hold one to be worth reading.
_Place = tuple[str, Node, tuple[str, ...]]


@cache
def _places(on_call: bool, parts: frozenset[Part]) -> tuple[list[tuple[str, Part]], list[_Place]]:
    """The flat lists to look for, and the attributes to look in."""
    places = []
    for attribute, rows in (frameworks.CALL_LISTS if on_call else frameworks.STATE_LISTS).items():
        rows = {dotted: part for dotted, part in rows.items() if part in parts}
        if rows:
            paths = tree(path for row in rows.items() for path in expand(*row))
            signs = {dotted and f'"{dotted.rpartition(".")[2]}"' for dotted in rows}
            places.append((attribute, paths, tuple(sorted(signs))))
    return [row for row in frameworks.FLAT_LISTS.items() if row[1] in parts], places


def _is_reply(found: Found, lists: Sequence[Found]) -> bool:
    """Messages in a call's output are its reply, and stay whole, unless they only repeat its input."""
    if found.part is not Part.HISTORY or found.address.attribute != _OUTPUT:
        return False
    return all(
        other.address.attribute == _OUTPUT or other.outline.keys != found.outline.keys for other in lists
    )


def _worth_bounding(found: Found) -> bool:
    # A flat list has been taken out of the attributes, so it cannot be passed over here.
    if found.part is Part.HISTORY or found.address.codec == flat.CODEC:
        return bool(found.outline.keys)
    return sum(found.outline.sizes) >= _MIN_BYTES


def _cause(error: Exception) -> str:
    """Why a list is unreadable, in words that hold nothing of its content."""
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    if isinstance(error, ValueError) and not isinstance(error, UnicodeError):
        return "it is not valid JSON (a length limit may have cut it)"
    return "it holds a value that OTLP cannot encode"
