"""Restore the spans in Phoenix's database, a conversation at a time, and those with holders last."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from freshspan.database.activity import own_session
from freshspan.database.census import Census, StoredConversation
from freshspan.database.job import InPlaceJob, ProgressBar, SkipReason
from freshspan.database.ordering import borrowers_first
from freshspan.database.rows import SpanRow
from freshspan.database.writing import RowChanges
from freshspan.layout.attributes import CALL, LEDGER
from freshspan.report.shelf import open_shelf
from freshspan.report.spool import open_index
from freshspan.restoring import Archive, is_history_span
from freshspan.restoring.opened import count_in
from freshspan.sources.errors import SourceError
from freshspan.spans import Span

_EXPLAINED = 10


class _LeftBounded(Exception):
    def __init__(self, reason: SkipReason) -> None:
        self.reason = reason


def restore_in_place(job: InPlaceJob, partial: bool, progress: ProgressBar) -> None:
    """With `partial`, an incomplete conversation is written with its gaps, and not skipped."""
    with open_index() as index:
        census = Census(job, index, progress)
        total = sum(each.spans for each in census.conversations() if each.is_selected)
        with progress("Restoring", total) as report:
            restorer = _RowRestorer(job, census, partial, report)
            holding, waiting = census.holding_conversations(), {}
            for conversation in census.conversations():
                if conversation.key in holding:
                    waiting[conversation.key] = conversation
                else:
                    restorer.take([conversation])
            relies_on = {key: set(census.holders(key).values()) for key in waiting}
            for keys in borrowers_first(relies_on):
                restorer.take([waiting[key] for key in keys])


class _RowRestorer:
    def __init__(self, job: InPlaceJob, census: Census, partial: bool, report: Callable[[int], None]) -> None:
        self._job, self._census, self._partial = job, census, partial
        self._report = report
        self._spans_done = 0
        #: The conversations with a holder that is named by a span that stays bounded.
        self._relied_on: set[str] = set()

    def take(self, conversations: Sequence[StoredConversation]) -> None:
        """Restore these in one transaction, or none of them. All that rely on them were taken before."""
        selected = [each for each in conversations if each.is_selected]
        is_restored = False
        try:
            if selected:
                is_restored = self._restore(conversations)
        except _LeftBounded as left:
            for each in selected:
                self._job.summary.skip_conversation(left.reason, each.spans)
        if not is_restored:
            for each in conversations:
                self._relied_on.update(self._census.holders(each.key).values())
        self._spans_done += sum(each.spans for each in selected)
        self._report(self._spans_done)

    def _restore(self, conversations: Sequence[StoredConversation]) -> bool:
        if any(each.is_active for each in conversations):
            raise _LeftBounded(SkipReason.ACTIVE)
        if any(each.key in self._relied_on or not each.is_selected for each in conversations):
            raise _LeftBounded(SkipReason.RELIED_ON)
        with open_shelf() as shelf:
            changes = RowChanges(shelf)
            partial_spans = sum(self._add_changes(each.key, changes) for each in conversations)
            # History spans alone are nothing to restore, and stay as they are.
            if not changes.updated or not self._job.write(changes, len(conversations)):
                return False
        self._job.summary.partial_spans += partial_spans
        return True

    def _add_changes(self, key: str, changes: RowChanges) -> int:
        """Returns how many of the conversation's spans are incomplete."""
        spans = self._read(self._census.rowids(key))
        if any(self._job.activity.has_session(own_session(span)) for span in spans):
            raise _LeftBounded(SkipReason.ACTIVE)
        archive = Archive([*spans, *self._read(self._census.holders(key))])
        last_calls, incomplete = _last_calls(spans), 0
        for span in spans:
            row: SpanRow = span.original
            if is_history_span(span):
                # With no call from its own on, what it carries would be stored nowhere.
                if _call_of(span) <= last_calls.get(span.attributes[LEDGER], 0):
                    changes.delete(row.heading, row.content().size)
                continue
            restored = archive.restore(span)
            if restored.missing and not self._partial:
                if len(self._job.summary.incomplete) < _EXPLAINED:
                    self._job.summary.incomplete.append(restored.describe())
                raise _LeftBounded(SkipReason.INCOMPLETE)
            incomplete += bool(restored.missing)
            with _converting():
                content = row.holding(restored.span).content()
            changes.update(row.heading, row.content().size, content)
        return incomplete

    def _read(self, rowids: Iterable[int]) -> list[Span]:
        spans = []
        for row in self._job.reader.rows(rowids):
            if row is None:
                raise _LeftBounded(SkipReason.CHANGED_MEANWHILE)
            with _converting():
                spans.append(row.span())
        return spans


@contextmanager
def _converting() -> Iterator[None]:
    try:
        yield
    except SourceError:
        raise _LeftBounded(SkipReason.UNREADABLE) from None


def _last_calls(spans: Iterable[Span]) -> dict[object, int]:
    """For each ledger, the number of its last call that is there."""
    calls = sorted((span for span in spans if not is_history_span(span)), key=_call_of)
    return {span.attributes.get(LEDGER): _call_of(span) for span in calls}


def _call_of(span: Span) -> int:
    return count_in(span.attributes.get(CALL)) or 0
