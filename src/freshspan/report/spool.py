"""Spans on disk, in temporary files, so that any number of them can be visited in any order."""

import io
import os
import pickle
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import groupby
from operator import itemgetter
from typing import IO, Any, NamedTuple

from opentelemetry.attributes import BoundedAttributes
from opentelemetry.sdk.util import BoundedList
from xxhash import xxh3_128_digest

from freshspan.engine.places import is_mark
from freshspan.sdk import private
from freshspan.sdk.spans import view
from freshspan.sources.errors import SourceError
from freshspan.spans import Span

_SCHEMA = """
PRAGMA journal_mode = OFF;
-- A span's id is its offset in the file of spans.
CREATE TABLE spans (
    id INTEGER PRIMARY KEY, digest BLOB UNIQUE, key BLOB, parent_key BLOB, parent INTEGER,
    began INTEGER, ended INTEGER, has_marks INTEGER, is_selected INTEGER
);
CREATE TABLE arrivals (id INTEGER);
CREATE TABLE replacements (id INTEGER PRIMARY KEY, stored_at INTEGER);
CREATE TABLE members (name BLOB, id INTEGER);
"""
# Programs that seed `random` repeat ids, so of several parents the one that began last is meant.
_LINK = """
CREATE INDEX by_key ON spans (key, began);
UPDATE spans SET parent = coalesce(
    (SELECT id FROM spans p WHERE key = spans.parent_key AND began <= spans.began
        ORDER BY began DESC LIMIT 1),
    (SELECT id FROM spans p WHERE key = spans.parent_key ORDER BY began LIMIT 1)
) WHERE parent_key IS NOT NULL;
CREATE INDEX by_parent ON spans (parent);
"""
_MOMENTS = """
SELECT ended, id, 1 FROM spans UNION ALL SELECT min(began, ended), id, 0 FROM spans WHERE has_marks
ORDER BY 1, 2, 3
"""
_ENTRY = (
    "SELECT id, parent, (SELECT count(*) FROM spans WHERE parent = ?1), is_selected FROM spans WHERE id = ?1"
)
_LATEST_TIME = 2**63 - 1


class Entry(NamedTuple):
    id: int
    parent: int | None
    children: int
    #: False for a span that is here only so that others can be restored.
    is_selected: bool


@contextmanager
def open_spool() -> Iterator["Spool"]:
    """Neither file has a name, so no prompt is left behind, however the process ends."""
    with tempfile.TemporaryFile(buffering=0) as file, closing(sqlite3.connect("")) as index:
        try:
            yield Spool(file, index)
        except sqlite3.OperationalError as error:
            raise _no_room(error) from None


class Spool:
    """`add` every span, then `link`, then read. A span that arrives again is held once."""

    def __init__(self, file: IO[bytes], index: sqlite3.Connection) -> None:
        self._file, self._index = file, index
        index.executescript(_SCHEMA)
        self.distinct = self.duplicates = 0

    def add(self, span: Span, is_selected: bool = True) -> None:
        span = view(span)
        data = _pickled(span)
        digest = xxh3_128_digest(data)
        if known := self._index.execute("SELECT id FROM spans WHERE digest = ?", (digest,)).fetchone():
            self.duplicates += is_selected
        else:
            self.distinct += 1
            known = (self._write(data),)
            keys = _key(span.trace_id, span.span_id), _key(span.trace_id, span.parent_id)
            times = min(span.start_time, _LATEST_TIME), min(span.end_time, _LATEST_TIME)
            row = (
                *known,
                digest,
                *keys,
                *times,
                any(is_mark(event.name) for event in span.events),
                is_selected,
            )
            self._index.execute("INSERT INTO spans VALUES (?, ?, ?, ?, NULL, ?, ?, ?, ?)", row)
        self._index.execute("INSERT INTO arrivals VALUES (?)", known)

    def link(self) -> None:
        self._index.executescript(_LINK)

    def moments(self) -> Iterator[tuple[int, int, bool]]:
        """Time, id and whether it is an end: for each span's end, and the start of each that has marks."""
        return self._index.execute(_MOMENTS)

    def entry(self, id: int) -> Entry:
        return Entry(*self._index.execute(_ENTRY, (id,)).fetchone())

    def span(self, id: int) -> Span:
        span: Span = self._read(id)
        return span

    def replace(self, id: int, spans: list[Span]) -> None:
        """Have `in_order_of_arrival` give these in the place of a span."""
        self._index.execute("INSERT INTO replacements VALUES (?, ?)", (id, self._write(_pickled(spans))))

    def in_order_of_arrival(self) -> Iterator[Span]:
        query = "SELECT id, stored_at FROM arrivals LEFT JOIN replacements USING (id) ORDER BY arrivals.rowid"
        for id, stored_at in self._index.execute(query):
            yield from [self.span(id)] if stored_at is None else self._read(stored_at)

    def join(self, name: str, id: int) -> None:
        """Put a span in the group of this name."""
        self._index.execute("INSERT INTO members VALUES (?, ?)", (name.encode(errors="replace"), id))

    def groups(self) -> Iterator[list[int]]:
        """The ids of each group, in the order in which its spans began."""
        rows = self._index.execute(
            "SELECT name, id FROM members JOIN spans USING (id) ORDER BY name, began, id"
        )
        return ([id for _, id in group] for _, group in groupby(rows, itemgetter(0)))

    def _write(self, data: bytes) -> int:
        offset = self._file.seek(0, os.SEEK_END)
        rest = memoryview(len(data).to_bytes(8, "big") + data)
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            raise _no_room(error.strerror) from None
        return offset

    def _read(self, offset: int) -> Any:
        self._file.seek(offset)
        return pickle.loads(self._file.read(int.from_bytes(self._file.read(8), "big")))


def _no_room(cause: object) -> SourceError:
    return SourceError(
        f"cannot write a temporary file ({cause}); set TMPDIR to a place with room for the input"
    )


def _key(trace_id: int, span_id: int) -> bytes:
    return (trace_id << 64 | span_id).to_bytes(24, "big")


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """The SDK's containers hold locks."""
        if isinstance(value, BoundedAttributes):
            return private.with_dropped_attributes, (dict(value), value.dropped)
        if isinstance(value, BoundedList):
            return private.with_dropped_items, (list(value), value.dropped)
        return NotImplemented


def _pickled(value: object) -> bytes:
    pickler = _Pickler(buffer := io.BytesIO())
    # With no memo, equal spans give equal bytes whichever of their strings are one object.
    pickler.fast = True
    pickler.dump(value)
    return buffer.getvalue()
