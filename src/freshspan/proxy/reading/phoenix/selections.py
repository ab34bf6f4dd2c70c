"""Find where a GraphQL query selects the content of a span, and make the reply say which span that is.

A reply alone does not tell: it may lack the span's id, and the UI asks for `value: truncatedValue`. So each
selection set with such a field gains a marker, which is taken out of the reply again.
"""

import secrets
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from graphql import (
    DocumentNode,
    FieldNode,
    FragmentDefinitionNode,
    FragmentSpreadNode,
    InlineFragmentNode,
    Node,
    OperationDefinitionNode,
    SelectionSetNode,
    parse,
)

#: Random, so that no alias and no key in users' data is taken for it.
MARKER = f"freshspan{secrets.token_hex(4)}"
PROJECT_MARKER, START_MARKER, TRACES_MARKER = f"{MARKER}project", f"{MARKER}start", f"{MARKER}traces"
#: What follows the marker's own alias.
_OF_A_SPAN = f"spanId {PROJECT_MARKER}: project {{ id }} {START_MARKER}: startTime"
_OF_A_SESSION = f"id {TRACES_MARKER}: numTraces"

#: The fields of a session that show a span's content, and the span's own field for that.
SESSION_FIELDS = {"firstInput": "input", "lastOutput": "output"}
#: Other types have an `input` or an `output` too, but as plain JSON.
_SPAN_OBJECTS = ("input", "output", "events", "asExampleRevision")
#: Fields whose value is a span, or a connection of spans.
_SPAN_HOLDERS = {"span", "rootSpan", "getSpanByOtelId", "spans", "descendants"}

Fragments = Mapping[str, FragmentDefinitionNode]


class Field(NamedTuple):
    #: Its key in the reply: the alias if it has one.
    key: str
    name: str
    #: The key and the name of each field that is selected inside it.
    members: tuple[tuple[str, str], ...]


class MarkedQuery(NamedTuple):
    document: DocumentNode
    text: str
    #: For each marker, the fields beside it that hold content.
    fields: Mapping[str, list[Field]]


@lru_cache(128)
def mark(query: str) -> MarkedQuery:
    document = parse(query)
    fragments = {
        each.name.value: each for each in document.definitions if isinstance(each, FragmentDefinitionNode)
    }
    fields: dict[str, list[Field]] = {}
    edits = []
    for selections, kind, holder in _selection_sets(document):
        if found := _content_fields(selections, kind, holder, fragments):
            fields[marker := f"{MARKER}{len(fields)}"] = found
            more = _OF_A_SESSION if found[0].name in SESSION_FIELDS else _OF_A_SPAN
            after_brace = start_of(selections) + 1
            edits.append((after_brace, after_brace, f" {marker}: {more} "))
    return MarkedQuery(document, spliced(query, edits), fields)


def fields_in(document: DocumentNode) -> Iterator[FieldNode]:
    for selections, _, _ in _selection_sets(document):
        yield from (each for each in selections.selections if isinstance(each, FieldNode))


def start_of(node: Node | None) -> int:
    assert node and node.loc
    return node.loc.start


def spliced(text: str, edits: list[tuple[int, int, str]]) -> str:
    """The text with each of these ranges replaced."""
    for start, end, new in sorted(edits, reverse=True):
        text = text[:start] + new + text[end:]
    return text


def _selection_sets(document: DocumentNode) -> Iterator[tuple[SelectionSetNode, str, str]]:
    """Each selection set, with its type if the query names it, and the field that holds it."""
    stack: list[tuple[Node, str]] = [(each, "") for each in document.definitions]
    while stack:
        node, holder = stack.pop()
        kind = ""
        if isinstance(node, FieldNode):
            holder = holder if node.name.value in ("edges", "node") else node.name.value
        elif isinstance(node, FragmentDefinitionNode | InlineFragmentNode):
            kind = node.type_condition.name.value if node.type_condition else ""
        elif not isinstance(node, OperationDefinitionNode):
            continue
        if node.selection_set:
            yield node.selection_set, kind, holder
            stack += ((each, holder) for each in node.selection_set.selections)


def _content_fields(
    selections: SelectionSetNode, kind: str, holder: str, fragments: Fragments
) -> list[Field]:
    if kind not in ("", "Span", "ProjectSession") or holder == "events":
        return []
    nodes = [each for each in selections.selections if isinstance(each, FieldNode)]
    # Many types have metadata.
    is_span = kind == "Span" or holder in _SPAN_HOLDERS
    return [
        Field(_key(node), node.name.value, tuple(_members(node.selection_set, fragments, set())))
        for node in nodes
        if (node.name.value in (*_SPAN_OBJECTS, *SESSION_FIELDS) and node.selection_set)
        or node.name.value == "attributes"
        or (node.name.value == "metadata" and is_span)
    ]


def _members(
    selections: SelectionSetNode | None, fragments: Fragments, spread: set[str]
) -> Iterator[tuple[str, str]]:
    for node in selections.selections if selections else ():
        if isinstance(node, FieldNode):
            yield _key(node), node.name.value
        elif isinstance(node, InlineFragmentNode):
            yield from _members(node.selection_set, fragments, spread)
        elif isinstance(node, FragmentSpreadNode) and node.name.value in fragments.keys() - spread:
            spread.add(node.name.value)
            yield from _members(fragments[node.name.value].selection_set, fragments, spread)


def _key(node: FieldNode) -> str:
    return (node.alias or node.name).value
