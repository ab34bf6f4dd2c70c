"""Borrow and offer whole items of a ledger's lists of tools and instructions.

A borrowed item is left out of its list like a delivered one, so it costs no stub, however small it is.
"""

from collections.abc import Hashable, Sequence

from freshspan.conventions.lists import ListKind
from freshspan.engine.history.ledger import NumberedList
from freshspan.engine.repeats.pool import Level
from freshspan.engine.repeats.tally import Tally
from freshspan.engine.sharing.holders import Offer, Offering
from freshspan.engine.sharing.loans import Loans
from freshspan.layout import Address
from freshspan.layout.lists import flat


def borrow_items(listed: NumberedList, list_index: int, due: Sequence[int], loans: Loans) -> set[int]:
    """Borrow those of the items at `due` that have holders, and return their positions."""
    borrowed: set[int] = set()
    if listed.found.kind is ListKind.HISTORY:
        return borrowed
    for position in due:
        if offers := loans.lenders(_key(loans.service, listed, position), Level.VIEWED):
            loans.borrow(listed.numbers[position], offers, listed.found.outline.sizes[position], list_index)
            borrowed.add(position)
    return borrowed


def offer_items(listed: NumberedList, kept: Sequence[int], tally: Tally | None, offering: Offering) -> None:
    """Offer the items that the span is the first of its ledger to carry, and that need no other span."""
    if listed.found.kind is ListKind.HISTORY:
        return
    holder = offering.holder
    for index, position in enumerate(kept):
        number = listed.numbers[position]
        if number in listed.numbering.owed and not (tally and _relies(listed.found.address, index, tally)):
            offering.offers[_key(holder.service, listed, position)] = Offer(holder, number, Level.VIEWED)


def _key(service: bytes, listed: NumberedList, position: int) -> Hashable:
    return service, listed.found.address, listed.found.outline.keys[position]


def _relies(address: Address, index: int, tally: Tally) -> bool:
    """Whether the stored item with this index has a hole that only another span can fill."""
    if address.codec == flat.CODEC:
        prefix = f"{address.attribute}.{index}."
        return any(key.startswith(prefix) for key, _ in tally.relying)
    return not tally.relying.isdisjoint({(address.attribute, index), (address.attribute, None)})
