"""The messages, tools and instructions that the spans of each ledger carry or borrow, by number."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from freshspan.layout import Address, ListLayout
from freshspan.layout.lists import SpanList
from freshspan.restoring.copies import StoredCopy, keep
from freshspan.restoring.holders import Loan, NamedHolder
from freshspan.restoring.opened import Opened, may_have_holes, texts_in
from freshspan.restoring.positions import carried_numbers, within


class WholeItem(NamedTuple):
    #: In the form of its list's codec.
    value: Any
    size: int


class ItemWithHoles(NamedTuple):
    """Where it stands. If each were filled at once, a history in one growing string would take n² bytes."""

    source: Opened
    address: Address
    position: int


ItemCopies = list[StoredCopy[WholeItem | ItemWithHoles]]


@dataclass(slots=True)
class _LedgerList:
    copies: dict[int, ItemCopies] = field(default_factory=dict)
    #: A set that keeps its order.
    loans: dict[Loan, None] = field(default_factory=dict)


_NO_ITEMS = _LedgerList()


class ItemIndex:
    def __init__(self) -> None:
        self._lists: dict[tuple[str | None, Address], _LedgerList] = {}
        #: The ledger of each span that could be named as a holder, by its id and its pool.
        self._ledgers: dict[tuple[int, str], str | None] = {}

    def add(self, opened: Opened, entry: ListLayout, found: SpanList) -> None:
        """File the items that a span carries in one of its lists."""
        self._ledgers[opened.span.span_id, opened.pool] = opened.ledger
        copies = self._list(opened.ledger, entry.address).copies
        with_holes = [text for text in texts_in(entry, opened.texts) if text.has_holes]
        for position, number in enumerate(carried_numbers(entry)):
            value = found.item(position)
            item: WholeItem | ItemWithHoles = WholeItem(value, found.outline.sizes[position])
            if may_have_holes(value, entry, with_holes):
                item = ItemWithHoles(opened, entry.address, position)
            keep(copies.setdefault(number, []), StoredCopy(opened.stamp, isinstance(item, WholeItem), item))

    def add_loans(self, opened: Opened) -> None:
        for holder in opened.layout.holders:
            for items in holder.lists:
                address = opened.layout.lists[items.list_index].address
                loan = Loan.of(NamedHolder.of(holder), items.numbers, items.their_numbers)
                self._list(opened.ledger, address).loans[loan] = None

    def loans(self, ledger: str | None, address: Address) -> list[Loan]:
        return list(self._of(ledger, address).loans)

    def copies(self, ledger: str | None, address: Address) -> dict[int, ItemCopies]:
        """By number, the copies that the ledger's spans and their holders have, the newest first."""
        own = self._of(ledger, address)
        if not own.loans:
            return own.copies
        merged = {number: list(copies) for number, copies in own.copies.items()}
        for loan in own.loans:
            for number, copies in self._borrowed(loan, address):
                for copy in copies:
                    keep(merged.setdefault(number, []), copy)
        return merged

    def _borrowed(self, loan: Loan, address: Address) -> Iterator[tuple[int, ItemCopies]]:
        key = (loan.holder.span_id, loan.holder.pool)
        if key not in self._ledgers:
            return
        theirs = self._of(self._ledgers[key], address).copies
        at_hand = sorted(theirs)
        for numbers, shift in loan.runs:
            for their_number in within(at_hand, range(numbers.start + shift, numbers.stop + shift)):
                yield their_number - shift, theirs[their_number]

    def _of(self, ledger: str | None, address: Address) -> _LedgerList:
        return self._lists.get((ledger, address), _NO_ITEMS)

    def _list(self, ledger: str | None, address: Address) -> _LedgerList:
        if (ledger, address) not in self._lists:
            self._lists[ledger, address] = _LedgerList()
        return self._lists[ledger, address]
