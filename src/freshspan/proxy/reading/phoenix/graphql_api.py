"""Restore the spans in a reply of the GraphQL API, which all of Phoenix's UI reads."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from graphql import FieldNode, GraphQLError, OperationType, get_operation_ast
from yarl import URL

from freshspan.proxy.reading.exchange import Caller, Plan, encode
from freshspan.proxy.reading.groups import log_failure
from freshspan.proxy.reading.phoenix import bulk_examples, span_fields
from freshspan.proxy.reading.phoenix.projects import Lookups, Project, parse_reply
from freshspan.proxy.reading.phoenix.selections import (
    END_MARKER,
    PROJECT_MARKER,
    SESSION_FIELDS,
    Field,
    mark,
)
from freshspan.proxy.reading.phoenix.sessions import Session, shown_spans
from freshspan.sources.errors import SourceError

#: Most queries have none of these words, and are not parsed.
_WORTH_PARSING = re.compile(r"attributes|[iI]nput|[oO]utput|events|asExampleRevision|metadata|mutation")
#: Parsed queries are kept. The UI's longest is a few thousand characters.
_MAX_QUERY_CHARACTERS = 50_000
_REMOVES_SPANS = re.compile(r"(delete|clear|transfer).*(Project|Session|Trace|Span)s?$")


class _Slot(NamedTuple):
    """One field of one object in a reply."""

    holder: dict[str, Any]
    field: Field


#: By project, then by span id.
_Slots = dict[Project, dict[str, list[_Slot]]]


def plan(caller: Caller, url: URL, body: bytes) -> Plan | None:
    try:
        request = json.loads(body) if body else dict(url.query)
        query = request["query"]
        if len(query) > _MAX_QUERY_CHARACTERS or "@defer" in query or not _WORTH_PARSING.search(query):
            return None
        marked = mark(query)
    except (GraphQLError, KeyError, TypeError, ValueError):
        return None  # Phoenix says what is wrong with it.
    operation = get_operation_ast(marked.document, request.get("operationName"))
    if not operation or operation.operation is OperationType.SUBSCRIPTION:
        return None
    lookups = Lookups(caller)
    if operation.operation is OperationType.MUTATION and body:
        fields = [each for each in operation.selection_set.selections if isinstance(each, FieldNode)]
        if any(_REMOVES_SPANS.match(each.name.value) for each in fields):
            return Plan(lambda reply: caller.cache.clear())
        if additions := [each for each in fields if each.name.value == bulk_examples.MUTATION]:
            return bulk_examples.plan(lookups, request, operation, additions)
    if not marked.fields:
        return None
    restore = partial(_restore, lookups, marked.fields)
    if body:
        return Plan(restore, encode(request | {"query": marked.text}))
    return Plan(restore, url=url.update_query(query=marked.text))


def _restore(lookups: Lookups, fields: Mapping[str, list[Field]], body: bytes) -> bytes:
    reply = parse_reply(body)
    spans: _Slots = {}
    sessions: dict[Session, list[_Slot]] = {}
    for holder in _marked_objects(reply.get("data")):
        project, end = holder.pop(PROJECT_MARKER, None), holder.pop(END_MARKER, None)
        markers = [key for key in holder if key in fields]
        *_, identifier = [holder.pop(marker) for marker in markers]
        shown = [field for marker in markers for field in fields[marker]]
        slots = [_Slot(holder, field) for field in span_fields.that_may_have_holes(holder, shown)]
        if slots and project:
            spans.setdefault(Project(project["id"], True), {}).setdefault(identifier, []).extend(slots)
        elif slots:
            sessions.setdefault(Session(identifier, end), []).extend(slots)
    try:
        _add_sessions(lookups, sessions, spans)
        for project, slots_by_span in spans.items():
            _fill(lookups, project, slots_by_span)
    except SourceError as error:
        log_failure(error)
        for by_span in spans.values():
            for holder, field in chain.from_iterable(by_span.values()):
                span_fields.mark_as_unchecked(holder, field)
    return encode(reply)


def _marked_objects(data: Any) -> Iterator[dict[str, Any]]:
    stack = [data]
    while stack:
        if isinstance(value := stack.pop(), dict):
            if PROJECT_MARKER in value or END_MARKER in value:
                yield value
            stack += value.values()
        elif isinstance(value, list):
            stack += value


def _add_sessions(lookups: Lookups, sessions: Mapping[Session, list[_Slot]], spans: _Slots) -> None:
    for session, (project, span_ids) in shown_spans(lookups, list(sessions)).items():
        for holder, field in sessions[session]:
            name = SESSION_FIELDS[field.name]
            slot = _Slot(holder, field._replace(name=name))
            spans.setdefault(project, {}).setdefault(span_ids[name], []).append(slot)


def _fill(lookups: Lookups, project: Project, slots_by_span: Mapping[str, list[_Slot]]) -> None:
    """Write restored values into their slots. They are kept, since tables ask again and again."""
    cache, identity = lookups.caller.cache, lookups.caller.identity
    unknown: dict[str, list[_Slot]] = {}
    for span_id, slots in slots_by_span.items():
        for slot in slots:
            if known := cache.get((identity, project, span_id, slot.field)):
                span_fields.write(slot.holder, slot.field, known[0])
            else:
                unknown.setdefault(span_id, []).append(slot)

    expires = cache.expiry()
    for whole in lookups.restore(project, lookups.find_bounded(project, unknown)):
        for holder, field in unknown.pop(whole.span_id):
            value = span_fields.restored_value(whole, holder, field)
            span_fields.write(holder, field, value)
            if whole.outcome.restored and not whole.outcome.missing:
                size = 2 * len(value if isinstance(value, str) else repr(value))
                cache.put((identity, project, whole.span_id, field), [value], size, whole.outcome.expires)
    for span_id, slots in unknown.items():
        for _, field in slots:
            cache.put((identity, project, span_id, field), [span_fields.UNCHANGED], 0, expires)
