"""Stored spans in temporary files, so that any number of them can be visited in any order."""

import os
import pickle
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import lru_cache
from typing import IO, Any

from msgspec.structs import replace

from freshspan.engine.places import is_mark
from freshspan.sources.errors import no_room
from freshspan.spans import Span

# A span's number is its offset in the file. Ids are text, because SQLite's integers are too short.
_SCHEMA = """
PRAGMA journal_mode = OFF;
CREATE TABLE spans (
    number INTEGER PRIMARY KEY, trace TEXT, id TEXT, parent TEXT, began INT, ended INT, has_marks INT
);
CREATE INDEX by_id ON spans (trace, id, began);
CREATE TABLE arrivals (number INTEGER);
CREATE TABLE replacements (number INTEGER PRIMARY KEY, stored_at INTEGER);
"""
_NAMESAKES = "SELECT number FROM spans WHERE trace = ? AND id = ? AND began = ? ORDER BY number DESC LIMIT 8"
_PARENTS = "SELECT number FROM spans WHERE trace = ?1 AND id IN (SELECT parent FROM spans WHERE trace = ?1)"
_MOMENTS = """
SELECT ended, number, 1 FROM spans UNION ALL SELECT min(began, ended), number, 0 FROM spans WHERE has_marks
ORDER BY 1, 2, 3
"""
_ARRIVALS = (
    "SELECT number, stored_at FROM arrivals LEFT JOIN replacements USING (number) ORDER BY arrivals.rowid"
)
_LATEST_TIME = 2**63 - 1


@contextmanager
def open_spool() -> Iterator["Spool"]:
    """Neither file has a name, so no prompt is left behind, however the process ends."""
    with tempfile.TemporaryFile(buffering=0) as file, closing(sqlite3.connect("")) as index:
        try:
            yield Spool(file, index)
        except sqlite3.OperationalError as error:
            raise no_room(error) from None


class Spool:
    """A span that arrives again is held once."""

    def __init__(self, file: IO[bytes], index: sqlite3.Connection) -> None:
        self._file, self._index = file, index
        index.executescript(_SCHEMA)
        self.distinct = self.duplicates = 0
        self.has_marks = False
        # Spans that shared an origin must share it again, and it is worth writing only once.
        self._write_origin, self._read_origin = lru_cache(1024)(self._write), lru_cache(1024)(self._read)

    def add(self, span: Span) -> int:
        """Returns the number by which `span` gives it back."""
        trace, id, began = f"{span.trace_id:x}", f"{span.span_id:x}", min(span.start_time, _LATEST_TIME)
        for (number,) in self._index.execute(_NAMESAKES, (trace, id, began)).fetchall():
            if _are_equal(span, self.span(number)):
                self.duplicates += 1
                break
        else:
            self.distinct += 1
            number = self._write_span(span)
            has_marks = any(is_mark(event.name) for event in span.events)
            self.has_marks |= has_marks
            row = number, trace, id, f"{span.parent_id:x}", began, min(span.end_time, _LATEST_TIME), has_marks
            self._index.execute("INSERT INTO spans VALUES (?, ?, ?, ?, ?, ?, ?)", row)
        self._index.execute("INSERT INTO arrivals VALUES (?)", (number,))
        return int(number)

    def span(self, number: int) -> Span:
        span: Span = self._read(number)
        span.origin = self._read_origin(span.origin)
        return span

    def parents_in(self, trace_id: int) -> Iterator[Span]:
        """The spans of a trace that have children."""
        return (self.span(number) for (number,) in self._index.execute(_PARENTS, (f"{trace_id:x}",)))

    def moments(self) -> Iterator[tuple[int, int, bool]]:
        """Time, number and whether it is an end: for each span's end, and the start of each with marks."""
        return self._index.execute(_MOMENTS)

    def replace(self, number: int, spans: list[Span]) -> None:
        """Have `in_order_of_arrival` give these in the place of a span."""
        stored_at = self._write(list(map(self._write_span, spans)))
        self._index.execute("INSERT INTO replacements VALUES (?, ?)", (number, stored_at))

    def in_order_of_arrival(self) -> Iterator[Span]:
        for number, stored_at in self._index.execute(_ARRIVALS):
            yield from map(self.span, [number] if stored_at is None else self._read(stored_at))

    def _write_span(self, span: Span) -> int:
        origin_at: Any = self._write_origin(span.origin)
        return self._write(replace(span, origin=origin_at))

    def _write(self, value: object) -> int:
        data, offset = pickle.dumps(value, pickle.HIGHEST_PROTOCOL), self._file.seek(0, os.SEEK_END)
        rest = memoryview(len(data).to_bytes(8, "big") + data)
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            raise no_room(error.strerror) from None
        return offset

    def _read(self, offset: int) -> Any:
        self._file.seek(offset)
        return pickle.loads(self._file.read(int.from_bytes(self._file.read(8), "big")))


def _are_equal(one: Span, other: Span) -> bool:
    return one.origin.original == other.origin.original and one == replace(other, origin=one.origin)
