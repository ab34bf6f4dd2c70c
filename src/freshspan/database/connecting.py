"""Open Phoenix's database, and find out all that would stop the work before any of it is done."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection, NullPool, create_engine, event, false, func, select, update
from sqlalchemy.exc import DBAPIError

from freshspan.database.address import DatabaseAddress, PostgresAddress, SqliteAddress
from freshspan.database.errors import DatabaseError, cause_of
from freshspan.database.schema import check_schema, spans

#: How long to wait for Postgres to answer at all, and for a lock on a whole table.
_PATIENCE_SECONDS = 10
#: The key of an advisory lock, which ends with the connection.
_ONE_COMMAND_AT_A_TIME = int.from_bytes(b"fresh", "big")
#: Rows are written as JSON text that is ready.
_ENGINE_SETTINGS: dict[str, Any] = {"poolclass": NullPool, "json_serializer": str}


@contextmanager
def connected(address: DatabaseAddress, *, writes: bool) -> Iterator[Connection]:
    """Any failure of the database, also within the block, is raised as a `DatabaseError`."""
    opened = _sqlite(address, writes) if isinstance(address, SqliteAddress) else _postgres(address, writes)
    try:
        with opened as connection:
            check_schema(connection)
            if writes:
                # This changes nothing, and fails if we have no right to.
                unchanged = {"attributes": spans.c.attributes, "events": spans.c.events}
                connection.execute(update(spans).where(false()).values(unchanged))
            connection.rollback()
            yield connection
    except DBAPIError as error:
        raise DatabaseError(f"{address.name}: {cause_of(error)}") from None
    except DatabaseError as error:
        raise DatabaseError(f"{address.name}: {error}") from None


@contextmanager
def _sqlite(address: SqliteAddress, writes: bool) -> Iterator[Connection]:
    try:
        # For a file that it may only read, SQLite would report a failing disk.
        address.path.open("r+b" if writes else "rb").close()
    except OSError as error:
        raise DatabaseError(
            f"cannot open it for {'writing' if writes else 'reading'}: {error.strerror}"
        ) from None
    # Neither mode creates a database. On closing, `rw` moves a write-ahead log into the file, and `ro`
    # leaves an empty log behind where there was none.
    has_log = address.path.with_name(f"{address.path.name}-wal").exists()
    uri = f"{address.path.as_uri()}?mode={'ro' if has_log and not writes else 'rw'}"
    engine = create_engine(
        "sqlite://", creator=lambda: sqlite3.connect(uri, uri=True, timeout=1), **_ENGINE_SETTINGS
    )
    with engine.connect() as connection:
        if writes:
            # Phoenix's connections hold a shared lock for as long as they are open, so this fails while it
            # runs. The lock is kept until we close, which also keeps Phoenix from starting meanwhile.
            connection.exec_driver_sql("PRAGMA locking_mode = EXCLUSIVE")
            connection.exec_driver_sql("BEGIN EXCLUSIVE")
            connection.commit()
            connection.exec_driver_sql("PRAGMA foreign_keys = ON")
            # With Phoenix's write-ahead log, a power cut can then undo the last commits, but not part of one.
            connection.exec_driver_sql("PRAGMA synchronous = NORMAL")
        yield connection


@contextmanager
def _postgres(address: PostgresAddress, writes: bool) -> Iterator[Connection]:
    defaults = {"connect_timeout": str(_PATIENCE_SECONDS), "application_name": "freshspan"}
    url = address.url.set(query={**defaults, **address.url.query})
    # Whatever the role's default: a write must see the newest version of each row that it locks.
    engine = create_engine(url, isolation_level="READ COMMITTED", **_ENGINE_SETTINGS)
    settings = {"lock_timeout": f"{_PATIENCE_SECONDS}s"}
    if address.schema:
        settings["search_path"] = address.schema
    # For one transaction at a time: behind a pooler, Phoenix may be given this connection next.
    set_locally = select(*(func.set_config(name, value, True) for name, value in settings.items()))
    event.listen(engine, "begin", lambda connection: connection.execute(set_locally))
    with engine.connect() as connection:
        if writes:
            # Beside a `bound`, `restore` could find half of a conversation and take the rest for lost.
            connection.execute(select(func.pg_advisory_lock(_ONE_COMMAND_AT_A_TIME)))
            connection.commit()
        yield connection
