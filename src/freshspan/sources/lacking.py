"""Fetch from a server what bounded spans lack: the rest of their groups, and the holders that those name."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import Protocol

from freshspan.restoring import Archive, group_of, holders_of
from freshspan.sources.selection import Group, Ids, ids_of
from freshspan.spans import Span
from freshspan.spans.ancestry import key_of
from freshspan.spans.sizes import span_size

#: How much of the spans that pass by is held, to see whether their groups are complete.
MAX_HELD_BYTES = 128 * 2**20
_RECENT_HOLDERS = 300


class SpanFinder(Protocol):
    def spans_of_group(self, group: Group, example: Span) -> Iterable[Span]:
        """At least the group's spans in the project or service of `example`, which is one of them."""

    def spans_elsewhere(self, group: Group, example: Span) -> Iterable[Span]:
        """At least its spans in the other projects or services."""

    def spans_with_ids(self, ids: Collection[Ids]) -> Iterable[Span]:
        """At least those of these spans that the server has, in any project or service."""


class LackingSources:
    """Watches spans pass by. A week can have thousands of groups, so only incomplete ones are searched for.

    Args:
        sees_everything: All spans of the project will pass by, so no search there can find more.
    """

    def __init__(self, finder: SpanFinder, sees_everything: bool = False) -> None:
        self._finder = finder
        self._sees_everything = sees_everything
        #: The group that grew least recently comes first.
        self._held: dict[Group, list[Span]] = {}
        self._held_bytes = 0
        self._let_go: set[Group] = set()
        #: None for a holder that the server lacks.
        self._holders: dict[Ids, Span | None] = {}

    def add(self, span: Span, is_wanted: Callable[[Span], bool]) -> Iterator[Span]:
        """Note a span. If that takes too much memory, settle the oldest groups, and give what they lack."""
        if group := group_of(span):
            self._held[group] = self._held.pop(group, [])
            self._held[group].append(span)
            self._held_bytes += span_size(span)
        while self._held_bytes > MAX_HELD_BYTES and len(self._held) > 1:
            oldest = next(iter(self._held))
            self._let_go.add(oldest)
            yield from self._settle(oldest, is_wanted)

    def finish(self, is_wanted: Callable[[Span], bool]) -> Iterator[Span]:
        """What the wanted spans still lack. A span may come twice."""
        for group in list(self._held):
            yield from self._settle(group, is_wanted)

    def _settle(self, group: Group, is_wanted: Callable[[Span], bool]) -> Iterator[Span]:
        spans = self._held.pop(group)
        self._held_bytes -= sum(map(span_size, spans))
        incomplete = list(filter(is_wanted, spans))
        if not incomplete:
            return
        archive = Archive(spans)
        known = set(map(key_of, spans))
        for fetch in self._ways_to_fetch(group, spans, incomplete[0]):
            while incomplete and not archive.restore(incomplete[-1]).missing:
                incomplete.pop()
            if not incomplete:
                return
            for span in fetch():
                if key_of(span) not in known:
                    known.add(key_of(span))
                    archive.add(span)
                    if group_of(span) == group:
                        spans.append(span)
                    yield span

    def _ways_to_fetch(
        self, group: Group, spans: Sequence[Span], example: Span
    ) -> list[Callable[[], Iterable[Span]]]:
        """The cheapest first. `spans` grows meanwhile, and may then name more holders."""

        def in_own_project() -> Iterable[Span]:
            if self._sees_everything and group not in self._let_go:
                return ()
            return _members(group, self._finder.spans_of_group(group, example))

        def elsewhere() -> Iterator[Span]:
            return _members(group, self._finder.spans_elsewhere(group, example))

        # Any one of three holders mostly does.
        one_holder = partial(self._holders_named_by, spans, 1)
        all_holders = partial(self._holders_named_by, spans, None)
        return [one_holder, in_own_project, one_holder, all_holders, elsewhere, all_holders]

    def _holders_named_by(self, spans: Sequence[Span], count: int | None) -> list[Span]:
        named = list(dict.fromkeys(each for span in spans for each in holders_of(span)))[:count]
        found = {each: self._holders.pop(each, None) for each in named if each in self._holders}
        if unknown := set(named) - found.keys():
            found |= dict.fromkeys(unknown)
            fetched = self._finder.spans_with_ids(unknown)
            found |= {ids_of(span): span for span in fetched if ids_of(span) in unknown}
        self._holders |= found
        for oldest in list(self._holders)[:-_RECENT_HOLDERS]:
            del self._holders[oldest]
        return [span for span in found.values() if span]


def _members(group: Group, spans: Iterable[Span]) -> Iterator[Span]:
    return (span for span in spans if group_of(span) == group)
