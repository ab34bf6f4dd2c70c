"""Restore what Phoenix's Python client returns, and give it back in the same shape."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar, cast

from openinference.semconv import trace as conventions
from openinference.semconv.trace import SpanAttributes
from opentelemetry.sdk.trace import Event, ReadableSpan

from freshspan import _sdk
from freshspan.codecs.flat import CODEC as FLAT
from freshspan.restoration import Archive, MissingSpansError, is_history_span
from freshspan.sources import phoenix_json, shapes
from freshspan.sources.errors import decoding
from freshspan.sources.phoenix import Phoenix
from freshspan.sources.phoenix_derived import Derivations

if TYPE_CHECKING:
    from pandas import DataFrame  # type: ignore[import-untyped,import-not-found,unused-ignore]

SpanDict = TypeVar("SpanDict", bound=Mapping[str, Any])

_COLUMN = "attributes."
_NEEDED_COLUMNS = ("name", "context.span_id", "context.trace_id", "start_time", "end_time")


def restore_span_dicts(
    spans: Iterable[SpanDict], *, server: Phoenix | None = None, partial: bool = False
) -> list[SpanDict]:
    """Restore the result of `client.spans.get_spans()`: each span as Phoenix would give it unbounded.

    The order is kept, `freshspan.history` spans are left out, and the input is not changed.

    Args:
        server: Where to fetch the earlier spans that are not among `spans`. The client stops at its
            `limit` without a word, and a filter leaves spans out too.
        partial: Return an incomplete span with a `freshspan.missing` count, instead of raising.

    Raises:
        MissingSpansError: Some span's messages are on no span given or fetched.
    """
    return [cast(SpanDict, span) for span in _restore(list(spans), server, partial) if span is not None]


def restore_dataframe(
    frame: "DataFrame", *, server: Phoenix | None = None, partial: bool = False
) -> "DataFrame":
    """As `restore_span_dicts`, for the result of `client.spans.get_spans_dataframe()`.

    Rows may be filtered and columns added, but the query must not `select` columns.
    """
    if frame.empty:
        return frame.copy()
    rows = frame.reset_index(drop="context.span_id" in frame.columns).to_dict("records")
    columns = [name for name in frame.columns if str(name).startswith(_COLUMN)]
    if not columns or not all(name in rows[0] for name in _NEEDED_COLUMNS):
        raise ValueError("restore the dataframe with all of Phoenix's columns, and select some afterwards")
    blanks = frame.isna().to_dict("records")
    rows = [
        {k: v for k, v in row.items() if not blank.get(k)} for row, blank in zip(rows, blanks, strict=True)
    ]
    before = [_span_dict(row, columns) for row in rows]
    after = _restore(before, server, partial)

    # Longest first. The server's conventions, which named the columns, may be newer than ours.
    names = sorted(
        {*(name.removeprefix(_COLUMN) for name in columns), *_convention_names()}, key=len, reverse=True
    )
    changes: dict[str, dict[int, Any]] = {}
    for position, (old, new) in enumerate(zip(before, after, strict=True)):
        if new is not None and new is not old:
            for column, cell in _changed_cells(old, new, names):
                changes.setdefault(column, {})[position] = cell
    restored = frame.copy()
    for column, cells in changes.items():
        kept = frame[column].tolist() if column in frame else [None] * len(frame)
        restored[column] = [cells.get(position, cell) for position, cell in enumerate(kept)]
    restored = restored[[span is not None for span in after]]
    return restored.drop(
        columns=[c for c in restored if c in (f"{_COLUMN}freshspan", *changes) and restored[c].isna().all()]
    )


def _restore(
    stored: Sequence[Mapping[str, Any]], server: Phoenix | None, partial: bool
) -> list[Mapping[str, Any] | None]:
    """For each span: itself if it was never bounded, None for a history span, or else a restored copy."""
    archive, derivations = Archive(), Derivations()

    def take(span: Mapping[str, Any]) -> ReadableSpan:
        with decoding("a span of Phoenix's client"):
            decoded = phoenix_json.decode_span(span)
        archive.add(decoded)
        derivations.learn(span.get("attributes") or {})
        return decoded

    spans = list(map(take, stored))
    if server:
        for ledger in {result.ledger for result in archive.restore_all(spans) if result.missing}:
            for span in server.span_dicts_of_ledger(ledger) if ledger else ():
                take(span)

    results = [None if is_history_span(span) else archive.restore(span) for span in spans]
    if not partial and (incomplete := [result for result in results if result and result.missing]):
        raise MissingSpansError(incomplete)
    return [
        None
        if result is None
        else given
        if result.span is span
        else _as_phoenix(given, result.span, derivations)
        for given, span, result in zip(stored, spans, results, strict=True)
    ]


def _as_phoenix(given: Mapping[str, Any], span: ReadableSpan, derivations: Derivations) -> dict[str, Any]:
    attributes = dict(_sdk.attributes_of(span))
    lists = shapes.bounded_lists(given["attributes"])
    for prefix in (entry.attribute for entry in lists if entry.codec == FLAT):
        # Phoenix packs sparse indices.
        attributes |= shapes.flat_list(prefix, shapes.take_items(attributes, prefix))
    for prefix in phoenix_json.derived_lists(lists):
        attributes = derivations.derive(prefix, attributes) | attributes
    if SpanAttributes.OPENINFERENCE_SPAN_KIND not in given["attributes"]:
        attributes.pop(SpanAttributes.OPENINFERENCE_SPAN_KIND, None)
    if not isinstance(attributes.get(SpanAttributes.INPUT_VALUE, ""), str):
        attributes[SpanAttributes.INPUT_VALUE] = json.dumps(attributes[SpanAttributes.INPUT_VALUE])
    shapes.parse_again(
        attributes,
        [k for k in attributes if k.endswith(phoenix_json.PARSED) and k not in given["attributes"]],
    )
    flat = dict(pair for key, value in attributes.items() for pair in shapes.flatten(key, value))
    restored = {**given, "attributes": shapes.in_order(flat)}
    if len(span.events) != len(given.get("events") or ()):
        restored["events"] = list(map(_event_dict, span.events))
    return restored


def _event_dict(event: Event) -> dict[str, Any]:
    moment = phoenix_json.EPOCH + timedelta(microseconds=round(event.timestamp, -3) // 1000)
    attributes = json.loads(json.dumps(dict(event.attributes or {})))
    return {"name": event.name, "timestamp": moment.isoformat(), "attributes": attributes}


def _span_dict(row: Mapping[str, Any], columns: Sequence[str]) -> dict[str, Any]:
    cells = ((name.removeprefix(_COLUMN), _plain(row.get(name))) for name in columns)
    return {
        **row,
        "context": {"trace_id": row["context.trace_id"], "span_id": row["context.span_id"]},
        "attributes": dict(pair for cell in cells for pair in shapes.flatten(*cell)),
        "events": _plain(row.get("events")),
    }


def _plain(value: Any) -> Any:
    """Saved as Parquet and read again, a dataframe has arrays for its lists."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {name: _plain(inner) for name, inner in value.items()}
    return list(map(_plain, value)) if isinstance(value, list) else value


def _changed_cells(
    old: Mapping[str, Any], new: Mapping[str, Any], names: Sequence[str]
) -> Iterator[tuple[str, Any]]:
    if new["events"] != old["events"]:
        yield "events", new["events"]
    before, after = old["attributes"], new["attributes"]
    touched = (key for key in {*before, *after} if before.get(key) != after.get(key))
    for name in sorted({shapes.first_name(key, names) for key in touched}):
        members = shapes.take_under(dict(after), name)
        whole_names = () if name.endswith(phoenix_json.PARSED) else _convention_names()
        yield _COLUMN + name, after.get(name, shapes.nest(members, whole_names) or None)


@cache
def _convention_names() -> list[str]:
    """The names inside which a dataframe does not split keys, such as "message.role". Longest first."""
    classes = (value for name, value in vars(conventions).items() if name.endswith("Attributes"))
    names = {value for each in classes for name, value in vars(each).items() if name.isupper()}
    return sorted(names, key=len, reverse=True)
