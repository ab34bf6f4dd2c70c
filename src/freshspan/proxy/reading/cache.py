"""What was fetched or restored lately, under a cap on memory and on age."""

import threading
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, NamedTuple

from cachetools import TLRUCache

MAX_BYTES = 256 * 2**20
#: So a span that the backend deletes stops being a source after this long.
MAX_AGE_SECONDS = 30.0
#: About what a key and its bookkeeping take.
_ENTRY_BYTES = 1000


class _Kept(NamedTuple):
    value: Any
    size: int
    expires: float


class Cache:
    """Drops the least recently used entries when it is full. Any thread may use it."""

    def __init__(
        self,
        max_bytes: int = MAX_BYTES,
        max_age: float = MAX_AGE_SECONDS,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._max_age, self._clock, self._lock = max_age, clock, threading.Lock()
        self._entries: TLRUCache[Hashable, _Kept] = TLRUCache(
            max_bytes, lambda key, entry, now: entry.expires, clock, lambda entry: entry.size
        )

    def expiry(self) -> float:
        """When something that is fetched from now on must be forgotten."""
        return self._clock() + self._max_age

    def get(self, key: Hashable) -> Any:
        with self._lock:
            entry = self._entries.get(key)
        return entry and entry.value

    def put(self, key: Hashable, value: Any, size: int, expires: float) -> None:
        # An entry that is larger than the whole cache is refused with a ValueError.
        with self._lock, suppress(ValueError):
            self._entries.pop(key, None)
            self._entries[key] = _Kept(value, size + _ENTRY_BYTES, expires)

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
