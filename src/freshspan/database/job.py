"""What bounding and restoring in place share: the database, the selection, and the count of what was done."""

from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from enum import Enum, auto

from sqlalchemy import Connection

from freshspan.database.activity import RecentActivity
from freshspan.database.reading import TableReader
from freshspan.database.scope import RowScope
from freshspan.database.writing import RowChanges, commit

#: Given a label and a total, a progress bar: a function to call with the amount done so far.
ProgressBar = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]


class SkipReason(Enum):
    ACTIVE = auto()
    #: Another process changed, deleted or locked one of the conversation's rows.
    CHANGED_MEANWHILE = auto()
    UNREADABLE = auto()
    # Only in bounding:
    ALREADY_BOUNDED = auto()
    NO_GAIN = auto()
    NOT_EXACT = auto()
    # Only in restoring:
    INCOMPLETE = auto()
    RELIED_ON = auto()


@dataclass
class InPlaceSummary:
    """What a command did, or would do in a dry run. Bytes are those of the changed rows' JSON."""

    conversations: int = 0
    spans: int = 0
    removed_history_spans: int = 0
    #: Spans that were written with their gaps.
    partial_spans: int = 0
    bytes_before: int = 0
    bytes_after: int = 0
    skipped_conversations: Counter[SkipReason] = field(default_factory=Counter)
    skipped_spans: Counter[SkipReason] = field(default_factory=Counter)
    #: A line on one span of each of the first few incomplete conversations.
    incomplete: list[str] = field(default_factory=list)

    def skip_conversation(self, reason: SkipReason, spans: int) -> None:
        self.skipped_conversations[reason] += 1
        self.skipped_spans[reason] += spans


class InPlaceJob:
    def __init__(
        self, connection: Connection, scope: RowScope, summary: InPlaceSummary, *, dry_run: bool
    ) -> None:
        self._connection, self._dry_run = connection, dry_run
        self.scope, self.summary = scope, summary
        self.reader = TableReader(connection)
        self.project_rowids = self.reader.project_rowids(scope.project)
        self.activity = RecentActivity(self.reader)

    def write(self, changes: RowChanges, conversations: int = 1) -> bool:
        """Commit the changes, and count them as done or as skipped. Returns whether they were done."""
        summary = self.summary
        if not (self._dry_run or commit(self._connection, changes)):
            summary.skipped_conversations[SkipReason.CHANGED_MEANWHILE] += conversations
            summary.skipped_spans[SkipReason.CHANGED_MEANWHILE] += len(changes.versions)
            return False
        summary.conversations += conversations
        summary.spans += len(changes.updated)
        summary.removed_history_spans += len(changes.deleted)
        summary.bytes_before += changes.bytes_before
        summary.bytes_after += changes.bytes_after
        return True
