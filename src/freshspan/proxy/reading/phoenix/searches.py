"""Find the filters in a request, and widen them."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from typing import Any
from urllib.parse import unquote

from graphql import (
    DocumentNode,
    FieldNode,
    OperationDefinitionNode,
    StringValueNode,
    VariableNode,
    value_from_ast_untyped,
)
from yarl import URL

from freshspan.proxy.reading.exchange import Caller, Plan
from freshspan.proxy.reading.phoenix.queries import Json, Period, Project, declined, error_reply, row_number
from freshspan.proxy.reading.phoenix.selections import fields_in, spliced
from freshspan.proxy.reading.phoenix.text_search import TextSearch
from freshspan.proxy.reading.tally import describe
from freshspan.sources import fields

#: Their `filterCondition` is in another language, and is not about spans.
_OF_EXPERIMENTS = ("experiments", "compareExperiments")
_REST_TIMES = ("start_time", "end_time")
_FAILED = "freshspan could not search the text that bounded spans leave out: %s"


def plan_rest(caller: Caller, url: URL, body: bytes) -> Plan | None:
    """For the lists of traces and of sessions. They hold no content."""
    if not (condition := url.query.get("filter")):
        return None
    *_, project, listed = url.raw_path.split("/")
    search = TextSearch(caller, [Project.of(unquote(project))], _period(*map(url.query.get, _REST_TIMES)))
    widen = search.widened_for_traces if listed == "traces" else search.widened_for_sessions
    with _failing_with_http_status(caller):
        widened = widen(condition)
    return Plan(url=url.update_query(filter=widened), media_types=()) if widened != condition else None


def widened_dataframe_query(caller: Caller, project: Project, request: Json, query: Json) -> Json:
    if not (condition := query.get("filter", {}).get("condition")):
        return query
    search = TextSearch(caller, [project], _period(*map(request.get, _REST_TIMES)))
    with _failing_with_http_status(caller):
        return query | {"filter": query["filter"] | {"condition": search.widened_for_spans(condition)}}


@contextmanager
def _failing_with_http_status(caller: Caller) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise declined(caller, error, {"detail": _FAILED % describe(error)}, 502) from None


def widened_request(
    caller: Caller, request: Json, document: DocumentNode, operation: OperationDefinitionNode
) -> Json:
    """A GraphQL request with each of its filters widened, whether it stands in the query or in a variable."""
    defaults = {
        each.variable.name.value: value_from_ast_untyped(each.default_value)
        for each in operation.variable_definitions or ()
        if each.default_value
    }
    variables = defaults | (request.get("variables") or {})
    projects = list(_projects_named(operation, variables))
    edits: list[tuple[int, int, str]] = []
    changed: dict[str, str] = {}
    for field in fields_in(document):
        widen = partial(_widened, caller, projects, field.name.value, _arguments(field, variables))
        for argument in field.arguments or ():
            value = argument.value
            if isinstance(value, VariableNode) and value.name.value not in changed:
                if widened := widen(argument.name.value):
                    changed[value.name.value] = widened
            elif isinstance(value, StringValueNode) and value.loc and (widened := widen(argument.name.value)):
                edits.append((value.loc.start, value.loc.end, json.dumps(widened, ensure_ascii=False)))
    if not (edits or changed):
        return request
    return request | {"query": spliced(request["query"], edits), "variables": variables | changed}


def _widened(
    caller: Caller, projects: list[Project], field: str, arguments: Mapping[str, Any], name: str
) -> str | None:
    """The new value of one argument, or None if it stays."""
    condition = arguments[name]
    if not name.endswith("ilterCondition") or not isinstance(condition, str) or field in _OF_EXPERIMENTS:
        return None
    times = arguments.get("timeRange")
    times = times if isinstance(times, dict) else {}
    search = TextSearch(caller, projects, _period(times.get("start"), times.get("end")))
    ways = {
        "traceFilterCondition": search.widened_for_traces,
        "sessionFilterCondition": search.widened_for_sessions,
    }
    try:
        widened = ways.get(name, search.widened_for_spans)(condition)
    except Exception as error:
        raise declined(caller, error, error_reply(_FAILED % describe(error))) from None
    return widened if widened != condition else None


def _arguments(field: FieldNode, variables: Json) -> Json:
    return {each.name.value: value_from_ast_untyped(each.value, variables) for each in field.arguments or ()}


def _projects_named(operation: OperationDefinitionNode, variables: Json) -> Iterator[Project]:
    for field in operation.selection_set.selections:
        if isinstance(field, FieldNode):
            arguments = _arguments(field, variables)
            if field.name.value == "getProjectByName" and isinstance(arguments.get("name"), str):
                yield Project(arguments["name"], False)
            elif field.name.value == "node" and row_number(str(arguments.get("id")), "Project") is not None:
                yield Project(arguments["id"], True)


def _period(*times: Any) -> Period:
    """From a start and an end, as a request gives them. One that cannot be read sets no limit."""
    moments = []
    for time in times:
        moment = None
        with suppress(OverflowError, TypeError, ValueError):
            moment = fields.EPOCH + timedelta(microseconds=fields.nanoseconds(time) // 1000) if time else None
        moments.append(moment)
    return Period(*moments)
