"""Gather the spans that others rely on: those of their groups, and the holders that those name."""

import sys
import time
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial

from freshspan.proxy.reading.allowances import ShortOfMemory
from freshspan.proxy.reading.exchange import Caller
from freshspan.restoring import Archive, group_of, holders_of
from freshspan.sources.errors import SourceError
from freshspan.sources.selection import Group, Ids, ids_of
from freshspan.spans import Span

#: Some spans of each group.
ByGroup = Mapping[Group, Sequence[Span]]
#: Given some spans of each group, at least the spans of those groups that are in one place.
Fetch = Callable[[ByGroup], Iterable[Span]]
#: Given the ids of spans, at least those of them that the backend has.
FindHolders = Callable[[Collection[Ids]], Iterable[Span]]

#: An archive holds a span's text, and the pieces and items that it cuts from it.
_COPIES_IN_AN_ARCHIVE = 3
#: An attribute's name and its place in a dict.
_ATTRIBUTE_BYTES = 100


class GatheredGroup:
    """The spans of one group, and its holders, as far as one caller has been given them."""

    def __init__(self, expires: float) -> None:
        self.archive = Archive()
        self.ids: set[Ids] = set()
        #: The holders that its spans name, in order. A dict serves as an ordered set.
        self.holders: dict[Ids, None] = {}
        self.size = 0
        self.expires = expires
        #: For each of the ways to fetch, when the last fetch began.
        self.fetched_at: dict[int, float] = {}
        #: The fetches that are under way. Each ends with its error, if it has one.
        self.fetching: dict[int, Future[SourceError | None]] = {}

    def absent_holders(self) -> list[Ids]:
        return [each for each in self.holders if each not in self.ids]


class SourceGatherer:
    """Gathers for some groups of one reply. Their memory is reserved until it is closed, or the read ends.

    Args:
        began: By `time.monotonic`. What was fetched before then may lack a span that has arrived since.
    """

    def __init__(
        self,
        caller: Caller,
        began: float,
        scope: Hashable,
        fetches: Sequence[Fetch],
        find_holders: FindHolders | None,
    ) -> None:
        self._caller = caller
        self._began = began
        self._scope = scope
        self._fetches = fetches
        self._find_holders = find_holders
        self._reserved_bytes = 0
        self._asked_holders: set[Ids] = set()
        self.groups: dict[Group, GatheredGroup] = {}

    def close(self) -> None:
        for key in self.groups:
            self._keep(key)
        self._caller.allowance.release(self._reserved_bytes)

    def open(self, key: Group, spans: Iterable[Span]) -> None:
        """Begin with what the cache has of a group, and these spans of it. Raises `ShortOfMemory`."""
        cache = self._caller.cache
        group: GatheredGroup = cache.get(self._key_in_cache(key)) or GatheredGroup(cache.expiry())
        self._reserve(group.size)
        self.groups[key] = group
        # At once, so that other requests for the same span wait for this one's fetch.
        self._keep(key)
        for span in spans:
            self._add_member(group, span)
        self._keep(key)

    def steps(self) -> list[Callable[[ByGroup], None]]:
        """Ways to gather more for some spans, the cheapest first. Each may raise `SourceError`."""
        steps: list[Callable[[ByGroup], None]] = []
        for way in range(len(self._fetches)):
            steps.append(partial(self._wait_for_other_requests, way))
            # A conversation's first call needs only a holder, and any one of its three mostly does.
            steps.append(self._add_one_holder)
            steps.append(partial(self._fetch, way))
            steps += [self._add_one_holder, self._add_all_holders]
        return steps

    # The spans of groups

    def _fetch(self, way: int, wanted: ByGroup) -> None:
        self._wait_for_other_requests(way, wanted)
        stale = {
            key: spans
            for key, spans in wanted.items()
            if self.groups[key].fetched_at.get(way, 0) < self._began
        }
        if not stale:
            return
        began = time.monotonic()
        ended: Future[SourceError | None] = Future()
        failure = None
        for key in stale:
            self.groups[key].fetching[way] = ended
        try:
            self._add_members(stale, self._fetches[way](stale))
            for key in stale:
                self.groups[key].fetched_at[way] = began
        except SourceError as error:
            # Another request may have more memory left.
            failure = None if isinstance(error, ShortOfMemory) else error
            raise
        finally:
            for key in stale:
                self.groups[key].fetching.pop(way, None)
                self._keep(key)
            ended.set_result(failure)

    def _wait_for_other_requests(self, way: int, keys: Collection[Group]) -> None:
        """A page asks for one span several times at once. Those requests share one fetch."""
        groups = [self.groups[key] for key in keys]
        size_before = sum(group.size for group in groups)
        while busy := [group for group in groups if way in group.fetching]:
            if failure := self._caller.wait_for(busy[0].fetching[way]):
                raise SourceError(str(failure))
        self._reserve(sum(group.size for group in groups) - size_before)

    def _add_members(self, keys: Collection[Group], spans: Iterable[Span]) -> None:
        attributes = {attribute for attribute, _ in keys}
        for span in spans:
            for attribute in attributes:
                key = attribute, str(span.attributes.get(attribute))
                if key in keys:
                    self._add_member(self.groups[key], span)

    def _add_member(self, group: GatheredGroup, span: Span) -> None:
        if self._add(group, span):
            group.holders.update(dict.fromkeys(holders_of(span)))

    # Holders

    def _add_one_holder(self, wanted: ByGroup) -> None:
        groups = [self.groups[key] for key in wanted]
        without = [group for group in groups if group.holders and group.ids.isdisjoint(group.holders)]
        self._add_holders(without, {self._likeliest_holder(group) for group in without})

    def _likeliest_holder(self, group: GatheredGroup) -> Ids:
        cached = (each for each in group.holders if self._caller.cache.get((self._caller.identity, each)))
        return next(cached, next(iter(group.holders)))

    def _add_all_holders(self, wanted: ByGroup) -> None:
        groups = [self.groups[key] for key in wanted]
        self._add_holders(groups, {each for group in groups for each in group.absent_holders()})

    def _add_holders(self, groups: Sequence[GatheredGroup], ids: set[Ids]) -> None:
        found = self._holders(ids)
        for group in groups:
            for each in found.keys() & group.absent_holders():
                span, expires = found[each]
                self._add(group, span)
                group.expires = min(group.expires, expires)

    def _holders(self, ids: set[Ids]) -> dict[Ids, tuple[Span, float]]:
        """Those that can be had, each with the time at which it leaves the cache."""
        cache, identity = self._caller.cache, self._caller.identity
        found = {each: known for each in ids if (known := cache.get((identity, each)))}
        unknown = ids - found.keys() - self._asked_holders
        if not unknown or not self._find_holders:
            return found
        expires = cache.expiry()
        for span in self._find_holders(unknown):
            if (each := ids_of(span)) in unknown:
                found[each] = span, expires
                cache.put((identity, each), found[each], size_of(span), expires)
        self._asked_holders |= unknown - found.keys()
        return found

    # Memory and the cache

    def _add(self, group: GatheredGroup, span: Span) -> bool:
        """Whether the span is new to the group."""
        self._caller.pause()
        if ids_of(span) in group.ids:
            return False
        size = _COPIES_IN_AN_ARCHIVE * size_of(span)
        self._reserve(size)
        group.ids.add(ids_of(span))
        group.archive.add(span)
        group.size += size
        return True

    def _reserve(self, size: int) -> None:
        self._caller.reserve(size)
        self._reserved_bytes += size

    def _keep(self, key: Group) -> None:
        group = self.groups[key]
        self._caller.cache.put(self._key_in_cache(key), group, group.size, group.expires)

    def _key_in_cache(self, key: Group) -> Hashable:
        return self._caller.identity, self._scope, key


def by_group(spans: Iterable[Span]) -> dict[Group, list[Span]]:
    """Those that have a group."""
    groups: dict[Group, list[Span]] = {}
    for span in spans:
        if key := group_of(span):
            groups.setdefault(key, []).append(span)
    return groups


def size_of(span: Span) -> int:
    """About the memory that its content takes."""
    size = 0
    for attributes in (span.attributes, *(event.attributes for event in span.events)):
        size += _ATTRIBUTE_BYTES * len(attributes)
        for value in attributes.values():
            size += sys.getsizeof(value if isinstance(value, str) else repr(value))
    return size
