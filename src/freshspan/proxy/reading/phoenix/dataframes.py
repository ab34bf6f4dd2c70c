"""Restore what `get_spans_dataframe` reads: all columns, or those that its query selects.

A selected column says nothing of its span, so the query gains columns that do. Phoenix explodes and
concatenates a list as it is stored, so for those a second query fetches the list itself.
"""

import ast
import json
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from yarl import URL

from freshspan.layout.attributes import MISSING
from freshspan.proxy.reading.exchange import Caller, Plan, encode
from freshspan.proxy.reading.groups import log_failure
from freshspan.proxy.reading.phoenix import arrays
from freshspan.proxy.reading.phoenix.frames import Frame, Row, join_body, split_body
from freshspan.proxy.reading.phoenix.projects import IS_BOUNDED, Lookups, Project
from freshspan.proxy.reading.phoenix.selections import MARKER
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


def plan(caller: Caller, url: URL, body: bytes) -> Plan | None:
    try:
        request = json.loads(body)
        queries = [{part: value for part, value in query.items() if value} for query in request["queries"]]
    except (AttributeError, KeyError, TypeError, ValueError):
        return None  # Phoenix says what is wrong with it.
    names = url.query.get("project_name"), url.query.get("project-name"), caller.headers.get("project-name")
    project = Project(next(filter(None, [*names, request.get("project_name")]), "default"), False)
    sent = [_with_ids(query) if _has_selected_content(query) else query for query in queries]
    sent += (_for_arrays(query) for query in queries if arrays.keys_of(query))
    restore = partial(_restore, Lookups(caller), project, queries)
    return Plan(
        restore,
        encode(request | {"queries": sent}) if sent != queries else None,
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
        condition += f" or ({IS_BOUNDED} and span_kind == {kind!r})"
    if given := query.get("filter", {}).get("condition"):
        condition = f"({given}\n) and ({condition})"
    plain = {part: value for part, value in _selecting_arrays(query).items() if part not in keys}
    return _with_ids(plain | {"filter": {"condition": condition}})


def _selecting_arrays(query: Query) -> Query:
    keys = arrays.keys_of(query) | {"end": "end_time"}
    added = {f"{MARKER}_{part}": {"key": key} for part, key in keys.items()}
    return query | {"select": query.get("select", {}) | added}


def _restore(lookups: Lookups, project: Project, queries: Sequence[Query], body: bytes) -> bytes | None:
    if b"freshspan" not in body:
        return None
    delimiter, frames = split_body(body)
    frames, with_arrays = frames[: len(queries)], iter(frames[len(queries) :])
    for position, query in enumerate(queries):
        if keys := arrays.keys_of(query):
            frame = next(with_arrays)
            if _restore_selected(lookups, project, _selecting_arrays(query), frame):
                # Phoenix gives such rows in the order in which their spans arrived, which no column tells.
                frame.sort_by(f"{MARKER}_end")
                arrays.apply(query, frame, {part: frame.take(f"{MARKER}_{part}") for part in keys})
                frames[position] = frame
        elif _has_selected_content(query):
            _restore_selected(lookups, project, query, frames[position])
        elif "select" not in query:
            _restore_all_columns(lookups, project, frames[position])
    return join_body(delimiter, frames)


def _restore_all_columns(lookups: Lookups, project: Project, frame: Frame) -> None:
    columns = frame.columns
    names = sorted({*(name.removeprefix(COLUMN) for name in columns), *_MAY_BE_ABSENT}, key=len, reverse=True)
    rows = {row[frame.index[0]]: row for row in frame.rows if row.get(columns.get(f"{COLUMN}freshspan", ""))}
    for whole in _restored(lookups, project, frame, rows):
        row, records = rows[whole.span_id], (whole.stored.record, whole.record)
        for name, cell in changed_cells(*records, names):
            label, attribute = frame.column(name), name.removeprefix(COLUMN)
            before, after = (take_under(dict(each["attributes"]), attribute) for each in records)
            # A new cell lacks the nulls and the dotted names in the metadata of the span or its documents.
            is_patched = (
                after and row.get(label) and (attribute == "metadata" or before.keys() == after.keys())
            )
            row[label] = patched(row[label], before, after) if is_patched else cell
    if rows:
        frame.drop_empty(COLUMN)


def _restore_selected(lookups: Lookups, project: Project, query: Query, frame: Frame) -> bool:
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
    for whole in _restored(lookups, project, frame, rows):
        rows[whole.span_id].update({label: value_at(whole.nested, path) for label, path in cells.items()})
        missing[whole.span_id] = whole.outcome.missing
    for span_id, row in rows.items():
        if missing[span_id]:
            row[frame.column(MISSING)] = missing[span_id]
    return True


def _restored(lookups: Lookups, project: Project, frame: Frame, rows: dict[str, Row]) -> Iterator[WholeSpan]:
    """The spans of these rows. A span that only carried messages ahead leaves `rows` and the frame."""
    dropped = set()
    try:
        for whole in lookups.restore(project, lookups.find_bounded(project, rows)):
            if is_history_span(whole.stored.span) and whole.outcome.restored:
                dropped.add(id(rows.pop(whole.span_id)))
            else:
                yield whole
    except SourceError as error:
        log_failure(error)
    frame.rows = [row for row in frame.rows if id(row) not in dropped]


def _path(key: str) -> list[Any]:
    """The path to the attribute that a key selects, such as `input.value` or `attributes['llm']['tools'][0]`.

    Empty if bounding cannot have changed what it selects.
    """
    steps: list[Any] = []
    node = ast.parse(key, mode="eval").body
    is_subscript = isinstance(node, ast.Subscript)
    while isinstance(node, ast.Attribute | ast.Subscript):
        step = node.attr if isinstance(node, ast.Attribute) else ast.literal_eval(node.slice)
        steps[:0], node = step if isinstance(step, list) else [step], node.value
    name = getattr(node, "id", "name")
    steps = steps if is_subscript and name == "attributes" else [name, *steps]
    is_count = steps[:2] in (["llm", "token_count"], ["llm", "cost"])
    return [] if is_count or steps[0] in _NEVER_BOUNDED else steps
