"""A list without its content: all that ledgers and windows see, and all that is remembered."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import compress, count
from operator import ne

from xxhash import xxh3_64, xxh3_64_intdigest

_secret = 0


def _choose_secret() -> None:
    global _secret
    _secret = int.from_bytes(os.urandom(8), "big")


_choose_secret()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_choose_secret)

_COPY_STEP = 0x9E3779B97F4A7C15


@dataclass(slots=True)
class Outline:
    #: One per item, made from its digest, and different for each further copy of the same item.
    keys: list[int] = field(default_factory=list)
    #: One letter per item; see `freshspan.roles`.
    roles: str = ""
    sizes: list[int] = field(default_factory=list)
    #: Where each item ends, counted from the start of the list in the codec's own unit.
    ends: list[int] = field(default_factory=list)
    #: In JSON text, the comma and white space before each item.
    gaps: list[str] = field(default_factory=list)
    #: In flat attributes and events, each item's index.
    indices: list[int] = field(default_factory=list)
    #: How many leading items the next call will probably repeat, and a digest of them all.
    settled: int = 0
    proof: tuple[int, ...] = ()

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def end(self) -> int:
        return self.ends[-1] if self.ends else 0


#: Gives a stretch of a list as one or more byte strings, such that adjoining stretches concatenate.
Stretch = Callable[[int, int], Sequence[bytes | memoryview]]


class OutlineBuilder:
    """Outlines a list item by item, after taking over whatever start it shares with an earlier one.

    A history mostly repeats the last call's. One digest over that stretch proves it, at the speed of a
    copy, so that only the items after `outline.end` need to be parsed.
    """

    def __init__(self, earlier: Sequence[Outline] = (), stretch: Stretch | None = None) -> None:
        self.outline = Outline()
        self._earlier = earlier
        self._hashers: list[xxh3_64] = []
        self._hashed = 0
        self._digests: list[int] = []
        self._roles: list[str] = []
        for known in earlier:
            if (
                stretch
                and known.settled
                and self._prove(stretch, known.ends[known.settled - 1]) == known.proof
            ):
                self.outline, self._earlier = _head(known), (known,)
                break
            self._hashers, self._hashed = [], 0

    def add(self, content: bytes, role: str, framing: int = 0) -> None:
        self._digests.append(xxh3_64_intdigest(content, _secret))
        self._roles.append(role)
        self.outline.sizes.append(len(content) + framing)

    def finish(self, stretch: Stretch | None = None) -> Outline:
        outline = self.outline
        outline.roles += "".join(self._roles)
        if self._digests:
            _append_keys(outline.keys, self._digests)
        if stretch:
            outline.settled = max((_settled(outline.keys, known.keys) for known in self._earlier), default=0)
            if outline.settled:
                outline.proof = self._prove(stretch, outline.ends[outline.settled - 1])
        return outline

    def _prove(self, stretch: Stretch, end: int) -> tuple[int, ...]:
        if end > self._hashed:
            streams = stretch(self._hashed, end)
            self._hashers = self._hashers or [xxh3_64(seed=_secret) for _ in streams]
            for hasher, stream in zip(self._hashers, streams, strict=True):
                hasher.update(stream)
            self._hashed = end
        return tuple([hasher.intdigest() for hasher in self._hashers])


def _head(known: Outline) -> Outline:
    n = known.settled
    return Outline(
        known.keys[:n], known.roles[:n], known.sizes[:n], known.ends[:n], known.gaps[:n], known.indices[:n]
    )


def _append_keys(keys: list[int], digests: list[int]) -> None:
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
    """All of a list that only grew. Of one that was edited, what precedes the edit: it will move on."""
    if keys[: len(before)] == before:
        return len(keys)
    return next(compress(count(), map(ne, keys, before)), len(keys))
