"""Restore the spans of a reply. A span that cannot be restored whole says so, and the cause is counted."""

import time
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from freshspan.proxy.reading.allowances import OverTheCap, ShortOfMemory
from freshspan.proxy.reading.exchange import Caller
from freshspan.proxy.reading.gathering import (
    Fetch,
    FindHolders,
    GatheredGroup,
    SourceGatherer,
    by_group,
    size_of,
)
from freshspan.restoring import Archive, Restored, as_incomplete, group_of
from freshspan.sources.errors import SourceError
from freshspan.sources.selection import Group
from freshspan.spans import Span

_GROUPS_A_FETCH = 50
#: After this many failed lookups, a reply makes no more. Each may have taken a minute.
_MAX_FAILURES = 3
#: A restored span is held as it is, in the backend's shape, and as JSON.
_COPIES_IN_A_REPLY = 3


class Outcome(NamedTuple):
    stored: Span
    #: None if it never had any sources, as under the lossy window. It then goes out as it is stored.
    restored: Restored | None
    #: When the sources leave the cache. What is made of them must not stay longer.
    expires: float = 0
    #: Why it is incomplete, if the backend may well have what it lacks. Such a span must not be saved.
    failure: str = ""

    @property
    def missing(self) -> int:
        """How much the span lacks as it goes out; at least 1 if it is incomplete in any way."""
        return (self.restored or Archive().restore(self.stored)).missing


class _TooLargeTogether(Exception):
    """Several groups do not fit in memory at once, though each may."""


class ReplyRestorer:
    """Restores the spans of one reply.

    Args:
        is_streamed: Each outcome is used up before the next is asked for, so its memory is then free again.
    """

    def __init__(self, caller: Caller, is_streamed: bool = False) -> None:
        self._caller = caller
        self._is_streamed = is_streamed
        self._began = time.monotonic()
        self._latest_span_bytes = 0
        self._failures: list[SourceError] = []
        self._failure_of_group: dict[Group, SourceError] = {}

    def restore(
        self,
        scope: Hashable,
        spans: Iterable[Span],
        fetches: Sequence[Fetch],
        find_holders: FindHolders | None = None,
    ) -> Iterator[Outcome]:
        """An outcome for each of these bounded spans, in any order. One fetch serves many groups.

        Args:
            scope: Where the spans are, such as their project. Each scope has its own groups in the cache.
            fetches: Ways to find sources, the cheapest first. Each is tried for what is still incomplete.
        """
        new_gatherer = partial(SourceGatherer, self._caller, self._began, scope, fetches, find_holders)
        spans = list(spans)
        yield from (Outcome(span, None) for span in spans if not group_of(span))
        groups = list(by_group(spans).items())
        for start in range(0, len(groups), _GROUPS_A_FETCH):
            pending = dict(groups[start : start + _GROUPS_A_FETCH])
            try:
                yield from self._restore_together(new_gatherer(), pending)
            except _TooLargeTogether:
                for key, members in pending.items():
                    yield from self._restore_together(new_gatherer(), {key: members})

    def restore_in_order(
        self, scope: Hashable, spans: Sequence[Span], fetches: Sequence[Fetch], find_holders: FindHolders
    ) -> Iterator[Outcome]:
        """As `restore`, but in the order of the spans, and so with a fetch for each group."""
        groups = by_group(spans)
        gatherers: dict[Group, SourceGatherer] = {}
        for span in spans:
            if not (key := group_of(span)):
                yield Outcome(span, None)
                continue
            if key not in gatherers:
                gatherers[key] = SourceGatherer(self._caller, self._began, scope, fetches, find_holders)
                self._open(gatherers[key], {key: groups[key]})
            [outcome] = self._complete(gatherers[key], {key: [span]})
            if span is groups[key][-1]:
                gatherers.pop(key).close()
            yield outcome

    def unrestored(self, spans: Iterable[Span], error: SourceError) -> Iterator[Outcome]:
        """The outcomes of spans whose sources cannot be had. Each has only what it carries itself."""
        for span in spans:
            self._caller.pause()
            yield self._counted(span, as_incomplete(span, str(error)), 0, error)

    def _restore_together(
        self, gatherer: SourceGatherer, pending: dict[Group, list[Span]]
    ) -> Iterator[Outcome]:
        """If this raises, `pending` has the spans that are still to do."""
        try:
            self._open(gatherer, pending)
            yield from self._complete(gatherer, pending)
        except _TooLargeTogether:
            gatherer.close()
            raise
        # Not in a `finally`, which the garbage collector might run in a thread that holds the cache's lock.
        gatherer.close()

    def _open(self, gatherer: SourceGatherer, groups: dict[Group, list[Span]]) -> None:
        for key, spans in groups.items():
            try:
                gatherer.open(key, spans)
            except ShortOfMemory as error:
                if isinstance(error, OverTheCap) and len(groups) > 1:
                    raise _TooLargeTogether from None
                self._failure_of_group[key] = error

    def _complete(self, gatherer: SourceGatherer, pending: dict[Group, list[Span]]) -> Iterator[Outcome]:
        for key in pending.keys() - gatherer.groups.keys():
            yield from self.unrestored(pending.pop(key), self._failure_of_group[key])

        # For each group, how many spans it had when one was last found to be incomplete.
        tried_with: dict[Group, int] = {}
        for gather in gatherer.steps():
            for key, spans in list(pending.items()):
                group = gatherer.groups[key]
                if tried_with.get(key) != len(group.ids):
                    tried_with[key] = len(group.ids)
                    yield from self._take_whole_ones(group, spans)
                if not spans:
                    del pending[key]
            wanted = {key: spans for key, spans in pending.items() if self._may_look_up(key)}
            if not wanted:
                break
            try:
                gather(wanted)
            except SourceError as error:
                if isinstance(error, OverTheCap) and len(gatherer.groups) > 1:
                    raise _TooLargeTogether from None
                self._failures.append(error)
                self._failure_of_group |= dict.fromkeys(wanted, error)

        for key, spans in pending.items():
            group = gatherer.groups[key]
            for span in spans:
                yield self._outcome(span, self._attempt(group, span), group, self._failure_of_group.get(key))

    def _take_whole_ones(self, group: GatheredGroup, spans: list[Span]) -> Iterator[Outcome]:
        """After the first incomplete span, the rest of its group may as well wait for more sources."""
        while spans:
            restored = self._attempt(group, spans[-1])
            if restored.missing and not restored.is_too_large:
                return
            yield self._outcome(spans.pop(), restored, group, None)

    def _may_look_up(self, key: Group) -> bool:
        if len(self._failures) >= _MAX_FAILURES:
            self._failure_of_group.setdefault(key, self._failures[-1])
        return key not in self._failure_of_group

    def _attempt(self, group: GatheredGroup, span: Span) -> Restored:
        self._caller.allowance.release(self._latest_span_bytes)
        self._latest_span_bytes = 0
        self._caller.pause()
        return group.archive.restore(span, max_bytes=self._caller.allowance.room // _COPIES_IN_A_REPLY)

    def _outcome(
        self, span: Span, restored: Restored, group: GatheredGroup, failure: SourceError | None
    ) -> Outcome:
        if restored.is_too_large:
            return self._counted(span, restored, 0, OverTheCap())
        size = _COPIES_IN_A_REPLY * size_of(restored.span)
        try:
            self._caller.reserve(size)
        except ShortOfMemory as error:
            return next(self.unrestored([span], error))
        if self._is_streamed:
            self._latest_span_bytes = size
        return self._counted(span, restored, group.expires, failure)

    def _counted(
        self, span: Span, restored: Restored, expires: float, failure: SourceError | None
    ) -> Outcome:
        if not restored.missing:
            self._caller.tally.count_whole()
            return Outcome(span, restored, expires)
        self._caller.tally.count_incomplete(failure)
        if failure is None:
            return Outcome(span, restored, expires)
        return Outcome(span, replace(restored, reason=str(failure)), expires, str(failure))
