"""What can go wrong with a database, in words for users."""

import sqlite3

from sqlalchemy.exc import DBAPIError

_LOCKED = "another process has locked Phoenix's tables, or is changing them in place; try again later"
_IN_USE = "another process has it open; stop Phoenix, and try again"
_READ_ONLY = "you have no right to write to its folder, or to the files beside it"
_FULL = "its disk is full; make some room, and run the command again to finish"

#: By SQLite's own message. Python gives its error codes only from 3.11.
_SQLITE_CAUSES = {
    "database is locked": _IN_USE,
    "database or disk is full": _FULL,
    "disk I/O error": "its disk is full or failing (disk I/O error)",
    "attempt to write a readonly database": _READ_ONLY,
    "unable to open database file": _READ_ONLY,
    "file is not a database": "the file is not an SQLite database",
}
#: By SQLSTATE. Postgres's own message follows in brackets.
_POSTGRES_CAUSES = {
    "25006": "it is read-only, so give the address of the primary",
    "42501": "this role needs the rights to read Phoenix's tables, and to update and delete spans",
    "53100": _FULL,
    "55P03": _LOCKED,
}


class DatabaseError(Exception):
    """The database cannot be used. The message is for users, and holds no password and no content."""


def cause_of(error: DBAPIError) -> str:
    """The driver's first line only: the lines after it, and SQLAlchemy's, may quote a row."""
    message = str(error.orig).partition("\n")[0]
    if isinstance(error.orig, sqlite3.Error):
        return _SQLITE_CAUSES.get(message, message)
    cause = _POSTGRES_CAUSES.get(getattr(error.orig, "sqlstate", ""))
    return f"{cause} ({message})" if cause else message
