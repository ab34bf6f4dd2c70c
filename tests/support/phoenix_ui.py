"""The GraphQL queries that a Phoenix's own UI makes, taken from the script that it serves."""

import re
from functools import cache
from typing import NamedTuple

import requests
from graphql import NonNullTypeNode, parse

_SUBJECTS = ("Project", "Span", "Trace", "ProjectSession")


class UiQuery(NamedTuple):
    name: str
    text: str
    #: The type of the node that it asks about, and the variable that takes that node's id.
    subject: str
    id_variable: str
    variables: frozenset
    required: frozenset


@cache
def ui_queries(url):
    """Those about one project, span, trace or session."""
    page = requests.get(url, timeout=120).text
    script = requests.get(url + re.search(r'src="(/assets/index-[^"]+\.js)"', page)[1], timeout=120).text
    queries = filter(None, map(_read, re.findall(r"text:`(query [^`]*)`", script)))
    return {query.name: query for query in queries}


def _read(text):
    operation, *fragments = parse(text).definitions
    field = operation.selection_set.selections[0]
    if field.kind != "field" or field.name.value != "node":
        return None
    types = {each.name.value: each.type_condition.name.value for each in fragments}
    conditions = [
        types[each.name.value] if each.kind == "fragment_spread" else each.type_condition.name.value
        for each in field.selection_set.selections
        if each.kind != "field"
    ]
    subject = next((name for name in conditions if name in _SUBJECTS), None)
    declared = {each.variable.name.value: each for each in operation.variable_definitions}
    required = {
        name
        for name, each in declared.items()
        if isinstance(each.type, NonNullTypeNode) and not each.default_value
    }
    id_variable = field.arguments[0].value.name.value
    return subject and UiQuery(
        operation.name.value, text, subject, id_variable, frozenset(declared), frozenset(required)
    )
