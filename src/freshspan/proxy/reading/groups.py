"""Restore the spans of a reply, and fetch the groups that they need unless the cache has them."""

import logging
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from freshspan.proxy.reading.exchange import Caller
from freshspan.restoring import Archive, Restored, group_of
from freshspan.sources.errors import SourceError
from freshspan.spans import Span

#: Once the restored spans of one reply hold this many characters, the others stay as they are stored.
MAX_RESTORED_CHARACTERS = 2**30
_GROUPS_A_FETCH = 50
#: Fetching stops at a group that takes more memory than this.
MAX_GROUP_BYTES = 512 * 2**20
#: What an archive takes for a stored span: its text, the pieces cut from it, and the rebuilt items.
_BYTES_A_CHARACTER, _ATTRIBUTE_BYTES = 4, 200

#: An attribute and its value, as `group_of` gives them.
GroupKey = tuple[str, str]
#: Given some spans of each group, at least the spans of those groups.
Fetch = Callable[[Mapping[GroupKey, Sequence[Span]]], Iterable[Span]]


class Outcome(NamedTuple):
    stored: Span
    #: None if its sources cannot be fetched, or it never had any. The span then goes out as it is stored.
    restored: Restored | None
    #: When the sources leave the cache. What is made of them must not stay longer.
    expires: float = 0

    @property
    def missing(self) -> int:
        """How many messages the span lacks as it goes out; at least 1 if it is incomplete in any way."""
        return (self.restored or Archive().restore(self.stored)).missing


class _FetchedGroup:
    """The spans of one group that one caller was given."""

    def __init__(self, expires: float) -> None:
        self.lock, self.archive, self.expires, self.size = threading.Lock(), Archive(), expires, 0
        #: For each of the ways to fetch, when the last fetch began.
        self.fetched_at: dict[int, float] = {}
        self._ids: set[tuple[int, int]] = set()

    def add(self, span: Span) -> None:
        if (span.trace_id, span.span_id) not in self._ids:
            self._ids.add((span.trace_id, span.span_id))
            self.archive.add(span)
            self.size += _BYTES_A_CHARACTER * _characters(span) + _ATTRIBUTE_BYTES * len(span.attributes)


class ReplyRestorer:
    """Restores the spans of one reply."""

    def __init__(self, caller: Caller) -> None:
        self._caller, self._began, self._characters = caller, time.monotonic(), 0

    def restore(self, scope: Hashable, spans: Iterable[Span], fetches: Sequence[Fetch]) -> Iterator[Outcome]:
        """An outcome for each of these bounded spans, in any order.

        Args:
            scope: Their project or service. No source comes from another.
            fetches: Ways to find sources, the cheapest first. Each is tried for what is still incomplete.
        """
        by_group: dict[GroupKey, list[Span]] = {}
        for span in spans:
            if key := group_of(span):
                by_group.setdefault(key, []).append(span)
            else:
                yield Outcome(span, None)
        keys = list(by_group)
        for start in range(0, len(keys), _GROUPS_A_FETCH):
            pending = {key: by_group[key] for key in keys[start : start + _GROUPS_A_FETCH]}
            yield from self._restore_groups(scope, pending, fetches)

    def _restore_groups(
        self, scope: Hashable, pending: dict[GroupKey, list[Span]], fetches: Sequence[Fetch]
    ) -> Iterator[Outcome]:
        groups = {key: self._group(scope, key, spans) for key, spans in pending.items()}
        for way, fetch in enumerate(fetches):
            for key, spans in list(pending.items()):
                # After the first incomplete span, the rest of its group may as well wait for the fetch.
                while spans and _is_final(outcome := self._attempt(groups[key], spans[-1])):
                    spans.pop()
                    yield outcome
                if not spans:
                    del pending[key]
            try:
                self._fetch(way, fetch, pending, groups)
            except SourceError as error:
                log_failure(error)
                yield from (Outcome(span, None) for spans in pending.values() for span in spans)
                return
            for key in pending:
                self._keep(scope, key, groups[key])
        for key, spans in pending.items():
            yield from (self._attempt(groups[key], span) for span in spans)

    def _group(self, scope: Hashable, key: GroupKey, spans: Iterable[Span]) -> _FetchedGroup:
        cache = self._caller.cache
        group: _FetchedGroup = cache.get((self._caller.identity, scope, key)) or _FetchedGroup(cache.expiry())
        with group.lock:
            for span in spans:
                group.add(span)
        self._keep(scope, key, group)
        return group

    def _keep(self, scope: Hashable, key: GroupKey, group: _FetchedGroup) -> None:
        self._caller.cache.put((self._caller.identity, scope, key), group, group.size, group.expires)

    def _attempt(self, group: _FetchedGroup, span: Span) -> Outcome:
        if self._characters > MAX_RESTORED_CHARACTERS:
            return Outcome(span, None)
        with group.lock:
            restored = group.archive.restore(span)
        self._characters += _characters(restored.span)
        return Outcome(span, restored, group.expires)

    def _fetch(
        self,
        way: int,
        fetch: Fetch,
        pending: Mapping[GroupKey, list[Span]],
        groups: Mapping[GroupKey, _FetchedGroup],
    ) -> None:
        with ExitStack() as locks:
            # A page asks for one span several times at once. Those requests wait here, and share one fetch.
            for key in sorted(pending):
                locks.enter_context(groups[key].lock)
            stale = {k: v for k, v in pending.items() if groups[k].fetched_at.get(way, 0) < self._began}
            began, attributes = time.monotonic(), {attribute for attribute, _ in stale}
            for span in fetch(stale) if stale else ():
                for key in stale.keys() & {(name, str(span.attributes.get(name))) for name in attributes}:
                    groups[key].add(span)
                    if groups[key].size > MAX_GROUP_BYTES:
                        raise SourceError(f"a conversation would take over {MAX_GROUP_BYTES >> 20} MiB")
            for key in stale:
                groups[key].fetched_at[way] = began


def log_failure(error: SourceError) -> None:
    logging.getLogger("freshspan").warning("spans went out as they are stored: %s", error)


def _is_final(outcome: Outcome) -> bool:
    return not (outcome.restored and outcome.restored.missing)


def _characters(span: Span) -> int:
    holders = span.attributes, *(event.attributes for event in span.events)
    return sum(len(v if isinstance(v, str) else repr(v)) for holder in holders for v in holder.values())
