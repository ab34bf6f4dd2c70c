"""Restore the dataframe of Phoenix's Python client, by way of span dicts. pandas is never imported."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from openinference.semconv import trace as conventions
from openinference.semconv.trace import SpanAttributes

from freshspan.conventions.flattening import first_name, nest
from freshspan.layout.attributes import METADATA_HINT
from freshspan.sources import shapes
from freshspan.sources.phoenix.client import restore_each
from freshspan.sources.phoenix.phoenix_json import COLUMN, span_dict
from freshspan.sources.phoenix.server import Phoenix

if TYPE_CHECKING:
    from pandas import DataFrame  # type: ignore[import-untyped,import-not-found,unused-ignore]

_NEEDED_COLUMNS = ("name", "context.span_id", "context.trace_id", "start_time", "end_time")


def restore_dataframe(
    frame: "DataFrame", *, server: Phoenix | None = None, partial: bool = False
) -> "DataFrame":
    """As `restore_span_dicts`, for the result of `client.spans.get_spans_dataframe()`.

    Rows may be filtered and columns added, but the query must not `select` columns.
    """
    if frame.empty:
        return frame.copy()
    rows = frame.reset_index(drop="context.span_id" in frame.columns).to_dict("records")
    columns = [name for name in frame.columns if str(name).startswith(COLUMN)]
    if not columns or not all(name in rows[0] for name in _NEEDED_COLUMNS):
        raise ValueError("restore the dataframe with all of Phoenix's columns, and select some afterwards")
    blanks = frame.isna().to_dict("records")
    before = [
        span_dict({name: _plain(cell) for name, cell in row.items() if not blank.get(name)})
        for row, blank in zip(rows, blanks, strict=True)
    ]
    after = restore_each(before, server, partial)

    # Longest first. The server's conventions, which named the columns, may be newer than ours.
    names = sorted(
        {*(name.removeprefix(COLUMN) for name in columns), *_convention_names()}, key=len, reverse=True
    )
    changes: dict[str, dict[int, Any]] = {}
    for position, (old, new) in enumerate(zip(before, after, strict=True)):
        if new is not None and new is not old:
            for column, cell in changed_cells(old, new, names):
                changes.setdefault(column, {})[position] = cell
    restored = frame.copy()
    for column, cells in changes.items():
        kept = frame[column].tolist() if column in frame else [None] * len(frame)
        restored[column] = [cells.get(position, cell) for position, cell in enumerate(kept)]
    restored = restored[[span is not None for span in after]]
    return restored.drop(
        columns=[c for c in restored if c in (f"{COLUMN}freshspan", *changes) and restored[c].isna().all()]
    )


def _plain(value: Any) -> Any:
    """Saved as Parquet and read again, a dataframe has arrays for its lists."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {name: _plain(inner) for name, inner in value.items()}
    return list(map(_plain, value)) if isinstance(value, list) else value


def changed_cells(
    old: Mapping[str, Any], new: Mapping[str, Any], names: Sequence[str]
) -> Iterator[tuple[str, Any]]:
    """The columns in which two span dicts differ, with the new cells. `names` has the longest first."""
    if new["events"] != old["events"]:
        yield "events", new["events"]
    before, after = old["attributes"], new["attributes"]
    touched = (key for key in {*before, *after} if before.get(key) != after.get(key))
    for name in sorted({first_name(key, names) for key in touched}):
        column, members = COLUMN + name, shapes.take_under(dict(after), name)
        if name == SpanAttributes.METADATA and isinstance(old.get(column), dict):
            # Only the hint has gone. The cell has nulls and dotted names that flat keys cannot show.
            yield column, {key: value for key, value in old[column].items() if key != METADATA_HINT} or None
        else:
            yield column, after.get(name, nest(members, _convention_names()) or None)


@cache
def _convention_names() -> list[str]:
    """The names inside which a dataframe does not split keys, such as "message.role". Longest first."""
    classes = (value for name, value in vars(conventions).items() if name.endswith("Attributes"))
    names = {value for each in classes for name, value in vars(each).items() if name.isupper()}
    return sorted(names, key=len, reverse=True)
