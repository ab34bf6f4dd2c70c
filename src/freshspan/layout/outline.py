"""A list without its content: all that ledgers and windows see, and all that is remembered."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence

from msgspec import Struct
from xxhash import xxh3_64, xxh3_64_intdigest

_secret = 0


def _choose_secret() -> None:
    global _secret
    _secret = int.from_bytes(os.urandom(8), "big")


_choose_secret()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_choose_secret)

#: An odd number, so that adding it again and again reaches every key.
_COPY_STEP = 0x9E3779B97F4A7C15


class Outline(Struct):
    #: One per item, made from its digest, and different for each further copy of the same item.
    keys: list[int] = []
    #: One letter per item; see `freshspan.conventions.roles`.
    roles: str = ""
    sizes: list[int] = []
    #: Where each item ends, counted from the start of the list in the codec's own unit.
    ends: list[int] = []
    #: In JSON text, the comma and white space before each item.
    gaps: list[str] = []
    #: In flat attributes and events, each item's index.
    indices: list[int] = []
    #: How many leading items the next call will probably repeat, and a digest of them all.
    settled: int = 0
    prefix_digest: object = None

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def end(self) -> int:
        return self.ends[-1] if self.ends else 0

    def settled_part(self) -> "Outline":
        n = self.settled
        return Outline(
            self.keys[:n], self.roles[:n], self.sizes[:n], self.ends[:n], self.gaps[:n], self.indices[:n]
        )


class PrefixHasher(ABC):
    """Digests ever longer starts of one list, reading each part of it once."""

    __slots__ = ("_end", "_state")

    def __init__(self) -> None:
        self._end, self._state = 0, xxh3_64(seed=_secret)

    @abstractmethod
    def stretch(self, start: int, end: int) -> bytes | memoryview:
        """The list between two of its `ends`, such that adjoining stretches add up to the whole."""

    def digest_to(self, end: int) -> object:
        if end > self._end:
            self._state.update(self.stretch(self._end, end))
            self._end = end
        return self._state.intdigest()

    def reset(self) -> None:
        self._end = 0
        self._state.reset()


class OutlineBuilder:
    """Outlines a list item by item, after taking over whatever start it shares with an earlier one.

    A history mostly repeats the last call's. One digest over that stretch proves it, at the speed of a
    copy, so that only the items after `outline.end` need to be parsed.
    """

    __slots__ = ("_digests", "_earlier", "_hasher", "_roles", "outline")

    def __init__(self, earlier: Sequence[Outline] = (), hasher: PrefixHasher | None = None) -> None:
        self._earlier, self._hasher = earlier, hasher
        self._digests: list[int] = []
        self._roles: list[str] = []
        self.outline = Outline()
        if hasher and (known := _with_same_start(earlier, hasher)):
            self._earlier = (known,)
            self.outline = known.settled_part()

    def add(self, content: bytes, role: str, framing: int = 0) -> None:
        self._digests.append(xxh3_64_intdigest(content, _secret))
        self._roles.append(role)
        self.outline.sizes.append(len(content) + framing)

    def finish(self) -> Outline:
        outline, keys = self.outline, self.outline.keys
        if self._digests:
            outline.roles += "".join(self._roles)
            _append_keys(keys, self._digests)
        if self._hasher:
            # With nothing to compare it to, expect the usual: a list that only grows.
            settled = 0 if self._earlier else len(keys)
            for known in self._earlier:
                settled = max(settled, _settled(keys, known.keys))
            if settled:
                outline.settled = settled
                outline.prefix_digest = self._hasher.digest_to(outline.ends[settled - 1])
        return outline


def _with_same_start(earlier: Sequence[Outline], hasher: PrefixHasher) -> Outline | None:
    """The first of these outlines whose settled items the hasher's list begins with."""
    for known in earlier:
        if known.settled:
            if hasher.digest_to(known.ends[known.settled - 1]) == known.prefix_digest:
                return known
            hasher.reset()
    return None


def _append_keys(keys: list[int], digests: list[int]) -> None:
    """An item's key is its digest. Each further copy of it gets the next free key, a fixed step on."""
    distinct = set(digests)
    if len(distinct) == len(digests) and distinct.isdisjoint(keys):
        keys += digests
        return
    taken = set(keys)
    latest: dict[int, int] = {}
    for digest in digests:
        key = latest.get(digest, digest)
        while key in taken:
            key = (key + _COPY_STEP) % 2**64
        taken.add(key)
        keys.append(key)
        latest[digest] = key


def _settled(keys: list[int], before: list[int]) -> int:
    """After an edit, trust only the items before it, since the next call probably edits there again."""
    if keys[: len(before)] == before:
        return len(keys)
    edits = (at for at, (key, earlier) in enumerate(zip(keys, before, strict=False)) if key != earlier)
    return next(edits, len(keys))
