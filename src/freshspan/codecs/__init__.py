"""Find the lists of a span, and put them back. The core sees only their outlines."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from opentelemetry.sdk.trace import Event, ReadableSpan

from freshspan import _sdk, frameworks, wire
from freshspan.codecs import events, flat, json_text, structured
from freshspan.codecs.base import Body, Found, Recall, recall_nothing
from freshspan.codecs.paths import Node, expand, tree
from freshspan.frameworks import Part
from freshspan.kinds import Kind
from freshspan.layout import Address

__all__ = ["Body", "Found", "Reading", "find_lists", "may_hold_history", "reopen_lists"]

#: Tools or instructions smaller than this cost more to refer to than to send.
_MIN_BYTES = 64
_STATE_SIGNS = frozenset((*frameworks.STATE_LISTS, *frameworks.CALL_SIGNS))


@dataclass(slots=True)
class Reading:
    """A span, taken apart."""

    #: The attributes that are not part of a flat list in `lists`.
    attributes: Mapping[str, Any]
    events: Sequence[Event]
    lists: list[Found] = field(default_factory=list)
    #: For each attribute that may hold a list but could not be read, why not.
    unreadable: dict[str, str] = field(default_factory=dict)

    @property
    def histories(self) -> list[Found]:
        """The forms of the history, the flat one first."""
        return [found for found in self.lists if found.part is Part.HISTORY]

    def body(self) -> Body:
        """A body for the lists to write themselves into."""
        return Body(dict(self.attributes), self.events)

    def _take_flat(self, prefix: str, part: Part, recall: Recall) -> None:
        try:
            found, self.attributes = flat.take(self.attributes, prefix, part, recall)
            self.lists.append(found)
        except wire.UNENCODABLE as error:
            self.unreadable[prefix] = _cause(error)

    def _read_attribute(self, attribute: str, paths: Node, recall: Recall) -> None:
        value = self.attributes.get(attribute)
        try:
            if isinstance(value, str) and json_text.looks_like_json(value):
                self.lists += json_text.read(attribute, value, paths, recall)
            else:
                self.lists += structured.read(attribute, value, paths)
        except wire.UNENCODABLE as error:
            self.unreadable[attribute] = _cause(error)

    def _read_events(self) -> None:
        try:
            self.lists.append(events.read(self.events))
        except wire.UNENCODABLE as error:
            self.unreadable["events"] = _cause(error)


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
    for prefix, part in frameworks.FLAT_LISTS.items():
        if part in parts and flat.has_list(reading.attributes, prefix):
            reading._take_flat(prefix, part, recall)
    if span_events:
        reading._read_events()
    for attribute, paths, signs in _places(kind is Kind.CALL, parts):
        value = attributes.get(attribute)
        if value and (not isinstance(value, str) or any(map(value.__contains__, signs))):
            reading._read_attribute(attribute, paths, recall)
    reading.lists = [found for found in reading.lists if _worth_bounding(found)]
    return reading


def reopen_lists(
    attributes: Mapping[str, Any], span_events: Sequence[Event], addresses: Collection[Address]
) -> Reading:
    """Find the lists that a layout names, empty ones too. The tables play no part: they may change."""
    reading = Reading(attributes, span_events)
    paths: dict[str, list[Address]] = {}
    for address in addresses:
        if address.codec == flat.CODEC:
            reading._take_flat(address.attribute, Part.COPY, recall_nothing)
        elif address.codec == events.CODEC:
            reading._read_events()
        else:
            paths.setdefault(address.attribute, []).append(address)
    for attribute, named in paths.items():
        reading._read_attribute(attribute, tree((one.path, Part.COPY) for one in named), recall_nothing)
    return reading


@cache
def _places(on_call: bool, parts: frozenset[Part]) -> list[tuple[str, Node, tuple[str, ...]]]:
    """Each attribute to look in, its paths, and strings of which its text must hold one to be worth it."""
    places = []
    for attribute, rows in (frameworks.CALL_LISTS if on_call else frameworks.STATE_LISTS).items():
        rows = {dotted: part for dotted, part in rows.items() if part in parts}
        if rows:
            paths = tree(path for row in rows.items() for path in expand(*row))
            signs = {dotted and f'"{dotted.rpartition(".")[2]}"' for dotted in rows}
            places.append((attribute, paths, tuple(sorted(signs))))
    return places


def _worth_bounding(found: Found) -> bool:
    # A flat list has been taken out of the attributes, so it cannot be passed over here.
    if found.part is Part.HISTORY or found.address.codec == flat.CODEC:
        return len(found) > 0
    return sum(found.outline.sizes) >= _MIN_BYTES


def _cause(error: Exception) -> str:
    """Why a list is unreadable, in words that hold nothing of its content."""
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    if isinstance(error, ValueError) and not isinstance(error, UnicodeError):
        return "it is not valid JSON (a length limit may have cut it)"
    return "it holds a value that OTLP cannot encode"
