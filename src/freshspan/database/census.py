"""Every bounded span of a database: its conversation, and the holders that it names.

A conversation may reach beyond the selected project and time, and so may those that rely on its holders.
So this covers the whole database. It is kept in a temporary file.
"""

import sqlite3
from collections.abc import Iterator
from typing import NamedTuple

from freshspan.database.job import InPlaceJob, ProgressBar, SkipReason
from freshspan.database.reading import BoundedRow
from freshspan.restoring import group_of, holders_of, is_bounded
from freshspan.sources.errors import SourceError

_SCHEMA = """
CREATE TABLE members (
    conversation TEXT, row INT, ids TEXT, is_selected INT, is_active INT, PRIMARY KEY (conversation, row)
) WITHOUT ROWID;
CREATE INDEX members_by_ids ON members (ids);
CREATE TABLE holders (conversation TEXT, ids TEXT, PRIMARY KEY (conversation, ids)) WITHOUT ROWID;
"""
_CONVERSATIONS = """
SELECT conversation, count(*), max(is_selected), max(is_active) FROM members GROUP BY conversation
"""
_HOLDERS = "FROM holders JOIN members USING (ids) WHERE members.conversation != holders.conversation"


class StoredConversation(NamedTuple):
    key: str
    spans: int
    #: Whether any of its spans is.
    is_selected: bool
    is_active: bool


class Census:
    def __init__(self, job: InPlaceJob, index: sqlite3.Connection, progress: ProgressBar) -> None:
        self._job, self._index = job, index
        self._project_rowids = set(job.project_rowids)
        index.executescript(_SCHEMA)
        with progress("Looking for bounded spans", job.reader.last_rowid()) as report:
            last_rowid: int | None = 0
            while last_rowid is not None:
                report(last_rowid)
                rows, last_rowid = job.reader.bounded_rows(after=last_rowid)
                for row in rows:
                    self._add(row)

    def conversations(self) -> Iterator[StoredConversation]:
        return map(StoredConversation._make, self._index.execute(_CONVERSATIONS))

    def rowids(self, key: str) -> list[int]:
        found = self._index.execute("SELECT row FROM members WHERE conversation = ?", [key])
        return [rowid for (rowid,) in found]

    def holders(self, key: str) -> dict[int, str]:
        """The holders that a conversation's spans name: by row id, the conversation that each is in."""
        query = f"SELECT row, members.conversation {_HOLDERS} AND holders.conversation = ?"
        return dict(self._index.execute(query, [key]))

    def holding_conversations(self) -> set[str]:
        return {key for (key,) in self._index.execute(f"SELECT DISTINCT members.conversation {_HOLDERS}")}

    def _add(self, row: BoundedRow) -> None:
        job, heading = self._job, row.heading
        try:
            span = heading.outline(row.attributes)
        except SourceError:
            job.summary.skipped_spans[SkipReason.UNREADABLE] += 1
            return
        if not is_bounded(span):
            return
        # A span of the lossy window is in no group.
        key = repr(group_of(span) or heading.trace_rowid)
        is_selected = row.project_rowid in self._project_rowids and job.scope.times.admits(span)
        is_active = job.activity.has_span(heading) or job.activity.has_session(row.session)
        member = key, heading.rowid, _ids(span.trace_id, span.span_id), is_selected, is_active
        self._index.execute("INSERT INTO members VALUES (?, ?, ?, ?, ?)", member)
        named = [(key, _ids(*holder)) for holder in holders_of(span)]
        self._index.executemany("INSERT OR IGNORE INTO holders VALUES (?, ?)", named)


def _ids(trace_id: int, span_id: int) -> str:
    """As text, because SQLite's integers are too short."""
    return f"{trace_id:x}-{span_id:x}"
