"""The part of Phoenix's schema that is used here, and the versions of it that are known."""

from sqlalchemy import JSON, BigInteger, Column, Connection, DateTime, MetaData, Table, Text, inspect, select
from sqlalchemy.dialects.postgresql import JSONB

from freshspan.database.address import SCHEMA_VARIABLE
from freshspan.database.errors import DatabaseError

#: The last of Phoenix's migrations that has run: in 19.6, the next, and the one of 20.13 to 20.26. Before
#: adding one, read it for changes to these tables, and for anything new that is made from a span's content.
KNOWN_REVISIONS = ("c9d0e1f2a3b4", "e767d3c57f32", "4aad9107d196")
_KNOWN_RELEASES = "19.6 to 20.26"

_tables = MetaData()
_Json = JSON().with_variant(JSONB(), "postgresql")
_Time = DateTime(timezone=True)

_migrations = Table("alembic_version", _tables, Column("version_num", Text))
projects = Table("projects", _tables, Column("id", BigInteger), Column("name", Text))
sessions = Table("project_sessions", _tables, Column("id", BigInteger), Column("session_id", Text))
traces = Table(
    "traces",
    _tables,
    Column("id", BigInteger),
    Column("trace_id", Text),
    Column("project_rowid", BigInteger),
    Column("project_session_rowid", BigInteger),
    Column("start_time", _Time),
    Column("end_time", _Time),
)
spans = Table(
    "spans",
    _tables,
    Column("id", BigInteger),
    Column("trace_rowid", BigInteger),
    Column("span_id", Text),
    Column("parent_id", Text),
    Column("name", Text),
    Column("start_time", _Time),
    Column("end_time", _Time),
    Column("attributes", _Json),
    Column("events", _Json),
)


def check_schema(connection: Connection) -> None:
    """Raises `DatabaseError` unless these are the tables of a Phoenix that we know."""
    if not all(map(inspect(connection).has_table, _tables.tables)):
        is_postgres = connection.dialect.name == "postgresql"
        advice = f"; if they are in a schema of their own, set {SCHEMA_VARIABLE}" if is_postgres else ""
        raise DatabaseError(f"it does not have Phoenix's tables{advice}")
    revisions = connection.scalars(select(_migrations)).all()
    if len(revisions) != 1 or revisions[0] not in KNOWN_REVISIONS:
        raise DatabaseError(
            f"its schema is unknown (migration {', '.join(revisions) or 'none'}). This freshspan knows those "
            f"of Phoenix {_KNOWN_RELEASES}, so upgrade whichever of the two is older"
        )
