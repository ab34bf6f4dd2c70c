"""A ledger numbers the messages of one conversation, and knows which have been delivered.

The invariants on which `restore` rests:

- Within a ledger and a list, a number always means the same item.
- A number is owed from the moment that it is given until a request that carries it has succeeded.
- A span leaves out only items that are not owed, or that its own request carries.
- A catch-up carries an item again under the number that it had.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress

from msgspec import Struct

from freshspan.conventions.roles import INSTRUCTION
from freshspan.engine.history import catch_ups
from freshspan.engine.history.catch_ups import Resending
from freshspan.engine.lately import Lately
from freshspan.engine.repeats.pool import Pool
from freshspan.layout import Address
from freshspan.layout.attributes import new_id
from freshspan.layout.lists import SpanList
from freshspan.layout.outline import Outline

# Bytes of memory, rounded up from what benchmarks/state.py measures.
_LEDGER_BYTES = 1500
_LIST_BYTES = 1750
_ENTRY_BYTES = 150
_OUTLINED_BYTES = 175
_OWED_BYTES = 110


@dataclass(slots=True, eq=False)
class Numbering:
    """The entries of one list."""

    #: The list as the latest call had it.
    latest: Outline
    #: The keys and numbers of the last list entered. Most lists begin with that one.
    entered: tuple[list[int], list[int]] = ([], [])
    #: By an item's key.
    numbers: dict[int, int] = field(default_factory=dict)
    owed: set[int] = field(default_factory=set)
    #: Not `len(numbers)`: a finalizer or a signal handler can end a span in the middle of `enter`.
    next_number: int = 0
    #: For each coming catch-up, by its request, the first number that it is to carry again.
    coming: dict[int, int] = field(default_factory=dict)
    #: The numbers that the latest catch-up has yet to carry.
    again: frozenset[int] = frozenset()
    #: The first number that was delivered lately, from which on a crash may have taken them.
    delivered_lately: Lately = field(default_factory=Lately)

    def enter(self, outline: Outline) -> list[int]:
        """The number of each item. New ones get the next numbers, and are owed."""
        known_keys, known_numbers = self.entered
        if outline.keys[: len(known_keys)] != known_keys:
            known_numbers = []
        numbers = known_numbers + [self._number_of(key) for key in outline.keys[len(known_numbers) :]]
        self.latest = outline
        self.entered = outline.keys, numbers
        return numbers

    def _number_of(self, key: int) -> int:
        number = self.numbers.get(key)
        if number is None:
            number = self.next_number
            self.next_number += 1
            self.owed.add(number)
            self.numbers[key] = number
        return number

    def due(self) -> set[int]:
        """The numbers that the next call must carry if it has them."""
        return self.owed | self.again if self.again else self.owed

    def settle(self, carried: set[int], coming: tuple[int, ...], now: float) -> None:
        """These items were delivered. The catch-ups in `coming` are to carry the new ones again."""
        new = self.owed & carried
        # In place, as a finalizer may end a span meanwhile. The second step frees the set's large table.
        self.owed -= carried
        self.owed &= self.owed
        if self.again:
            self.again -= carried
        if not new:
            return
        first = min(new)
        self.delivered_lately.note(first, now)
        for request in coming:
            self.coming[request] = min(self.coming.get(request, first), first)

    def send_again(self, first: float) -> None:
        """Make the numbers from this one on due, beside those of the latest call that still are."""
        if first < self.next_number:
            still_due = self.again.intersection(self.entered[1]) if self.again else self.again
            self.again = still_due.union(range(int(first), self.next_number))


@dataclass(slots=True, eq=False)
class Ledger:
    owner: bytes
    #: All of its calls use this pool, so one search finds whatever one of them needs.
    pool: Pool
    #: When its first call began, by the clock of spans and marks.
    opened_at: int
    #: When it was last used, by the clock of eviction.
    used: float
    id: str = field(default_factory=new_id)
    calls: int = 0
    #: How many requests with a call of it were delivered.
    requests: int = 0
    #: The history of the latest call, in the form by which the next one is judged.
    latest: Outline = field(default_factory=Outline)
    lists: dict[Address, Numbering] = field(default_factory=dict)

    def numbering(self, address: Address) -> Numbering:
        if address not in self.lists:
            self.lists[address] = Numbering(Outline())
        return self.lists[address]

    def settle(
        self, carried: Mapping[Numbering, set[int]], now: float, resending: Resending, *, is_ahead: bool
    ) -> None:
        """A request was delivered. One that only went ahead of a call counts together with that call's."""
        coming = catch_ups.of_messages(self.requests + 1) if resending.is_planned else ()
        if not is_ahead:
            self.requests += 1
        for numbering in self.lists.values():
            numbering.settle(carried.get(numbering, set()), coming, now)
            first = numbering.coming.pop(self.requests + 1, None)
            if first is not None and resending is Resending.ON:
                numbering.send_again(first)

    def owe_everything(self) -> None:
        for numbering in self.lists.values():
            numbering.owed.update(range(numbering.next_number))

    def is_start_of(self, history: Outline) -> bool:
        """Whether the latest call's history has only grown, which is the usual way to continue."""
        return history.keys[: len(self.latest.keys)] == self.latest.keys

    def shared_with(self, keys: set[int], *, with_last: bool) -> int:
        """How many of the latest call's messages a call with these keys shares; 0 unless it continues.

        It continues if it shares half of them, by count or by size. `with_last` also demands the last one.
        """
        if with_last and self.latest.keys[-1] not in keys:
            return 0
        said, sizes = conversation(self.latest)
        shared = len(keys.intersection(said))
        if 2 * shared >= len(said):
            return shared
        shared_bytes = sum(size for key, size in zip(said, sizes, strict=True) if key in keys)
        return shared if 2 * shared_bytes >= sum(sizes) else 0

    def memory(self) -> int:
        total = _LEDGER_BYTES
        for entries in self.lists.values():
            total += _LIST_BYTES + _ENTRY_BYTES * entries.next_number + _OWED_BYTES * len(entries.due())
            total += _OUTLINED_BYTES * len(entries.latest.keys)
        return total


class NumberedList(Struct):
    """A list of one span, entered in a ledger."""

    found: SpanList
    numbering: Numbering
    numbers: list[int]

    def due_positions(self, in_request: Mapping[Numbering, set[int]]) -> Sequence[int]:
        """The items that are owed or up for a catch-up, and not on their way in this request."""
        numbers = self.numbers
        due = self.numbering.due().difference(in_request.get(self.numbering, ()))
        if not due:
            return ()
        if len(due) <= len(numbers) and due.issubset(numbers[-len(due) :]):
            # Usually they are the newest items, and then the long history before them need not be walked.
            return range(len(numbers) - len(due), len(numbers))
        return [position for position, number in enumerate(numbers) if number in due]


class Admission(Struct):
    """A call's entry in its ledger: which call of it this is, counted from 1, and its lists' numbers."""

    ledger: Ledger
    call: int
    lists: list[NumberedList]


def conversation(history: Outline) -> tuple[list[int], list[int]]:
    """The keys and sizes of the messages that are not instructions; of all, if there are no others."""
    rest = history.roles.lstrip(INSTRUCTION)
    if not rest:
        return history.keys, history.sizes
    if INSTRUCTION not in rest:
        return history.keys[-len(rest) :], history.sizes[-len(rest) :]
    said = [role != INSTRUCTION for role in history.roles]
    return list(compress(history.keys, said)), list(compress(history.sizes, said))
