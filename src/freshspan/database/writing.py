"""Change the rows of one conversation, all of them or none."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from sqlalchemy import Connection, bindparam, delete, select, update

from freshspan.database.reading import IDS_A_QUERY, batches, row_version
from freshspan.database.rows import RowContent, RowHeading
from freshspan.database.schema import spans
from freshspan.report.shelf import Shelf

_BYTES_A_STATEMENT = 4_000_000
_UPDATE = update(spans).where(spans.c.id == bindparam("rowid"))


@dataclass
class RowChanges:
    """What is to become of a conversation's rows. Their new content waits on a shelf, and not in memory."""

    shelf: Shelf
    #: By row id, the version that was read.
    versions: dict[int, str] = field(default_factory=dict)
    #: By row id, where the new content is on the shelf.
    updated: dict[int, int] = field(default_factory=dict)
    deleted: list[int] = field(default_factory=list)
    bytes_before: int = 0
    bytes_after: int = 0

    def update(self, heading: RowHeading, size_before: int, content: RowContent) -> None:
        self.versions[heading.rowid] = heading.version
        self.updated[heading.rowid] = self.shelf.put((heading, content))
        self.bytes_before += size_before
        self.bytes_after += content.size

    def delete(self, heading: RowHeading, size_before: int) -> None:
        self.versions[heading.rowid] = heading.version
        self.deleted.append(heading.rowid)
        self.bytes_before += size_before

    def updates(self) -> Iterator[tuple[RowHeading, RowContent]]:
        return map(self.shelf.get, self.updated.values())


def commit(connection: Connection, changes: RowChanges) -> bool:
    """Returns False, and changes nothing, if one of the rows has changed since it was read, or is locked."""
    with connection.begin() as transaction:
        if not _lock_unchanged(connection, changes):
            transaction.rollback()
            return False
        for parameters in _statements(changes):
            connection.execute(_UPDATE, parameters)
        for rowids in batches(changes.deleted, IDS_A_QUERY):
            connection.execute(delete(spans).where(spans.c.id.in_(rowids)))
    return True


def _lock_unchanged(connection: Connection, changes: RowChanges) -> bool:
    """Never waits for a row. In a deadlock Postgres might give up Phoenix's transaction, and lose spans."""
    query = select(spans.c.id, row_version(connection)).with_for_update(skip_locked=True)
    locked: dict[int, str] = {}
    for rowids in batches(changes.versions, IDS_A_QUERY):
        for rowid, version in connection.execute(query.where(spans.c.id.in_(rowids))):
            locked[rowid] = version
    return locked == changes.versions


def _statements(changes: RowChanges) -> Iterator[list[dict[str, object]]]:
    """The parameters of `_UPDATE` for each row, a few megabytes at a time."""
    parameters: list[dict[str, object]] = []
    size = 0
    for heading, content in changes.updates():
        columns = {"attributes": content.attributes.decode(), "events": content.events.decode()}
        parameters.append({"rowid": heading.rowid, **columns})
        size += content.size
        if size > _BYTES_A_STATEMENT:
            yield parameters
            parameters, size = [], 0
    if parameters:
        yield parameters
