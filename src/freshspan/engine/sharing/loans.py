"""What one span borrows from holders."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

from freshspan.engine.repeats.pool import Level
from freshspan.engine.sharing.holders import Holder, HolderTable, Offer
from freshspan.layout import MAX_HOLDERS, BorrowedItems, HolderLayout
from freshspan.layout.runs import pack_numbers

#: About what naming one holder adds to a layout.
_BYTES_PER_HOLDER = 75

#: Numbers in the borrower's pool or ledger, each with the same thing's number in a holder's.
_Numbers = dict[int, int]


class Loans:
    def __init__(self, table: HolderTable, service: bytes) -> None:
        self._table, self.service = table, service
        #: By holder, and then by the index of a list, or None for pieces.
        self._numbers: dict[Holder, defaultdict[int | None, _Numbers]] = {}
        self._bytes = 0
        #: What the table answered. Another thread may change it, and a span must go by one answer.
        self._lenders: dict[tuple[Hashable, Level], tuple[Offer, ...]] = {}

    def lenders(self, key: Hashable, level: Level) -> tuple[Offer, ...]:
        """The offers on which an attribute of this level may rely. Empty if it cannot borrow this."""
        found = self._lenders.get((key, level)) or self._table.lenders(self.service, key, level)
        if found:
            self._lenders[key, level] = found
        return found

    def borrow(self, number: int, offers: Iterable[Offer], size: int, list_index: int | None = None) -> None:
        """Note that the span leaves out its piece with this number or, given a list, its item."""
        self._bytes += size
        for offer in offers:
            self._numbers.setdefault(offer.holder, defaultdict(dict))[list_index][number] = offer.number

    def copy(self) -> "Loans":
        twin = Loans(self._table, self.service)
        twin._bytes = self._bytes
        for holder, by_list in self._numbers.items():
            twin._numbers[holder] = defaultdict(dict, {at: dict(numbers) for at, numbers in by_list.items()})
        return twin

    @property
    def holders(self) -> set[Holder]:
        return set(self._numbers)

    @property
    def are_worth_it(self) -> bool:
        """False if naming the holders takes more bytes than the span leaves out for them."""
        return len(self._numbers) <= MAX_HOLDERS and self._bytes >= _BYTES_PER_HOLDER * len(self._numbers)

    def described(self) -> list[HolderLayout]:
        layouts = []
        for holder, by_list in self._numbers.items():
            pieces, their_pieces = _packed(by_list.get(None, {}))
            lists = [
                BorrowedItems(at, *_packed(numbers)) for at, numbers in by_list.items() if at is not None
            ]
            ids = f"{holder.trace_id:032x}", f"{holder.span_id:016x}"
            layouts.append(HolderLayout(*ids, holder.pool_id, pieces, their_pieces, lists))
        return layouts


def _packed(numbers: _Numbers) -> tuple[list[int], list[int]]:
    ours = sorted(numbers)
    return pack_numbers(ours), pack_numbers([numbers[number] for number in ours])
