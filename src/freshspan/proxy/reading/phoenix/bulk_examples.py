"""Add spans to a dataset in bulk, with their whole prompts.

Phoenix's `addSpansToDataset` copies the stored spans inside the server. It is replaced by
`addExamplesToDataset`, which takes the examples from the request and links them to the same spans.
"""

import json
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from graphql import FieldNode, OperationDefinitionNode, Undefined, print_ast, value_from_ast_untyped

from freshspan.proxy.reading.exchange import Declined, Plan, encode
from freshspan.proxy.reading.phoenix.examples import changed_parts
from freshspan.proxy.reading.phoenix.projects import Lookups, Project, parse_reply, row_number
from freshspan.proxy.reading.phoenix.selections import MARKER, spliced, start_of
from freshspan.proxy.reading.phoenix.whole_span import METADATA_MISSING
from freshspan.sources.errors import SourceError

MUTATION = "addSpansToDataset"

_IDS = "on Span { spanId project { id } }"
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

Json = dict[str, Any]


def plan(
    lookups: Lookups, request: Json, operation: OperationDefinitionNode, fields: Sequence[FieldNode]
) -> Plan | None:
    variables, additions = request.get("variables") or {}, {}
    edits: list[tuple[int, int, str]] = []
    for field in fields:
        given = value_from_ast_untyped(field.arguments[0].value, variables) if field.arguments else {}
        given = {name: value for name, value in given.items() if value is not Undefined}
        if examples := _examples(lookups, given.pop("spanIds")):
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
    return Plan(partial(_finish, lookups, list(additions.values())), encode(rewritten))


def _examples(lookups: Lookups, node_ids: Sequence[str]) -> list[Json]:
    """What Phoenix would make of these spans had they not been bounded; or nothing, if none was."""
    ordered = sorted(set(node_ids), key=lambda each: row_number(each, "Span") or 0)
    by_project: dict[Project, dict[str, str]] = {}
    for node_id, span in zip(ordered, lookups.nodes(ordered, _IDS), strict=True):
        by_project.setdefault(Project(span["project"]["id"], True), {})[span["spanId"]] = node_id
    try:
        return _restored_examples(lookups, ordered, by_project)
    except SourceError as error:
        # Left to Phoenix, the dataset would get short prompts for good.
        message = f"Nothing was added, since freshspan could not restore the spans: {error}"
        raise Declined({"data": None, "errors": [{"message": message}]}) from None


def _restored_examples(
    lookups: Lookups, ordered: Sequence[str], by_project: Mapping[Project, Mapping[str, str]]
) -> list[Json]:
    """`by_project` has the GraphQL id of each span id."""
    bounded = {project: lookups.find_bounded(project, span_ids) for project, span_ids in by_project.items()}
    if not any(bounded.values()):
        return []

    spans = dict(zip(ordered, lookups.nodes(ordered, _EXAMPLES), strict=True))
    examples = {node_id: _example(node_id, span, _metadata(span)) for node_id, span in spans.items()}
    for project, stored in bounded.items():
        for whole in lookups.restore(project, stored):
            node_id = by_project[project][whole.span_id]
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


def _finish(lookups: Lookups, additions: Sequence[Json], body: bytes) -> None:
    if not parse_reply(body).get("errors"):
        for addition in additions:
            _mend_annotations(lookups, addition["datasetId"], addition["examples"])


def _mend_annotations(lookups: Lookups, dataset: str, examples: Sequence[Mapping[str, Any]]) -> None:
    """`addExamplesToDataset` keeps one annotation of each name, and not its author. This makes a version."""
    annotated = {each["spanId"]: each["metadata"] for each in examples if each["metadata"]["annotations"]}
    if not annotated:
        return
    edges = lookups.ask(_NEWEST_EXAMPLES, dataset=dataset, count=len(examples))["node"]["examples"]["edges"]
    added = {edge["node"]["span"]["id"]: edge["node"]["id"] for edge in edges if edge["node"]["span"]}
    operations = [
        {"replace": {"exampleId": added[span], "field": "METADATA", "value": annotated[span]}}
        for span in annotated.keys() & added.keys()
    ]
    description = "The spans' annotations in full"
    lookups.ask(
        _PATCH, input={"datasetId": dataset, "operations": operations, "versionDescription": description}
    )
