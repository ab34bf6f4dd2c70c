"""Refuse a layout that contradicts itself, or that claims more than restoring should spend on one span."""

import re
from collections.abc import Sequence
from itertools import pairwise

from freshspan.layout.pieces import shapes
from freshspan.layout.runs import MAX_ITEMS, unpack_runs
from freshspan.layout.structure import HolderLayout, Layout, ListLayout

#: The most that a layout takes before it is deflated, and the most white space that it puts back.
MAX_BYTES = 4_000_000
#: The most holders that one span may name, since a reader fetches each of them.
MAX_HOLDERS = 300

_SPACE = re.compile(r"[ \t\r\n]*")
_COMMA = re.compile(r"[ \t\r\n]*,[ \t\r\n]*")
_TRACE_ID = re.compile("[0-9a-f]{1,32}")
_SPAN_ID = re.compile("[0-9a-f]{1,16}")


def check(layout: Layout) -> None:
    """Raises ValueError."""
    if claims_too_much(layout) or sum(entry.length for entry in layout.lists) > MAX_ITEMS:
        raise ValueError("it claims too much")
    if len({entry.address for entry in layout.lists}) != len(layout.lists):
        raise ValueError("a list is named twice")
    if len({(text.event, text.attribute) for text in layout.texts}) != len(layout.texts):
        raise ValueError("a text is named twice")
    needed = sum(shapes.read(text.shape).numbers for text in layout.texts)
    if needed > MAX_ITEMS or needed != _count(layout.pieces):
        raise ValueError("piece numbers do not fit the shapes")
    for entry in layout.lists:
        _check_list(entry)
    for holder in layout.holders:
        _check_holder(holder, len(layout.lists))


def claims_too_much(layout: Layout) -> bool:
    """Whether it has more spacing or borrows more than a layout may. Export asks this too."""
    spacing = sum(len(gap) * count for entry in layout.lists for gap, count in entry.spacing)
    borrowed = 0
    for holder in layout.holders:
        borrowed += _count(holder.pieces) + sum(_count(items.numbers) for items in holder.lists)
    return spacing > MAX_BYTES or borrowed > MAX_ITEMS or len(layout.holders) > MAX_HOLDERS


def _check_list(entry: ListLayout) -> None:
    _check_distinct(entry.numbers, entry.length)
    if entry.indices:
        _check_distinct(entry.indices, entry.length)
    if entry.times and len(entry.times) != entry.length:
        raise ValueError("wrong number of times")
    if entry.spacing:
        _check_spacing(entry.spacing, entry.length)


def _check_holder(holder: HolderLayout, lists: int) -> None:
    if not (_TRACE_ID.fullmatch(holder.trace_id) and _SPAN_ID.fullmatch(holder.span_id)):
        raise ValueError("not the ids of a span")
    if _count(holder.pieces) != _count(holder.their_pieces):
        raise ValueError("borrowed pieces do not pair up")
    for items in holder.lists:
        if items.list_index >= lists:
            raise ValueError("items are borrowed for a list that is not there")
        if _count(items.numbers) != _count(items.their_numbers):
            raise ValueError("borrowed items do not pair up")


def _count(packed: Sequence[int]) -> int:
    return sum(len(run) for run in unpack_runs(packed))


def _check_distinct(packed: Sequence[int], length: int) -> None:
    """With no number twice, a restored list is never larger than the spans that it is made from."""
    runs = sorted(unpack_runs(packed), key=lambda run: run.start)
    if sum(map(len, runs)) != length or any(a.stop > b.start for a, b in pairwise(runs)):
        raise ValueError("numbers do not fit the list")


def _check_spacing(spacing: Sequence[tuple[str, int]], length: int) -> None:
    if sum(count for _, count in spacing) != length + 1:
        raise ValueError("spacing does not fit the list")
    commas = sum(count for gap, count in spacing[1:-1] if _COMMA.fullmatch(gap))
    if commas != length - 1 or not (_SPACE.fullmatch(spacing[0][0]) and _SPACE.fullmatch(spacing[-1][0])):
        raise ValueError("spacing is not JSON's")
