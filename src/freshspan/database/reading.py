"""The queries that read Phoenix's tables. Each is a transaction of its own, and none returns much."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import msgspec
from sqlalchemy import Connection, Select, Text, bindparam, cast, func, literal_column, or_, select
from sqlalchemy.sql import ColumnElement

from freshspan.conventions.kinds import MARK_EVENTS
from freshspan.database.errors import DatabaseError
from freshspan.database.rows import RowHeading, SpanRow
from freshspan.database.schema import projects, sessions, spans, traces
from freshspan.database.scope import RowScope
from freshspan.report.shelf import open_shelf
from freshspan.sources.errors import SourceError

T = TypeVar("T")

#: With their content, which may take megabytes a row.
_ROWS_A_QUERY = 16
IDS_A_QUERY = 500
_LISTED_PROJECTS = 20

_SPANS_WITH_TRACES = spans.join(traces, traces.c.id == spans.c.trace_rowid)
_TRACES_WITH_SESSIONS = traces.outerjoin(sessions, sessions.c.id == traces.c.project_session_rowid)


class StoredTrace(NamedTuple):
    rowid: int
    #: The session under which Phoenix has filed it.
    session: str | None
    selected_spans: int


class BoundedRow(NamedTuple):
    heading: RowHeading
    #: Only its `freshspan.*` attributes, nested.
    attributes: dict[str, Any]
    project_rowid: int
    #: The session under which Phoenix has filed its trace.
    session: str | None


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def row_version(connection: Connection) -> ColumnElement[str]:
    """Changes whenever a row does. SQLite needs none, since we have it to ourselves."""
    return literal_column("spans.xmin::text" if connection.dialect.name == "postgresql" else "''", Text)


class TableReader:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._headings = select(
            spans.c.id,
            row_version(connection),
            spans.c.trace_rowid,
            traces.c.trace_id,
            spans.c.span_id,
            spans.c.parent_id,
            spans.c.name,
            spans.c.start_time,
            spans.c.end_time,
        ).select_from(_SPANS_WITH_TRACES)
        content = cast(spans.c.attributes, Text), cast(spans.c.events, Text)
        self._rows = self._headings.add_columns(*content).where(spans.c.id.in_(bindparam("rowids")))

    def project_rowids(self, name: str | None) -> list[int]:
        """Of all projects, or of the one with this name."""
        by_name = dict(self._all(select(projects.c.name, projects.c.id).order_by(projects.c.name)))
        if name is None:
            return list(by_name.values())
        if name not in by_name:
            known = ", ".join(islice(by_name, _LISTED_PROJECTS))
            more = ", ..." if len(by_name) > _LISTED_PROJECTS else ""
            raise DatabaseError(f"it has no project named {name!r}; it has {known}{more}")
        return [by_name[name]]

    def count_spans(self, project_rowids: Sequence[int], scope: RowScope) -> int:
        query = select(func.count()).select_from(_SPANS_WITH_TRACES).where(*scope.of_spans())
        counts = (self._all(query.where(traces.c.project_rowid == each))[0][0] for each in project_rowids)
        return sum(counts)

    def traces_by_session(self, project_rowid: int, scope: RowScope) -> Iterator[StoredTrace]:
        """The traces that have a selected span, by session and then by time.

        They go through a temporary file: a cursor that stayed open would hold up Postgres's vacuum.
        """
        selected = select(func.count()).where(spans.c.trace_rowid == traces.c.id, *scope.of_spans())
        query = (
            select(traces.c.id, sessions.c.session_id, selected.scalar_subquery())
            .select_from(_TRACES_WITH_SESSIONS)
            .where(traces.c.project_rowid == project_rowid, *scope.of_traces())
            .order_by(traces.c.project_session_rowid, traces.c.start_time, traces.c.id)
        )
        with open_shelf() as shelf:
            with self._connection.begin():
                result = self._connection.execute(query.execution_options(yield_per=IDS_A_QUERY))
                pages = [shelf.put(list(map(StoredTrace._make, page))) for page in result.partitions()]
            for page in pages:
                yield from (trace for trace in shelf.get(page) if trace.selected_spans)

    def headings_in(self, trace_rowids: Sequence[int]) -> list[tuple[RowHeading, bool]]:
        """For each span of these traces, also whether its events may hold a mark."""
        events = func.lower(cast(spans.c.events, Text))
        may_have_mark = or_(*(events.contains(f'"{name}"') for name in sorted(MARK_EVENTS)))
        query = self._headings.add_columns(may_have_mark).where(spans.c.trace_rowid.in_(trace_rowids))
        return [(RowHeading(*row[:-1]), bool(row[-1])) for row in self._all(query.order_by(spans.c.id))]

    def rows(self, rowids: Iterable[int]) -> Iterator[SpanRow | None]:
        """One for each id, in order. None for a row that is gone, or that Phoenix cannot have written."""
        for batch in batches(rowids, _ROWS_A_QUERY):
            found = {row[0]: row for row in self._all(self._rows, rowids=batch)}
            for rowid in batch:
                yield _parsed(found.pop(rowid)) if rowid in found else None

    def traces_ending_after(self, time: datetime) -> list[tuple[int, str | None]]:
        """Row id and session of each, in all projects."""
        query = select(traces.c.id, sessions.c.session_id).select_from(_TRACES_WITH_SESSIONS)
        return self._all(query.where(traces.c.end_time > time))

    def rowids_in(self, trace_rowids: Sequence[int]) -> list[int]:
        query = select(spans.c.id).where(spans.c.trace_rowid.in_(trace_rowids))
        return [rowid for (rowid,) in self._all(query)]

    def last_rowid(self) -> int:
        return int(self._all(select(func.max(spans.c.id)))[0][0] or 0)

    def bounded_rows(self, after: int) -> tuple[list[BoundedRow], int | None]:
        """Those among the next few hundred rows of all projects, and the last id looked at, if any was."""
        ours = cast(spans.c.attributes["freshspan"], Text)
        query = (
            self._headings.add_columns(ours, traces.c.project_rowid, sessions.c.session_id)
            .outerjoin(sessions, sessions.c.id == traces.c.project_session_rowid)
            .where(spans.c.id > after)
            .order_by(spans.c.id)
            .limit(IDS_A_QUERY)
        )
        page, bounded = self._all(query), []
        for *heading, text, project_rowid, session in page:
            if text and text.startswith("{"):
                attributes = {"freshspan": msgspec.json.decode(text)}
                bounded.append(BoundedRow(RowHeading(*heading), attributes, project_rowid, session))
        return bounded, page[-1][0] if page else None

    def _all(self, query: Select[Any], **parameters: Any) -> list[Any]:
        with self._connection.begin():
            return list(self._connection.execute(query, parameters))


def _parsed(row: Sequence[Any]) -> SpanRow | None:
    *heading, attributes, events = row
    with suppress(SourceError):
        return SpanRow.parse(RowHeading(*heading), attributes, events)
    return None
