"""Read the forms of `PHOENIX_SQL_DATABASE_URL`."""

import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from freshspan.database.errors import DatabaseError

#: Phoenix's own variable, for tables that are not in Postgres's default schema.
SCHEMA_VARIABLE = "PHOENIX_SQL_DATABASE_SCHEMA"

_FORMS = (
    "the address of the database must be sqlite:///RELATIVE/PATH, sqlite:////ABSOLUTE/PATH "
    "or postgresql://USER@HOST:PORT/NAME"
)
# The first `@` ends the password. After a stray one, part of the password would be shown as the host.
_STRAY_AT = re.compile(r"://[^:/]*:(?:[^@]*@[^@]*@|[^@]*[?&]password=[^@]*@)")


@dataclass(frozen=True)
class SqliteAddress:
    path: Path

    @property
    def name(self) -> str:
        return str(self.path)

    @property
    def vacuum_command(self) -> str:
        return shlex.join(["sqlite3", self.name, "VACUUM"])


@dataclass(frozen=True)
class PostgresAddress:
    #: For psycopg, and with the password.
    url: URL
    schema: str | None

    @property
    def name(self) -> str:
        """The address without its password, and without its parameters, which may hold one."""
        url = self.url
        return str(URL.create("postgresql", url.username, None, url.host, url.port, url.database))

    @property
    def vacuum_command(self) -> str:
        table = f"{self.schema}.spans" if self.schema else "spans"
        return shlex.join(["psql", self.name, "-c", f"VACUUM FULL {table}"])


DatabaseAddress = SqliteAddress | PostgresAddress


def parse_address(text: str) -> DatabaseAddress:
    """Raises `DatabaseError`, which never quotes the text: any part of a wrong address may be a password."""
    try:
        url = make_url(text.strip())
    except (ArgumentError, ValueError):
        raise DatabaseError(_FORMS) from None
    kind = url.get_backend_name()
    if kind == "sqlite" and url.database and not url.host:
        return SqliteAddress(Path(url.database.removeprefix("file:")).absolute())
    if kind not in ("postgresql", "postgres") or not url.database:
        raise DatabaseError(_FORMS)
    if _STRAY_AT.search(text):
        raise DatabaseError("the address of the database has a stray @; in a password, write it as %40")
    # Phoenix's driver, asyncpg, has a name of its own for this parameter.
    query = {"sslmode" if name == "ssl" else name: value for name, value in url.query.items()}
    url = url.set(drivername="postgresql+psycopg", query=query)
    return PostgresAddress(url, os.environ.get(SCHEMA_VARIABLE) or None)
