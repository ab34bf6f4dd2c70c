"""What was fetched or restored lately, under a cap on memory and on age."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from cachetools import TLRUCache

from freshspan.proxy.memory import MemoryBudget

#: So a span that is deleted in the backend itself stops being a source after this long.
MAX_AGE_SECONDS = 30.0
#: About what a key and its bookkeeping take.
_ENTRY_BYTES = 1000


class _Kept(NamedTuple):
    value: Any
    size: int
    expires: float


class Cache:
    """Drops the least recently used entries when memory is short. Make it on the loop; use it anywhere."""

    def __init__(self, memory: MemoryBudget, clock: Callable[[], float]) -> None:
        self.clock = clock
        #: How often it has been cleared.
        self.generation = 0
        self._lock = threading.Lock()
        self._room = memory.for_cache(self._give_way)
        self._entries: TLRUCache[Hashable, _Kept] = TLRUCache(
            memory.half, lambda key, entry, now: entry.expires, clock, lambda entry: entry.size
        )

    def get(self, generation: int, key: Hashable) -> Any:
        with self._lock:
            entry = self._entries.get(key) if generation == self.generation else None
        return entry and entry.value

    def put(self, generation: int, key: Hashable, entry: _Kept) -> None:
        with self._lock:
            if generation != self.generation:
                return
            self._entries.pop(key, None)
            self._release_dropped()
            if entry.size <= self._entries.maxsize and self._make_room(entry.size):
                self._entries[key] = entry
                self._release_dropped()

    def clear(self) -> None:
        with self._lock:
            self.generation += 1
            self._entries.clear()
            self._release_dropped()

    def drop_expired(self) -> None:
        with self._lock:
            self._release_dropped()

    def _make_room(self, size: int) -> bool:
        while not self._room.try_add(size):
            if not self._drop_oldest():
                return False
        return True

    def _give_way(self, size: int) -> None:
        with self._lock:
            target = self._room.size - size
            while self._room.size > target and self._drop_oldest():
                pass

    def _drop_oldest(self) -> bool:
        """False if there was nothing to drop."""
        try:
            self._entries.popitem()
        except KeyError:
            return False
        finally:
            self._release_dropped()
        return True

    def _release_dropped(self) -> None:
        self._entries.expire()
        self._room.release(self._room.size - int(self._entries.currsize))


class CacheView:
    """The cache as one request uses it.

    After a deletion, a request that began before it may hold deleted text. It then finds nothing in the
    cache, and can put nothing there.
    """

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self.generation = cache.generation

    def expiry(self) -> float:
        """When something that is fetched from now on must be forgotten."""
        return self._cache.clock() + MAX_AGE_SECONDS

    def get(self, key: Hashable) -> Any:
        return self._cache.get(self.generation, key)

    def put(self, key: Hashable, value: Any, size: int, expires: float) -> None:
        self._cache.put(self.generation, key, _Kept(value, size + _ENTRY_BYTES, expires))
