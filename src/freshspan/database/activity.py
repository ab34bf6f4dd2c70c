"""The traces and sessions of the last hour. A sender may still rely on what their conversations hold."""

from contextlib import suppress
from datetime import datetime, timedelta, timezone

from freshspan.conventions.kinds import facts_of
from freshspan.database.reading import IDS_A_QUERY, TableReader, batches
from freshspan.database.rows import RowHeading
from freshspan.engine.store import MAX_IDLE_SECONDS
from freshspan.sources.errors import SourceError
from freshspan.sources.fields import nanoseconds
from freshspan.spans import Span

#: A sender's hour begins when it exports a span, and its next span takes a while to be stored.
_DELAY_SECONDS = 5 * 60


class RecentActivity:
    """It covers all projects and times, whatever was selected."""

    def __init__(self, reader: TableReader) -> None:
        self._trace_rowids: set[int] = set()
        self._sessions: set[str] = set()
        since = datetime.now(timezone.utc) - timedelta(seconds=MAX_IDLE_SECONDS + _DELAY_SECONDS)
        self._since = nanoseconds(since)
        for trace_rowid, session in reader.traces_ending_after(since):
            self._trace_rowids.add(trace_rowid)
            self._add_session(session)
        # Phoenix knows only some of the attributes that name a session, and one session for each trace.
        for trace_rowids in batches(self._trace_rowids, IDS_A_QUERY):
            for row in filter(None, reader.rows(reader.rowids_in(trace_rowids))):
                with suppress(SourceError):
                    self._add_session(own_session(row.outline()))

    def has_span(self, heading: RowHeading) -> bool:
        """Its own time counts too, since on Postgres it may have arrived after we looked."""
        return heading.trace_rowid in self._trace_rowids or nanoseconds(heading.end_time) > self._since

    def has_session(self, session: object) -> bool:
        return session is not None and _as_filed(session) in self._sessions

    def _add_session(self, session: object) -> None:
        if session is not None:
            self._sessions.add(_as_filed(session))


def own_session(span: Span) -> object:
    return facts_of(span.name, span.attributes).session


def _as_filed(session: object) -> str:
    """As Phoenix writes a session's id."""
    return str(session).strip()
