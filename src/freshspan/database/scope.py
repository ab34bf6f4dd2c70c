"""Which rows a user asked for."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from sqlalchemy.sql import ColumnElement

from freshspan.database.schema import spans, traces
from freshspan.sources.fields import EPOCH
from freshspan.sources.selection import Selection


@dataclass(frozen=True)
class RowScope:
    #: None for all projects.
    project: str | None = None
    #: Only its `since` and `until` are set.
    times: Selection = field(default_factory=Selection)

    def of_spans(self) -> list[ColumnElement[bool]]:
        """The conditions on a span's time."""
        return self._between(spans.c.start_time, spans.c.start_time)

    def of_traces(self) -> list[ColumnElement[bool]]:
        """The conditions that hold for any trace with such a span."""
        return self._between(traces.c.start_time, traces.c.end_time)

    def _between(
        self, first: ColumnElement[datetime], last: ColumnElement[datetime]
    ) -> list[ColumnElement[bool]]:
        conditions = []
        if self.times.since is not None:
            conditions.append(last >= _moment(self.times.since))
        if self.times.until is not None:
            conditions.append(first < _moment(self.times.until))
        return conditions


def _moment(nanoseconds: int) -> datetime:
    """In UTC, which is what SQLite's times are in."""
    return EPOCH + timedelta(microseconds=nanoseconds // 1000)
