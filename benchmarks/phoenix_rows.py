"""Write spans into Phoenix's tables as Phoenix does, which itself stores only about 80 a second.

It covers OpenInference spans with dense indices. A test compares its rows with those of a real Phoenix.
"""

import json
from datetime import datetime, timezone
from typing import Any

import msgspec
from sqlalchemy import Connection, Engine, NullPool, create_engine, make_url, text

from freshspan.conventions.flattening import nest
from freshspan.spans import Span

_PROJECT = """
INSERT INTO projects (name) VALUES (:name) ON CONFLICT (name) DO UPDATE SET name = :name RETURNING id
"""
_SESSION = """
INSERT INTO project_sessions (session_id, project_id, start_time, end_time)
VALUES (:session, :project, :start, :end)
ON CONFLICT (session_id) DO UPDATE SET end_time = excluded.end_time RETURNING id
"""
_TRACE = """
INSERT INTO traces (trace_id, project_rowid, project_session_rowid, start_time, end_time)
VALUES (:trace_id, :project, :session, :start, :end)
ON CONFLICT (trace_id) DO UPDATE SET
    project_session_rowid = coalesce(traces.project_session_rowid, excluded.project_session_rowid),
    start_time = CASE WHEN traces.start_time < :start THEN traces.start_time ELSE :start END,
    end_time = CASE WHEN traces.end_time > :end THEN traces.end_time ELSE :end END
RETURNING id
"""
_SPAN = """
INSERT INTO spans (
    trace_rowid, span_id, parent_id, name, span_kind, start_time, end_time, attributes, events,
    status_message, cumulative_error_count,
    cumulative_llm_token_count_prompt, cumulative_llm_token_count_completion
) VALUES (:trace, :span_id, :parent_id, :name, :kind, :start, :end, :attributes, :events, '', 0, 0, 0)
"""


def engine_of(url: str) -> Engine:
    address = make_url(url)
    if address.get_backend_name() == "postgresql":
        options = {"options": "-c timezone=UTC"}
        return create_engine(address.set(drivername="postgresql+psycopg", query=options), poolclass=NullPool)
    return create_engine(address, poolclass=NullPool)


class ProjectWriter:
    """Adds spans to a project, which it makes if need be. The caller commits."""

    def __init__(self, connection: Connection, name: str) -> None:
        self._connection = connection
        self._project = self._insert(_PROJECT, name=name)

    def add(self, span: Span) -> int:
        """Returns the bytes of the row's attributes and events."""
        place = {"project": self._project, "start": _column(span.start_time), "end": _column(span.end_time)}
        session = span.attributes.get("session.id")
        session_rowid = session and self._insert(_SESSION, session=session, **place)
        trace = self._insert(_TRACE, trace_id=f"{span.trace_id:032x}", session=session_rowid, **place)
        attributes, events = msgspec.json.encode(_nested(span)), msgspec.json.encode(_events(span))
        columns = {
            "trace": trace,
            "span_id": f"{span.span_id:016x}",
            "parent_id": f"{span.parent_id:016x}" if span.parent_id else None,
            "name": span.name,
            "kind": span.attributes.get("openinference.span.kind", "UNKNOWN"),
            "attributes": attributes.decode(),
            "events": events.decode(),
        }
        self._connection.execute(text(_SPAN), columns | place)
        return len(attributes) + len(events)

    def _insert(self, statement: str, **parameters: Any) -> int:
        return self._connection.execute(text(statement), parameters).scalar_one()


def _nested(span: Span) -> dict[str, Any]:
    attributes = dict(span.attributes)
    if "metadata" in attributes:
        attributes["metadata"] = json.loads(attributes["metadata"])
    return nest(attributes)


def _events(span: Span) -> list[dict[str, Any]]:
    return [
        {
            "name": each.name,
            "timestamp": _moment(each.timestamp).isoformat(),
            "attributes": dict(each.attributes),
        }
        for each in span.events
    ]


def _moment(nanoseconds: int) -> datetime:
    return datetime.fromtimestamp(nanoseconds / 1e9, timezone.utc)


def _column(nanoseconds: int) -> str:
    return f"{_moment(nanoseconds):%Y-%m-%d %H:%M:%S.%f}"
