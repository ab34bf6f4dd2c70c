"""Add spans to a dataset in bulk, with their whole prompts.

Phoenix's `addSpansToDataset` copies the stored spans inside the server. It is replaced by
`addExamplesToDataset`, which takes the examples from the request and links them to the same spans.
"""

import json
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from graphql import (
    DocumentNode,
    FieldNode,
    OperationDefinitionNode,
    Undefined,
    print_ast,
    value_from_ast_untyped,
)

from freshspan.proxy.reading.exchange import Caller, Declined, Plan, encode
from freshspan.proxy.reading.phoenix.examples import changed_parts
from freshspan.proxy.reading.phoenix.queries import (
    Json,
    Project,
    Queries,
    declined,
    error_reply,
    parse_reply,
    row_number,
)
from freshspan.proxy.reading.phoenix.selections import MARKER, fields_in, spliced, start_of
from freshspan.proxy.reading.phoenix.stored_spans import CONTENT, StoredSpans
from freshspan.proxy.reading.phoenix.whole_span import METADATA_MISSING, StoredSpan
from freshspan.proxy.reading.tally import describe
from freshspan.sources.errors import SourceError

MUTATION = "addSpansToDataset"

_STORED = f"on Span {{ {CONTENT} project {{ id }} }}"
_EXAMPLES = """on Span {
  metadata asExampleRevision { input output metadata }
  spanAnnotations { name label score explanation metadata annotatorKind user { id username email } }
}"""
_NEWEST_EXAMPLES = """query ($dataset: ID!, $count: Int) {
  node(id: $dataset) {
    ... on Dataset { examples(first: null, last: $count) { edges { node { id span { id } } } } }
  }
}"""
_PATCH = (
    "mutation ($input: PatchDatasetExamplesInput!) { patchDatasetExamples(input: $input) { __typename } }"
)


def refusal(reason: object) -> Json:
    return error_reply(f"Nothing was added, since freshspan could not restore the spans: {reason}")


def additions_in(document: DocumentNode, operation: OperationDefinitionNode) -> list[FieldNode]:
    """Raises `Declined` if one stands in a fragment, whose variables another operation may share."""
    direct = [each for each in operation.selection_set.selections if isinstance(each, FieldNode)]
    has_fragments = len(direct) < len(operation.selection_set.selections)
    if has_fragments and any(each.name.value == MUTATION for each in fields_in(document)):
        raise Declined(refusal(f"{MUTATION} stands in or beside a fragment"))
    return [each for each in direct if each.name.value == MUTATION]


def plan(
    caller: Caller, request: Json, operation: OperationDefinitionNode, fields: Sequence[FieldNode]
) -> Plan | None:
    try:
        return _plan(caller, request, operation, fields)
    except Exception as error:
        # Left to Phoenix, the dataset would get short prompts for good.
        raise declined(caller, error, refusal(describe(error))) from None


def _plan(
    caller: Caller, request: Json, operation: OperationDefinitionNode, fields: Sequence[FieldNode]
) -> Plan | None:
    variables, additions = request.get("variables") or {}, {}
    edits: list[tuple[int, int, str]] = []
    for field in fields:
        given = value_from_ast_untyped(field.arguments[0].value, variables) if field.arguments else {}
        given = {name: value for name, value in given.items() if value is not Undefined}
        if examples := _examples(caller, given.pop("spanIds")):
            name, alias = f"{MARKER}{len(edits)}", "" if field.alias else f"{MUTATION}: "
            additions[name] = {"datasetVersionMetadata": {}, **given, "examples": examples}
            directives = " ".join(map(print_ast, field.directives or ()))
            call = f"{alias}addExamplesToDataset(input: ${name}) {directives}"
            edits.append((start_of(field.name), start_of(field.selection_set), call))
    if not additions:
        return None

    # GraphQL refuses a variable that is declared and not used.
    heading = start_of(operation), start_of(operation.selection_set)
    used = re.findall(r"\$(\w+)", spliced(request["query"], [*edits, (*heading, "")]))
    declared = [
        print_ast(each) for each in operation.variable_definitions or () if each.variable.name.value in used
    ]
    declared += (f"${name}: AddExamplesToDatasetInput!" for name in additions)
    edits.append(
        (*heading, f"mutation {operation.name.value if operation.name else ''}({', '.join(declared)})")
    )
    rewritten = request | {"query": spliced(request["query"], edits), "variables": variables | additions}
    finish = partial(_finish, Queries(caller), list(additions.values()))
    return Plan(finish, encode(rewritten), refusal=refusal("Phoenix refused them as examples"))


def _examples(caller: Caller, node_ids: Sequence[str] | str) -> list[Json]:
    """What Phoenix would make of these spans had they not been bounded; or nothing, if none was."""
    # GraphQL takes one value for a list of one.
    distinct = {node_ids} if isinstance(node_ids, str) else set(node_ids)
    ordered = sorted(distinct, key=lambda each: row_number(each, "Span") or 0)
    queries, phoenix = Queries(caller), StoredSpans(caller)
    node_id_of: dict[str, str] = {}
    bounded: dict[Project, list[StoredSpan]] = {}
    for node_id, span in zip(ordered, queries.nodes(ordered, _STORED), strict=True):
        node_id_of[span["context"]["spanId"]] = node_id
        bounded.setdefault(Project(span["project"]["id"], True), []).extend(phoenix.bounded_among([span]))
    if not any(bounded.values()):
        return []

    spans = dict(zip(ordered, queries.nodes(ordered, _EXAMPLES), strict=True))
    examples = {node_id: _example(node_id, span, _metadata(span)) for node_id, span in spans.items()}
    for project, stored in bounded.items():
        for whole in phoenix.restore(project, stored):
            if whole.outcome.failure:
                raise SourceError(whole.outcome.failure)
            node_id = node_id_of[whole.span_id]
            example = _example(node_id, spans[node_id], whole.nested.get("metadata")) | changed_parts(whole)
            if missing := whole.outcome.missing:
                example["metadata"][METADATA_MISSING] = missing
            examples[node_id] = example
    return list(examples.values())


def _metadata(span: Json) -> Any:
    return json.loads(span["metadata"]) if (span["metadata"] or "").startswith("{") else None


def _example(node_id: str, span: Json, metadata: Any) -> Json:
    annotations: dict[str, list[Json]] = {}
    for each in sorted(
        span["spanAnnotations"], key=lambda a: (a["name"], (a["user"] or {}).get("username", ""))
    ):
        annotations.setdefault(each["name"], []).append(_annotation(each))
    revision = span["asExampleRevision"]
    added = {"span_kind": revision["metadata"]["span_kind"], "annotations": annotations}
    return {
        **revision,
        "spanId": node_id,
        "metadata": (metadata if isinstance(metadata, dict) else {}) | added,
    }


def _annotation(annotation: Json) -> Json:
    user = annotation["user"] or {}
    return {
        **{name: annotation[name] for name in ("label", "score", "explanation", "metadata")},
        "annotator_kind": annotation["annotatorKind"],
        "user_id": user.get("id"),
        "username": user.get("username"),
        "email": user.get("email"),
    }


def _finish(queries: Queries, additions: Sequence[Json], body: bytes) -> None:
    if not parse_reply(body).get("errors"):
        for addition in additions:
            _mend_annotations(queries, addition["datasetId"], addition["examples"])


def _mend_annotations(queries: Queries, dataset: str, examples: Sequence[Mapping[str, Any]]) -> None:
    """`addExamplesToDataset` keeps one annotation of each name, and not its author. This makes a version."""
    annotated = {each["spanId"]: each["metadata"] for each in examples if each["metadata"]["annotations"]}
    if not annotated:
        return
    newest = queries.ask(_NEWEST_EXAMPLES, {"dataset": dataset, "count": len(examples)}, is_shared=False)
    edges = newest["node"]["examples"]["edges"]
    added = {edge["node"]["span"]["id"]: edge["node"]["id"] for edge in edges if edge["node"]["span"]}
    operations = [
        {"replace": {"exampleId": added[span], "field": "METADATA", "value": annotated[span]}}
        for span in annotated.keys() & added.keys()
    ]
    description = "The spans' annotations in full"
    patch = {"datasetId": dataset, "operations": operations, "versionDescription": description}
    queries.ask(_PATCH, {"input": patch}, is_shared=False)
