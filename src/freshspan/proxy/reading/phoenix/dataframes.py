"""Restore what `get_spans_dataframe` reads: all columns, or those that its query selects.

A selected column says nothing of its span, so the query gains columns that do. Phoenix explodes and
concatenates a list as it is stored, so for those a second query fetches the list itself.
"""

import ast
import json
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from yarl import URL

from freshspan.layout.attributes import MISSING
from freshspan.proxy.reading.exchange import Caller, Plan, encode
from freshspan.proxy.reading.phoenix import arrays, filters, searches
from freshspan.proxy.reading.phoenix.frames import Frame, Row, join_body, split_body
from freshspan.proxy.reading.phoenix.queries import IS_BOUNDED, Project
from freshspan.proxy.reading.phoenix.selections import MARKER
from freshspan.proxy.reading.phoenix.stored_spans import StoredSpans
from freshspan.proxy.reading.phoenix.whole_span import WholeSpan, value_at
from freshspan.restoring import is_history_span
from freshspan.sources.errors import SourceError
from freshspan.sources.phoenix.dataframe import changed_cells
from freshspan.sources.phoenix.nesting import patched
from freshspan.sources.phoenix.phoenix_json import COLUMN
from freshspan.sources.shapes import take_under

Query = dict[str, Any]

_SPAN_ID, _BOOKKEEPING = f"{MARKER}_span", f"{MARKER}_bookkeeping"
_ADDED = {_SPAN_ID: {"key": "span_id"}, _BOOKKEEPING: {"key": "freshspan"}}
#: Keys that name no attribute, or one that bounding never changes.
_NEVER_BOUNDED = (
    *("name", "span_id", "trace_id", "parent_id", "span_kind", "status_code", "status_message", "context"),
    *("start_time", "end_time", "latency_ms", "cumulative_token_count", "session", "user"),
)
#: A bounded span may lack these altogether: a list that it omits, or what Phoenix failed to derive.
_MAY_BE_ABSENT = (
    *("llm.input_messages", "llm.output_messages", "llm.tools"),
    *("retrieval.documents", "tool.parameters", "output.mime_type"),
)
#: The kind of span that has such a list, by the start of its name.
_KIND_WITH_LIST = {"llm": "LLM", "retrieval": "RETRIEVER"}


class _Restoring(NamedTuple):
    caller: Caller
    stored: StoredSpans
    project: Project


def plan(caller: Caller, url: URL, body: bytes) -> Plan | None:
    try:
        request = json.loads(body)
        given = [{part: value for part, value in query.items() if value} for query in request["queries"]]
    except (AttributeError, KeyError, TypeError, ValueError):
        return None  # Phoenix says what is wrong with it.
    names = url.query.get("project_name"), url.query.get("project-name"), caller.headers.get("project-name")
    project = Project(next(filter(None, [*names, request.get("project_name")]), "default"), False)
    queries = [searches.widened_dataframe_query(caller, project, request, query) for query in given]
    if caller.accept != "application/json":
        # Phoenix then answers in Arrow, which is passed on unread.
        return Plan(body=encode(request | {"queries": queries}), media_types=()) if queries != given else None
    sent = [_with_ids(query) if _has_selected_content(query) else query for query in queries]
    sent += (_for_arrays(query) for query in queries if arrays.keys_of(query))
    restore = partial(_restore, _Restoring(caller, StoredSpans(caller), project), queries)
    return Plan(
        restore,
        encode(request | {"queries": sent}) if sent != given else None,
        media_types=("multipart/mixed",),
    )


def _has_selected_content(query: Query) -> bool:
    keys = (each["key"] for each in (*query.get("select", {}).values(), query.get("index", {"key": "name"})))
    return "select" in query and not arrays.keys_of(query) and any(map(_path, keys))


def _with_ids(query: Query) -> Query:
    return query | {"select": query.get("select", {}) | _ADDED}


def _for_arrays(query: Query) -> Query:
    """The same spans with their arrays whole, and those that have no such array only for being bounded."""
    keys = arrays.keys_of(query)
    key = next(iter(keys.values()))
    condition = f"{key} is not None"
    if kind := _KIND_WITH_LIST.get(str(next(iter(_path(key)), ""))):
        # Phoenix derives such lists from gen_ai attributes on spans of any kind.
        condition += f" or ({IS_BOUNDED} and (span_kind == {kind!r} or attributes['gen_ai'] is not None))"
    if given := query.get("filter", {}).get("condition"):
        condition = f"({given}\n) and ({condition})"
    plain = {part: value for part, value in _selecting_arrays(query).items() if part not in keys}
    return _with_ids(plain | {"filter": {"condition": condition}})


def _selecting_arrays(query: Query) -> Query:
    keys = arrays.keys_of(query) | {"end": "end_time"}
    added = {f"{MARKER}_{part}": {"key": key} for part, key in keys.items()}
    return query | {"select": query.get("select", {}) | added}


def _restore(phoenix: _Restoring, queries: Sequence[Query], body: bytes) -> bytes | None:
    if b"freshspan" not in body:
        return None
    delimiter, frames = split_body(body)
    frames, with_arrays = frames[: len(queries)], iter(frames[len(queries) :])
    for position, query in enumerate(queries):
        if keys := arrays.keys_of(query):
            frame = next(with_arrays)
            if _restore_selected(phoenix, _selecting_arrays(query), frame):
                # Phoenix gives such rows in the order in which their spans arrived, which no column tells.
                frame.sort_by(f"{MARKER}_end")
                arrays.apply(query, frame, {part: frame.take(f"{MARKER}_{part}") for part in keys})
                # With no rows either way, only Phoenix's own answer has the columns and their types.
                if frame.rows or frames[position].rows:
                    frames[position] = frame
        elif _has_selected_content(query):
            _restore_selected(phoenix, query, frames[position])
        elif "select" not in query:
            _restore_all_columns(phoenix, frames[position])
    return join_body(delimiter, frames)


def _restore_all_columns(phoenix: _Restoring, frame: Frame) -> None:
    columns = frame.columns
    names = sorted({*(name.removeprefix(COLUMN) for name in columns), *_MAY_BE_ABSENT}, key=len, reverse=True)
    bookkeeping = columns.get(f"{COLUMN}freshspan", "")
    rows = {row[frame.index[0]]: row for row in frame.rows if row.get(bookkeeping)}
    unrestored = dict(rows)
    for whole in _restored(phoenix, frame, rows):
        row = unrestored.pop(whole.span_id)
        for name, cell in changed_cells(whole.stored.record, whole.record, names):
            label, attribute = frame.column(name), name.removeprefix(COLUMN)
            row[label] = _new_cell(whole, attribute, row.get(label), cell)
        # Our hint may have kept Phoenix from nesting an attribute `metadata.KEY`.
        for name in whole.stored.nested.keys() - whole.nested.keys():
            if name.startswith("metadata.") and COLUMN + name in columns:
                row[frame.column(COLUMN + name)] = None
    for row in unrestored.values():
        row[bookkeeping] = {**row[bookkeeping], "missing": 1}
    if rows:
        frame.drop_empty(COLUMN)


def _new_cell(whole: WholeSpan, attribute: str, shown: Any, nested_anew: Any) -> Any:
    """A cell that is nested anew lacks the nulls and the dotted names in metadata, a document's too."""
    if attribute in ("metadata", "tool.parameters"):
        return value_at(whole.nested, attribute)
    before = take_under(dict(whole.stored.record["attributes"]), attribute)
    after = take_under(dict(whole.record["attributes"]), attribute)
    if after and shown and before.keys() == after.keys():
        return patched(shown, before, after)
    return nested_anew


def _restore_selected(phoenix: _Restoring, query: Query, frame: Frame) -> bool:
    """Take the added columns out, and restore the others. Returns whether any span was bounded."""
    marked = zip(frame.take(_SPAN_ID), frame.take(_BOOKKEEPING), frame.rows, strict=True)
    rows = {span_id: row for span_id, bookkeeping, row in marked if bookkeeping}
    if not rows:
        return False
    renamed = query.get("rename", {})
    paths = {renamed.get(name, name): _path(each["key"]) for name, each in query["select"].items()}
    cells = {frame.column(name): path for name, path in paths.items() if path and name in frame.columns}
    if path := _path(query.get("index", {}).get("key", "name")):
        cells[frame.index[0]] = path
    # Without its attributes, nothing else in a row would say that it is not whole.
    missing = dict.fromkeys(rows, 1)
    for whole in _restored(phoenix, frame, rows):
        row = rows[whole.span_id]
        for label, path in cells.items():
            before, after = value_at(whole.stored.nested, path), value_at(whole.nested, path)
            row[label] = _merged(row.get(label), before, after)
        missing[whole.span_id] = whole.outcome.missing
    for span_id, row in rows.items():
        if missing[span_id]:
            row[frame.column(MISSING)] = missing[span_id]
    return True


def _restored(phoenix: _Restoring, frame: Frame, rows: dict[str, Row]) -> Iterator[WholeSpan]:
    """The spans of these rows. A span that only carried messages ahead leaves `rows` and the frame."""
    caller, stored, project = phoenix
    dropped = set()
    try:
        for whole in stored.restore(project, stored.find_bounded(project, rows)):
            if is_history_span(whole.stored.span) and whole.outcome.restored:
                dropped.add(id(rows.pop(whole.span_id)))
            else:
                yield whole
    except SourceError as error:
        caller.report(error)
    frame.rows = [row for row in frame.rows if id(row) not in dropped]


def _merged(shown: Any, before: Any, after: Any) -> Any:
    """`after`, with Phoenix's own cell wherever restoring changed nothing. The lookup lacks vectors."""
    if before == after:
        return shown
    if all(isinstance(each, dict) for each in (shown, before, after)):
        return {name: _merged(shown.get(name), before.get(name), inner) for name, inner in after.items()}
    if all(isinstance(each, list) and len(each) == len(after) for each in (after, shown, before)):
        return list(map(_merged, shown, before, after))
    return after


def _path(key: str) -> list[Any]:
    """The path to the attribute that a key selects. Empty if bounding cannot have changed that."""
    steps = filters.path_of(ast.parse(key, mode="eval").body)
    is_count = steps[:2] in (["llm", "token_count"], ["llm", "cost"])
    return [] if not steps or is_count or steps[0] in _NEVER_BOUNDED else steps
