"""Bound the spans in Phoenix's database.

The traces of one session, or those of a project that have none, are replayed through an engine as the spans
of a file are. What comes out is sorted by pool, read back, restored and compared, and only then written.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import groupby
from operator import attrgetter

from freshspan.database.job import InPlaceJob, ProgressBar, SkipReason
from freshspan.database.outlines import spool_outlines
from freshspan.database.reading import StoredTrace
from freshspan.database.rows import SpanRow
from freshspan.database.writing import RowChanges
from freshspan.engine import Options
from freshspan.report.replay import Played, Replay
from freshspan.report.shelf import Shelf, open_shelf
from freshspan.report.spool import Spool, open_spool
from freshspan.restoring import Archive, group_of, is_bounded
from freshspan.sources.errors import SourceError
from freshspan.spans import Span
from freshspan.spans.ancestry import tenant_of

#: A replay keeps several hundred bytes for each of its spans. A conversation that reaches into the next
#: replay begins there with a whole call.
_SPANS_A_REPLAY = 50_000
#: How often a conversation is bounded, each time without the spans that did not come back exactly.
_ATTEMPTS = 3


@dataclass
class _BoundedConversation:
    changes: RowChanges
    is_active: bool = False
    #: By row id: the span's number in the spool, and the digest of the row as it is now.
    numbers: dict[int, int] = field(default_factory=dict)
    digests: dict[int, bytes] = field(default_factory=dict)
    #: The rows whose bounded form is no JSON that Phoenix could hold.
    unwritable: set[int] = field(default_factory=set)


def bound_in_place(job: InPlaceJob, options: Options, progress: ProgressBar) -> None:
    # No request is lost here, and no row is too large, so there are no catch-ups and no history spans.
    options = replace(options, resend=False, max_request_bytes=sys.maxsize)
    with progress("Bounding", job.reader.count_spans(job.project_rowids, job.scope)) as report:
        bounder = _RowBounder(job, options, report)
        for project_rowid in job.project_rowids:
            traces = job.reader.traces_by_session(project_rowid, job.scope)
            for session, members in groupby(traces, key=attrgetter("session")):
                if job.activity.has_session(session):
                    bounder.skip_active_session(sum(trace.selected_spans for trace in members))
                else:
                    for trace_rowids in _replays(members):
                        bounder.bound_traces(trace_rowids)


def _replays(traces: Iterable[StoredTrace]) -> Iterator[list[int]]:
    """The row ids of the traces, in as few replays as memory allows."""
    rowids, spans = [], 0
    for trace in traces:
        rowids.append(trace.rowid)
        spans += trace.selected_spans
        if spans >= _SPANS_A_REPLAY:
            yield rowids
            rowids, spans = [], 0
    if rowids:
        yield rowids


class _RowBounder:
    def __init__(self, job: InPlaceJob, options: Options, report: Callable[[int], None]) -> None:
        self._job, self._summary, self._options = job, job.summary, options
        self._report = report
        self._spans_done = 0

    def skip_active_session(self, spans: int) -> None:
        self._summary.skip_conversation(SkipReason.ACTIVE, spans)
        self._advance(spans)

    def bound_traces(self, trace_rowids: Sequence[int]) -> None:
        with open_spool() as spool, open_shelf() as shelf:
            rowids = spool_outlines(self._job, trace_rowids, spool)
            for attempt in range(_ATTEMPTS):
                if not rowids:
                    return
                conversations = self._replay(spool, shelf, rowids, shows_progress=attempt == 0)
                again = {number for each in conversations for number in self._finish(each)}
                rowids = {number: rowids[number] for number in again}
            self._summary.skipped_spans[SkipReason.NOT_EXACT] += len(rowids)

    def _replay(
        self, spool: Spool, shelf: Shelf, rowids: dict[int, int], shows_progress: bool
    ) -> list[_BoundedConversation]:
        """`rowids` has the row of each span to bound, by its number in the spool."""
        replay = Replay(spool, [self._options])
        # The replay asks for the spans in this order, so their rows can be read several at a time.
        rows = self._job.reader.rows(rowids[number] for number in replay.order(rowids))

        def load(number: int) -> Span | None:
            if shows_progress:
                self._advance(1)
            return self._span_to_bound(next(rows))

        by_group: dict[object, _BoundedConversation] = {}
        for played in replay.play(load, rowids):
            [[bounded]] = played.exported
            if (group := group_of(bounded)) is None:
                self._summary.skipped_spans[SkipReason.NO_GAIN] += 1
                continue
            if group not in by_group:
                by_group[group] = _BoundedConversation(RowChanges(shelf))
            self._add(by_group[group], played, bounded)
        return list(by_group.values())

    def _span_to_bound(self, row: SpanRow | None) -> Span | None:
        skipped = self._summary.skipped_spans
        try:
            if row is None:
                skipped[SkipReason.UNREADABLE] += 1
            elif row.has_our_attributes and is_bounded(row.outline()):
                skipped[SkipReason.ALREADY_BOUNDED] += 1
            else:
                return row.span_as_sent()
        except SourceError:
            skipped[SkipReason.UNREADABLE] += 1
        return None

    def _add(self, conversation: _BoundedConversation, played: Played, bounded: Span) -> None:
        row: SpanRow = played.span.original
        heading, activity = row.heading, self._job.activity
        session = tenant_of(played.lineage.facts).session
        if activity.has_span(heading) or activity.has_session(session):
            conversation.is_active = True
        conversation.numbers[heading.rowid] = played.number
        try:
            conversation.digests[heading.rowid] = row.digest()
            size, content = row.content().size, row.holding(bounded).content()
        except SourceError:
            conversation.unwritable.add(heading.rowid)
        else:
            conversation.changes.update(heading, size, content)

    def _finish(self, conversation: _BoundedConversation) -> list[int]:
        """Write or skip the conversation. Returns the numbers of any spans that are to be bounded again."""
        changes, numbers = conversation.changes, conversation.numbers
        if conversation.is_active:
            self._summary.skip_conversation(SkipReason.ACTIVE, len(numbers))
        elif changes.bytes_after >= changes.bytes_before:
            self._summary.skipped_spans[SkipReason.NO_GAIN] += len(numbers)
        elif inexact := conversation.unwritable or _inexact_rows(conversation):
            # Those stay whole and without numbers, so the others must not rely on them.
            self._summary.skipped_spans[SkipReason.NOT_EXACT] += len(inexact)
            return [number for rowid, number in numbers.items() if rowid not in inexact]
        else:
            self._job.write(changes)
        return []

    def _advance(self, spans: int) -> None:
        self._spans_done += spans
        self._report(self._spans_done)


def _inexact_rows(conversation: _BoundedConversation) -> set[int]:
    """The rows that `restore` would not give back as they are, from the very bytes that are to be written."""
    spans = {}
    for heading, content in conversation.changes.updates():
        with suppress(SourceError):
            spans[heading.rowid] = SpanRow.parse(heading, *content).span()
    archive, inexact = Archive(spans.values()), set(conversation.digests)
    for rowid, span in spans.items():
        row: SpanRow = span.original
        restored = archive.restore(span)
        with suppress(SourceError):
            if not restored.missing and row.holding(restored.span).digest() == conversation.digests[rowid]:
                inexact.remove(rowid)
    return inexact
