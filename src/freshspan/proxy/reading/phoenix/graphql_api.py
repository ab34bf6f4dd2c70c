"""Decide what a GraphQL request needs. All of Phoenix's UI reads and writes through this API."""

import json
import re
from functools import partial

from graphql import GraphQLError, OperationType, get_operation_ast
from yarl import URL

from freshspan.proxy.reading.exchange import Caller, Declined, Plan, decode, encode
from freshspan.proxy.reading.phoenix import bulk_examples, graphql_replies, searches
from freshspan.proxy.reading.phoenix.queries import Json, error_reply
from freshspan.proxy.reading.phoenix.selections import mark

#: Most queries have none of these words, and are not parsed.
_WORTH_PARSING = re.compile(
    r"attributes|[iI]nput|[oO]utput|events|asExampleRevision|metadata|[fF]ilterCondition|addSpansToDataset"
)
#: Parsed queries are kept. The UI's longest is a few thousand characters.
_MAX_QUERY_CHARACTERS = 50_000
_REMOVES_SPANS = re.compile(r"\b(delete|clear|transfer)(Project|Session|Trace|Span)+s?(ToProject)?[\s,]*\(")
_ADDS_SPANS = re.compile(rf"\b{bulk_examples.MUTATION}[\s,]*\(")
_NO_EXAMPLE = "freshspan could not restore the span for a dataset: Phoenix refused the query"


def plan(caller: Caller, url: URL, body: bytes) -> Plan | None:
    try:
        request = json.loads(body) if body else dict(url.query)
        if not body and request.get("variables"):
            request["variables"] = json.loads(request["variables"])
        removes_spans = _REMOVES_SPANS.search(request["query"])
    except (KeyError, TypeError, ValueError):
        return None  # Phoenix says what is wrong with it.
    found = _plan(caller, request, None if body else url)
    return (found or Plan())._replace(deletes=_has_run) if removes_spans else found


def _plan(caller: Caller, request: Json, url: URL | None) -> Plan | None:
    """`url` is that of a GET, which has the request in its query string."""
    query = request["query"]
    if not _WORTH_PARSING.search(query):
        return None
    if len(query) > _MAX_QUERY_CHARACTERS or "@defer" in query:
        if _ADDS_SPANS.search(query):
            raise Declined(bulk_examples.refusal("the mutation is too long, or has @defer; use variables"))
        return Plan(restore=None, media_types=("json", "multipart/mixed"))
    try:
        document = mark(query).document
    except GraphQLError:
        return None
    operation = get_operation_ast(document, request.get("operationName"))
    if not operation or operation.operation is OperationType.SUBSCRIPTION:
        return None
    is_mutation = operation.operation is OperationType.MUTATION
    if is_mutation and not url and (additions := bulk_examples.additions_in(document, operation)):
        return bulk_examples.plan(caller, request, operation, additions)

    # A request whose widened filter fails is sent again as it came, which a mutation must not be.
    widened = request if is_mutation else searches.widened_request(caller, request, document, operation)
    marked = mark(widened["query"])
    is_widened = widened is not request
    if not (marked.fields or is_widened):
        return None
    restore = partial(graphql_replies.restore, caller, marked.fields, is_widened)
    # The page that asks for an example saves it as it came.
    refusal = error_reply(_NO_EXAMPLE) if "asExampleRevision" in query else None
    if not url:
        return Plan(restore, encode(widened | {"query": marked.text}), refusal=refusal)
    variables = json.dumps(widened.get("variables") or {})
    return Plan(restore, url=url.update_query(query=marked.text, variables=variables), refusal=refusal)


def _has_run(body: bytes) -> bool:
    """A mutation that was refused before it ran has no data, and errors that name no field."""
    try:
        reply = decode(body)
        return reply["data"] is not None or any(error.get("path") for error in reply["errors"])
    except (AttributeError, KeyError, TypeError, ValueError):
        return True
