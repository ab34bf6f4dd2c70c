"""Gather the items of a span's list: its own, and those that it left out."""

from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, NamedTuple

from freshspan.layout import Address, ListLayout
from freshspan.layout.lists import SpanList
from freshspan.layout.pieces import MAX_TEXT_BYTES, notes
from freshspan.restoring.filling import FillsTooLarge, HoleFiller, LackingPieces
from freshspan.restoring.holders import Loan, NamedHolder
from freshspan.restoring.items import ItemCopies, ItemIndex, WholeItem
from freshspan.restoring.opened import Opened, as_text, texts_in
from freshspan.restoring.positions import Positions, holes, stretches, within
from freshspan.restoring.results import ListState

#: Neighbours in a list mostly come from the same span, so a few filled lists are remembered.
_RECENT_SOURCES = 8


class GatheredList(NamedTuple):
    items: list[Any]
    state: ListState
    #: The bytes of the items that came from other spans.
    size: int
    #: How many of those have gap notes inside.
    incomplete_items: int
    #: The spans that should have had what the list lacks.
    holders: set[NamedHolder]


@dataclass(slots=True)
class _Chosen:
    """One list of one ledger, with the copy that was chosen for each item that has been asked for."""

    copies: dict[int, ItemCopies]
    #: The keys of `copies`, ascending.
    numbers: list[int]
    loans: list[Loan]
    values: dict[int, Any] = field(default_factory=dict)
    sizes: dict[int, int] = field(default_factory=dict)
    #: The items that have gap notes inside, with the holders that could have helped.
    incomplete: dict[int, set[NamedHolder]] = field(default_factory=dict)


class ItemGatherer:
    """It remembers its choices, so make a new one when the index or the filler changes."""

    def __init__(self, index: ItemIndex, filler: HoleFiller) -> None:
        self._index = index
        self._lists: dict[tuple[str | None, Address], _Chosen] = {}
        self._filled_list = lru_cache(maxsize=_RECENT_SOURCES)(partial(_filled_list, filler))

    def gather(self, ledger: str | None, entry: ListLayout, own: SpanList, room: float) -> GatheredList:
        """Raises `FillsTooLarge` if the items from other spans would take more than `room`."""
        chosen = self._chosen(ledger, entry.address)
        if chosen.loans:
            # A layout could borrow one large item under any count of numbers.
            room = min(room, MAX_TEXT_BYTES)
        items: list[Any] = []
        carried: list[int] = []
        gaps: list[range] = []
        holders: set[NamedHolder] = set()
        size = incomplete_items = 0
        for position, numbers, is_carried in stretches(entry):
            if is_carried:
                items += [own.item(len(carried) + offset) for offset in range(len(numbers))]
                carried += range(position, position + len(numbers))
                continue
            held = self._choose_all(chosen, numbers, room - size)
            items += map(chosen.values.__getitem__, held)
            size += sum(map(chosen.sizes.__getitem__, held))
            if size > room:
                raise FillsTooLarge
            for number in chosen.incomplete.keys() & held if chosen.incomplete else ():
                incomplete_items += 1
                holders |= chosen.incomplete[number]
            for hole in holes(held, numbers) if len(held) < len(numbers) else ():
                start = position + hole.start - numbers.start
                gaps.append(range(start, start + len(hole)))
                holders.update(loan.holder for loan in chosen.loans if loan.covers_any(hole))
        state = ListState(entry.length, carried, Positions(gaps))
        return GatheredList(items, state, size, incomplete_items, holders)

    def _chosen(self, ledger: str | None, address: Address) -> _Chosen:
        if (ledger, address) not in self._lists:
            copies = self._index.copies(ledger, address)
            self._lists[ledger, address] = _Chosen(copies, sorted(copies), self._index.loans(ledger, address))
        return self._lists[ledger, address]

    def _choose_all(self, chosen: _Chosen, numbers: range, room: float) -> list[int]:
        """Choose a copy for each of these items. Return the numbers of those that have one."""
        held = within(chosen.numbers, numbers)
        undecided = [number for number in held if number not in chosen.values]
        if not undecided:
            return held
        for number in undecided:
            self._choose(chosen, number)
            room -= chosen.sizes.get(number, 0)
            if room < 0:
                raise FillsTooLarge
        return [number for number in held if number in chosen.values]

    def _choose(self, chosen: _Chosen, number: int) -> None:
        """The newest copy that is whole once it is filled. Failing that, the newest, with its gap notes."""
        fallback: tuple[WholeItem, LackingPieces] | None = None
        for copy in chosen.copies[number]:
            item = copy.content
            if not isinstance(item, WholeItem):
                found, lacking = self._filled_list(item.source, item.address)
                if found is None:
                    continue
                item = WholeItem(found.item(item.position), found.outline.sizes[item.position])
                if lacking.parts and notes.has_gap_note(as_text(item.value)):
                    fallback = fallback or (item, lacking)
                    continue
            chosen.values[number], chosen.sizes[number] = item
            return
        if fallback:
            item, lacking = fallback
            chosen.values[number], chosen.sizes[number] = item
            chosen.incomplete[number] = lacking.holders


def _filled_list(
    filler: HoleFiller, source: Opened, address: Address
) -> tuple[SpanList | None, LackingPieces]:
    """One list of a span with its holes filled, or None if it then no longer fits its layout."""
    entry = next(entry for entry in source.layout.lists if entry.address == address)
    try:
        filled = filler.fill(source, texts_in(entry, source.texts))
    except FillsTooLarge:
        return None, LackingPieces()
    sound = source.lists(filled.span, [entry]).sound
    return sound[0][1] if sound else None, filled.lacking
