"""The ledgers of one owner, and the search for the one that a call continues."""

import sys
from collections.abc import Callable, Iterable
from itertools import accumulate, chain

from freshspan.engine.history.ledger import Ledger, conversation
from freshspan.layout import Address
from freshspan.layout.outline import Outline

#: How many ledgers are tried directly. Most owners never have more, and so never pay for an index.
_RECENT = 4
#: How many ledgers the index names for one message. A few-shot prefix is in every one of them.
_PER_KEY = 8


class Owner:
    __slots__ = ("_index", "_older", "memory", "recent")

    def __init__(self) -> None:
        #: The ledgers used last, newest first. Replaced, never changed: it is read without the lock.
        self.recent: tuple[Ledger, ...] = ()
        self._older: set[Ledger] = set()
        self._index: dict[int, tuple[Ledger, ...]] = {}
        #: The bytes of the index, which does not shrink as ledgers leave it.
        self.memory = 0

    def __len__(self) -> int:
        return len(self.recent) + len(self._older)

    def recall(self, address: Address) -> list[Outline]:
        return [entries.latest for ledger in self.recent if (entries := ledger.lists.get(address))]

    def find(self, history: Outline, is_open: Callable[[Ledger], bool], *, with_last: bool) -> Ledger | None:
        """Of the open ledgers that `history` continues, the one that shares the most messages."""
        candidates: Iterable[Ledger] = self.recent
        if self._older:
            named = map(self._index.get, chain(history.keys, accumulate(history.keys)))
            candidates = dict.fromkeys(chain(self.recent, *filter(None, named)))
        candidates = list(filter(is_open, candidates))
        if len(candidates) == 1 and candidates[0].is_start_of(history):
            return candidates[0]
        keys, best, most = set(history.keys), None, 0
        for ledger in candidates:
            shared = ledger.shared_with(keys, with_last=with_last)
            if shared > most:
                best, most = ledger, shared
        return best

    def use(self, ledger: Ledger) -> None:
        """Put a ledger first. Its `latest` may change only after this, because the index is made of it."""
        if self.recent[:1] == (ledger,):
            return
        self.remove(ledger)
        self.recent, displaced = (ledger, *self.recent[: _RECENT - 1]), self.recent[_RECENT - 1 :]
        for older in displaced:
            self._older.add(older)
            alone = (older,)
            for key in _index_keys(older):
                self._index[key] = alone + self._index.get(key, ())[: _PER_KEY - 1]
            # A dict that grows has two tables for a moment, and the freed one is seldom given back.
            self.memory = 3 * sys.getsizeof(self._index) + sys.getsizeof(self._older)

    def remove(self, ledger: Ledger) -> None:
        if ledger not in self._older:
            self.recent = tuple(other for other in self.recent if other is not ledger)
            return
        self._older.remove(ledger)
        for key in _index_keys(ledger):
            if others := tuple(other for other in self._index.pop(key, ()) if other is not ledger):
                self._index[key] = others


def _index_keys(ledger: Ledger) -> list[int]:
    if not ledger.latest:
        return []
    # The sum finds a conversation by its whole start, even if each of its messages is a common one.
    return [*conversation(ledger.latest)[0], sum(ledger.latest.keys)]
