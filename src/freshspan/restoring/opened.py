"""A bounded span, matched against its layout."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct

from freshspan.layout import Layout, ListLayout, TextLayout, event_order, hint, layout_of
from freshspan.layout.attributes import CALL, LEDGER, POOL
from freshspan.layout.lists import SpanList, SplitSpan, events, flat, in_event, reopen_lists
from freshspan.layout.pieces import notes, shapes
from freshspan.layout.runs import unpack_numbers
from freshspan.restoring.pieces import FillsTooLarge, PieceIndex
from freshspan.restoring.templates import Matcher, Template, is_whole
from freshspan.spans import Changes, Event, Span, changed_content

MAX_COUNT = 2**53
_INDEX = re.compile(r"\.[0-9]+(?=\.)")


class MatchedText(Struct):
    """A text of the span that gives pieces or has holes."""

    layout: TextLayout
    #: None if the text is gone, or no longer fits its shape.
    template: Template | None
    matcher: Matcher
    #: Its attribute's name without indices.
    family: str


class Lists(Struct):
    """The lists of a span, each matched against its layout."""

    reading: SplitSpan
    sound: list[tuple[ListLayout, SpanList]] = []
    damaged: list[tuple[ListLayout, SpanList | None]] = []


class Opened:
    """Raises `LayoutError`."""

    def __init__(self, span: Span) -> None:
        self.layout: Layout = layout_of(span.attributes)
        self.span = span.with_content(span.attributes, event_order.put_back(self.layout, span.events))
        self.ledger = str(span.attributes[LEDGER]) if LEDGER in span.attributes else None
        self.pool = str(span.attributes.get(POOL))
        self.call = count_in(span.attributes.get(CALL)) or 0
        self.texts: list[MatchedText] = []
        numbers, at = unpack_numbers(self.layout.pieces), 0
        for entry in self.layout.texts:
            shape = shapes.read(entry.shape)
            text = MatchedText(
                entry, None, Matcher(numbers[at : at + shape.numbers]), _INDEX.sub("", entry.attribute)
            )
            at += shape.numbers
            with suppress(ValueError):
                text.template = text.matcher.match(self._stored(entry), shape)
            if text.template is None and not shapes.has_holes(entry.shape):
                # It only gave, so the span itself lacks nothing.
                continue
            self.texts.append(text)

    def filled(self, pieces: PieceIndex, texts: Sequence[MatchedText]) -> tuple[Span, list[MatchedText], int]:
        """Fill the holes of these texts. Return the span, the texts that keep some, and how many pieces lack.

        That count is -1 if the span would become too large.
        """
        changes: Changes = {}
        incomplete, lacking = [], 0
        pieces.begin_span()
        for text in texts:
            if text.template is None:
                incomplete.append(text)
            elif not is_whole(text.template):
                try:
                    filled = pieces.fill(text.template, text.family)
                except FillsTooLarge:
                    return self.span, self.texts_with_holes(), -1
                changes.setdefault(text.layout.event, {})[text.layout.attribute] = filled.decode()
                lacking += pieces.lacking
                incomplete += [text] if pieces.lacking else []
        content = changed_content(self.span.attributes, self.span.events, changes)
        return self.span.with_content(*content), incomplete, lacking

    def texts_with_holes(self) -> list[MatchedText]:
        return [text for text in self.texts if text.template is None or not is_whole(text.template)]

    def lists(self, attributes: Mapping[str, Any], span_events: Sequence[Event]) -> Lists:
        """The lists in this content, which is the span's with or without its holes filled."""
        if self.layout.label >= 0:
            attributes = dict(attributes)
            attributes.pop(hint.label_key(self.layout.label), None)
        entries = self.layout.lists
        lists = Lists(reopen_lists(attributes, span_events, [entry.address for entry in entries]))
        by_address = {found.address: found for found in lists.reading.lists}
        changed = [text for text in self.texts if text.template is None]
        for entry in entries:
            found = by_address.get(entry.address)
            if found is not None and len(found) == sum(entry.presence[::2]) and not texts_in(entry, changed):
                lists.sound.append((entry, found))
            else:
                lists.damaged.append((entry, found))
        return lists

    def _stored(self, entry: TextLayout) -> bytes:
        attributes = self.span.attributes
        if entry.event >= 0:
            if not entry.event < len(self.span.events) == self.layout.events:
                raise ValueError("the count of events has changed")
            attributes = self.span.events[entry.event].attributes
        if not isinstance(value := attributes.get(entry.attribute), str):
            raise ValueError("the text is gone")
        return value.encode()


def texts_in(entry: ListLayout, texts: Sequence[MatchedText]) -> list[MatchedText]:
    """Those of the texts that hold this list, or part of it."""
    if entry.codec == events.CODEC:
        return [text for text in texts if text.layout.event >= 0]
    is_in_event = entry.codec.startswith(in_event.PREFIX)
    name = f"{entry.attribute}." if entry.codec == flat.CODEC else entry.attribute
    same = str.startswith if entry.codec == flat.CODEC else str.__eq__
    return [
        text
        for text in texts
        if (text.layout.event >= 0) == is_in_event and same(text.layout.attribute, name)
    ]


def may_have_holes(item: Any, entry: ListLayout, texts: Sequence[MatchedText]) -> bool:
    """Whether an item may lack a piece, given the texts of its list that have holes.

    Export removes nothing from a ledger's item but what is inside its strings, and mostly leaves a note.
    """
    is_whole_text = entry.codec in (flat.CODEC, events.CODEC)
    for text in texts:
        if text.matcher.has_silent_hole if is_whole_text else text.matcher.has_silent_hole_in_string:
            return True
    return bool(texts) and notes.START in (item if isinstance(item, str) else repr(item))


def count_in(value: object) -> int | None:
    """A count as stored, which may be text (Zipkin) or a float (a dataframe). None if it is no count."""
    with suppress(ValueError, OverflowError):
        if 0 <= (number := int(float(str(value)))) <= MAX_COUNT:
            return number
    return None
