"""A bounded span, matched against its layout."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct

from freshspan.layout import Layout, ListLayout, TextLayout, event_order, hint, layout_of
from freshspan.layout.attributes import CALL, LEDGER, POOL, UNORDERED
from freshspan.layout.lists import SpanList, SplitSpan, events, flat, in_event, json_text, reopen_lists
from freshspan.layout.pieces import notes, shapes
from freshspan.layout.runs import unpack_numbers
from freshspan.restoring.copies import Stamp
from freshspan.restoring.templates import Matcher, Template, is_whole
from freshspan.spans import Span

MAX_COUNT = 2**53
_INDEX = re.compile(r"\.[0-9]+(?=\.)")


class MatchedText(Struct):
    """A text of the span that gives pieces or has holes."""

    layout: TextLayout
    #: None if the text is gone, or no longer fits its shape.
    template: Template | None
    matcher: Matcher
    #: Its attribute's name without indices, which is how masks name attributes.
    family: str

    @property
    def has_changed(self) -> bool:
        return self.template is None

    @property
    def has_holes(self) -> bool:
        return self.template is None or not is_whole(self.template)


class MatchedLists(Struct):
    """The lists of a span, each with its entry in the layout."""

    reading: SplitSpan
    sound: list[tuple[ListLayout, SpanList]] = []
    #: Those that are gone, or no longer fit their entries.
    damaged: list[tuple[ListLayout, SpanList | None]] = []


class Opened:
    """Raises `LayoutError`."""

    def __init__(self, span: Span) -> None:
        attributes = span.attributes
        self.layout: Layout = layout_of(attributes)
        self.span = span.with_content(attributes, event_order.put_back(self.layout, span.events))
        self.ledger = str(attributes[LEDGER]) if LEDGER in attributes else None
        self.pool = str(attributes.get(POOL))
        self.call = count_in(attributes.get(CALL)) or 0
        self.stamp: Stamp = (span.end_time, span.start_time, self.call)
        self.has_unordered_events = UNORDERED in attributes
        self.texts = self._match_texts()

    def lists(self, span: Span, entries: Sequence[ListLayout]) -> MatchedLists:
        """These lists of `span`, which is this one with or without its holes filled."""
        attributes = span.attributes
        if self.layout.label >= 0:
            attributes = dict(attributes)
            attributes.pop(hint.label_key(self.layout.label), None)
        lists = MatchedLists(reopen_lists(attributes, span.events, [entry.address for entry in entries]))
        by_address = {found.address: found for found in lists.reading.lists}
        for entry in entries:
            found = by_address.get(entry.address)
            if found is not None and self._is_sound(entry, found):
                lists.sound.append((entry, found))
            else:
                lists.damaged.append((entry, found))
        return lists

    def _is_sound(self, entry: ListLayout, found: SpanList) -> bool:
        if entry.codec == events.CODEC and self.has_unordered_events:
            return False
        changed = [text for text in self.texts if text.has_changed]
        return len(found) == entry.carried and not texts_in(entry, changed)

    def _match_texts(self) -> list[MatchedText]:
        texts = []
        numbers = unpack_numbers(self.layout.pieces)
        at = 0
        for entry in self.layout.texts:
            shape = shapes.read(entry.shape)
            matcher = Matcher(numbers[at : at + shape.numbers])
            at += shape.numbers
            template = None
            with suppress(ValueError):
                template = matcher.match(self._stored(entry), shape)
            # If a text that only gave has changed, the span itself lacks nothing.
            if template is not None or shapes.has_holes(entry.shape):
                texts.append(MatchedText(entry, template, matcher, _INDEX.sub("", entry.attribute)))
        return texts

    def _stored(self, entry: TextLayout) -> bytes:
        attributes = self.span.attributes
        if entry.event >= 0:
            if self.has_unordered_events or not entry.event < len(self.span.events) == self.layout.events:
                raise ValueError("the events have changed")
            attributes = self.span.events[entry.event].attributes
        value = attributes.get(entry.attribute)
        if not isinstance(value, str):
            raise ValueError("the text is gone")
        return value.encode()


def texts_in(entry: ListLayout, texts: Sequence[MatchedText]) -> list[MatchedText]:
    """Those of the texts that hold this list, or part of it."""
    return [text for text in texts if _holds(text.layout, entry)]


def _holds(text: TextLayout, entry: ListLayout) -> bool:
    is_in_event = text.event >= 0
    if entry.codec == events.CODEC:
        return is_in_event
    if entry.codec == flat.CODEC:
        return not is_in_event and text.attribute.startswith(f"{entry.attribute}.")
    return is_in_event == entry.codec.startswith(in_event.PREFIX) and text.attribute == entry.attribute


def may_have_holes(item: Any, entry: ListLayout, texts: Sequence[MatchedText]) -> bool:
    """Whether a stored item may lack a piece, given the texts of its list that have holes.

    Export removes nothing from a ledger's item but what is inside its strings, and mostly leaves a note.
    """
    if not texts:
        return False
    if entry.codec.removeprefix(in_event.PREFIX) in (json_text.CODEC, json_text.SINGLE_CODEC):
        # The text also holds what is around the list, and holes there are no item's.
        has_silent_hole = any(text.matcher.has_silent_hole_in_string for text in texts)
    else:
        has_silent_hole = any(text.matcher.has_silent_hole for text in texts)
    return has_silent_hole or notes.START in as_text(item)


def as_text(item: Any) -> str:
    """An item of any codec, as text in which to look for notes."""
    return item if isinstance(item, str) else repr(item)


def count_in(value: object) -> int | None:
    """A count as stored, which may be text (Zipkin) or a float (a dataframe). None if it is no count."""
    with suppress(ValueError, OverflowError):
        number = int(float(str(value)))
        if 0 <= number <= MAX_COUNT:
            return number
    return None
