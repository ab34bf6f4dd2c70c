"""Restore the beginnings of spans' texts for a table, from a few spans of each conversation."""

import time
from collections.abc import Callable, Hashable, Iterator, Sequence

from freshspan.proxy.reading.exchange import Caller
from freshspan.proxy.reading.gathering import Fetch, FindHolders, SourceGatherer, by_group
from freshspan.proxy.reading.groups import Outcome
from freshspan.restoring import Archive, Restored
from freshspan.spans import Span

#: A span's preview, if an archive has enough for it: see `Archive.preview`.
Preview = Callable[[Archive, Span], Span | None]


def previews(
    caller: Caller,
    scope: Hashable,
    spans: Sequence[Span],
    preview: Preview,
    fetch: Fetch,
    find_holders: FindHolders,
) -> Iterator[Outcome]:
    """Outcomes for those of the spans for which `fetch` brings enough. Raises `SourceError`."""
    # The cache must not take these few spans for all of their group.
    gatherer = SourceGatherer(caller, time.monotonic(), (scope, "previews"), [fetch], find_holders)
    pending = by_group(spans)
    for key, members in pending.items():
        gatherer.open(key, members)
    for gather in gatherer.steps():
        gather(pending)
        for key, members in list(pending.items()):
            group = gatherer.groups[key]
            while members and (shown := preview(group.archive, members[-1])):
                caller.tally.count_whole()
                yield Outcome(members.pop(), Restored(shown), group.expires)
                caller.pause()
            if not members:
                del pending[key]
    gatherer.close()
