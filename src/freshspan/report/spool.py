"""Stored spans in temporary files, so that any number of them can be visited in any order."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from freshspan.engine.owners.places import is_mark
from freshspan.report.shelf import Shelf, open_shelf
from freshspan.sources.errors import no_room
from freshspan.spans import Span

#: Gives a span by its number, or None to skip it.
Load = Callable[[int], Span | None]

# Ids are text, because SQLite's integers are too short. `namesake` tells apart spans with the same key.
_SCHEMA = """
CREATE TABLE spans (
    trace TEXT, id TEXT, began INT, namesake INT, number INT, parent TEXT, ended INT, has_marks INT,
    PRIMARY KEY (trace, id, began, namesake)
) WITHOUT ROWID;
"""
_INSERT = "INSERT OR IGNORE INTO spans VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
_NAMESAKES = "SELECT number FROM spans WHERE (trace, id, began) = (?, ?, ?) ORDER BY namesake DESC LIMIT 8"
_PARENTS = "SELECT number FROM spans WHERE trace = ?1 AND id IN (SELECT parent FROM spans WHERE trace = ?1)"
_MOMENTS = """
SELECT ended, number, 1 FROM spans UNION ALL SELECT min(began, ended), number, 0 FROM spans WHERE has_marks
ORDER BY 1, 2, 3
"""
_LATEST_TIME = 2**63 - 1


@contextmanager
def open_index() -> Iterator[sqlite3.Connection]:
    """An empty SQLite database in a temporary file that has no name."""
    with closing(sqlite3.connect("")) as index:
        try:
            index.execute("PRAGMA journal_mode = OFF")
            yield index
        except sqlite3.OperationalError as error:
            raise no_room(error) from None


@contextmanager
def open_spool() -> Iterator["Spool"]:
    with open_shelf() as shelf, open_index() as index:
        yield Spool(shelf, index)


class Spool:
    """A span that arrives again is held once."""

    def __init__(self, shelf: Shelf, index: sqlite3.Connection) -> None:
        self._shelf, self._index = shelf, index
        index.execute(_SCHEMA)
        self.distinct = 0
        self.has_marks = False
        # Spans that shared an origin must share it again, and it is worth writing only once.
        self._write_origin = lru_cache(1024)(shelf.put)
        self._read_origin = lru_cache(1024)(shelf.get)

    def add(self, span: Span) -> int:
        """Returns the number by which `span` gives it back."""
        number = self.keep(span)
        has_marks = any(is_mark(event.name) for event in span.events)
        key = f"{span.trace_id:x}", f"{span.span_id:x}", min(span.start_time, _LATEST_TIME)
        rest = number, f"{span.parent_id:x}", min(span.end_time, _LATEST_TIME), has_marks
        is_first_with_key = self._index.execute(_INSERT, (*key, -1, *rest)).rowcount == 1
        if not is_first_with_key:
            for (earlier,) in self._index.execute(_NAMESAKES, key).fetchall():
                if _are_equal(span, self.span(earlier)):
                    return int(earlier)
            self._index.execute(_INSERT, (*key, number, *rest))
        self.distinct += 1
        self.has_marks |= has_marks
        return number

    def keep(self, span: Span) -> int:
        """Like `add`, for a span that is only to be given back."""
        origin_number: Any = self._write_origin(span.origin)
        return self._shelf.put(replace(span, origin=origin_number))

    def span(self, number: int) -> Span:
        span: Span = self._shelf.get(number)
        span.origin = self._read_origin(span.origin)
        return span

    def parents_in(self, trace_id: int) -> Iterator[Span]:
        """The spans of a trace that have children."""
        return (self.span(number) for (number,) in self._index.execute(_PARENTS, (f"{trace_id:x}",)))

    def moments(self) -> Iterator[tuple[int, int, bool]]:
        """Time, number and whether it is an end: for each span's end, and the start of each with marks."""
        return self._index.execute(_MOMENTS)


def _are_equal(one: Span, other: Span) -> bool:
    return one.origin.original == other.origin.original and one == replace(other, origin=one.origin)
