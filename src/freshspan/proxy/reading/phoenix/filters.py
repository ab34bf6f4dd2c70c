"""Rewrite a condition in Phoenix's filter language, so that it finds what bounding has left out.

A model call holds its messages twice: as the raw request in `input.value`, which people search, and as
`llm.input_messages`, which viewers read. Bounding keeps new text only in the second. So

    'refund' in input.value

becomes, in short,

    'refund' in input.value or (the span is bounded and 'refund' in llm.input_messages)

`not in` stays the opposite of `in`. Nothing that is added is ever null, which in SQL would spread.
"""

import ast
import json
from collections.abc import Callable, Collection, Iterable
from copy import deepcopy
from typing import Any

from freshspan.layout.attributes import METADATA_HINT
from freshspan.proxy.reading.phoenix.queries import IS_BOUNDED

#: Where a span may keep the text that it leaves out of `input.value` or `output.value`.
_OTHER_FORMS = {
    "input": ("llm.input_messages", "llm.tools"),
    "output": ("llm.output_messages", "retrieval.documents"),
}

#: Given what is searched, such as "input" or "any_output", and a text: a condition for more matches, or "".
FurtherMatches = Callable[[str, str], str]
_Rewrite = Callable[[ast.Compare], str | None]


def widened_for_spans(condition: str, further: FurtherMatches = lambda side, text: "") -> str:
    return _rewritten(condition, lambda each: _in_other_forms(each, further) or _with_unnested_metadata(each))


def widened_for_roots(condition: str, names: Collection[str], further: FurtherMatches) -> str:
    """A filter of traces or sessions, in which these names stand for a root span's input or output."""

    def rewrite(comparison: ast.Compare) -> str | None:
        if (search := _as_search(comparison)) and (name := ast.unparse(search[1])) in names:
            return _or_also(comparison, further(name, search[0]))
        return None

    return _rewritten(condition, rewrite)


def _contains_in_any(text: str, attributes: Iterable[str]) -> str:
    """Phoenix searches a nested attribute as JSON, in which some characters are escaped."""
    spellings = dict.fromkeys([text, json.dumps(text, ensure_ascii=False)[1:-1]])
    tests = [
        f"({attribute} is not None and {spelling!r} in {attribute})"
        for attribute in (f"attributes[{name.split('.')!r}]" for name in attributes)
        for spelling in spellings
    ]
    return f"({' or '.join(tests)})"


def may_have_holes(side: str) -> str:
    """A condition on a span's "input" or "output". A hole is a note, an emptied object, or in an array."""
    value = f"{side}.value"
    return f"{IS_BOUNDED} and {value} is not None and ('[' in {value} or '{{}}' in {value})"


def path_of(node: ast.expr) -> list[Any]:
    """The steps to what `input.value`, `metadata['a']` or `attributes['llm']['tools'][0]` names, if any."""
    steps: list[Any] = []
    is_subscript = isinstance(node, ast.Subscript)
    while isinstance(node, ast.Attribute | ast.Subscript):
        step = node.attr if isinstance(node, ast.Attribute) else ast.literal_eval(node.slice)
        steps[:0] = step if isinstance(step, list) else [step]
        node = node.value
    if not isinstance(node, ast.Name):
        return []
    return steps if is_subscript and node.id == "attributes" else [node.id, *steps]


def _in_other_forms(comparison: ast.Compare, further: FurtherMatches) -> str | None:
    if not (search := _as_search(comparison)):
        return None
    text, searched = search
    for side, forms in _OTHER_FORMS.items():
        if path_of(searched) == [side, "value"]:
            on_the_span = f"{may_have_holes(side)} and {_contains_in_any(text, forms)}"
            return _or_also(comparison, " or ".join(filter(None, [on_the_span, further(side, text)])))
    return None


def _with_unnested_metadata(comparison: ast.Compare) -> str | None:
    """Beside the `metadata` that our hint once made, Phoenix stored `metadata.KEY` under that whole name."""
    changed = deepcopy(comparison)
    operands = [changed.left, *changed.comparators]
    for index, operand in enumerate(operands):
        name, key, *rest = [*path_of(operand), None, None]
        if name == "metadata" and isinstance(key, str) and key != METADATA_HINT:
            unnested = f"attributes[{[f'metadata.{key}', *rest[:-2]]!r}]"
            operands[index] = ast.parse(unnested, mode="eval").body
            changed.left, *changed.comparators = operands
            is_unnested = f"(metadata[{METADATA_HINT!r}] is not None and {unnested} is not None)"
            old, new = ast.unparse(comparison), ast.unparse(changed)
            return f"({is_unnested} and {new}) or (not {is_unnested} and {old})"
    return None


def _as_search(comparison: ast.Compare) -> tuple[str, ast.expr] | None:
    """Of `'text' in something` or `'text' not in something`: the text, and what is searched."""
    if len(comparison.ops) > 1 or not isinstance(comparison.ops[0], ast.In | ast.NotIn):
        return None
    if not (isinstance(comparison.left, ast.Constant) and isinstance(comparison.left.value, str)):
        return None
    searched = comparison.comparators[0]
    if isinstance(searched, ast.Call) and ast.unparse(searched.func) == "str" and len(searched.args) == 1:
        searched = searched.args[0]
    return comparison.left.value, searched


def _or_also(search: ast.Compare, further: str) -> str | None:
    if not further:
        return None
    if isinstance(search.ops[0], ast.NotIn):
        return f"{ast.unparse(search)} and not ({further})"
    return f"{ast.unparse(search)} or ({further})"


def _rewritten(condition: str, rewrite: _Rewrite) -> str:
    """A condition that cannot be read stays as it is, and Phoenix says what is wrong with it."""
    rewriter = _ComparisonRewriter(rewrite)
    try:
        tree = rewriter.visit(ast.parse(condition.strip(), mode="eval"))
        return ast.unparse(tree) if rewriter.has_changed else condition
    except (RecursionError, SyntaxError, ValueError):
        return condition


class _ComparisonRewriter(ast.NodeTransformer):
    def __init__(self, rewrite: _Rewrite) -> None:
        self._rewrite = rewrite
        self.has_changed = False

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        if not (replacement := self._rewrite(node)):
            return node
        self.has_changed = True
        return ast.parse(replacement, mode="eval").body
