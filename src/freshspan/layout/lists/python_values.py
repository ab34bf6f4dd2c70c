"""Read an object that an instrumentor recorded as its `repr`. The text is parsed, and never run."""

import ast
import re
import warnings
from typing import Any

from freshspan.conventions.messages import CLASS_TYPES
from freshspan.layout.literals import PYTHON_STRING

_OPENING = re.compile(r"[A-Z]\w*\(\s*\w+=|\{'\w+': |\('\w+', ")
#: A string, an enum member, or another `<...>`. The last two are no Python.
_PIECE = re.compile(rf"({PYTHON_STRING})|<[\w.]+: ({PYTHON_STRING})>|<[^<>]*>")


def from_repr(value: Any) -> Any:
    """`Name(a=1)` and `{'a': 1}` as `{"a": 1}`, and a pair as a list. Any other value stays as it is."""
    if not isinstance(value, str) or not _OPENING.match(value):
        return value
    source = _PIECE.sub(lambda piece: piece[1] or piece[2] or "None", value)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return _plain(ast.parse(source, mode="eval").body) or value
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return value


def _plain(node: ast.expr | None) -> Any:
    match node:
        case ast.Call(func=ast.Name(id=name), keywords=keywords):
            members = {each.arg.lstrip("_"): _plain(each.value) for each in keywords if each.arg}
            return {"type": CLASS_TYPES[name], **members} if name in CLASS_TYPES else members
        case ast.Dict(keys=keys, values=values):
            return {str(_plain(key)): _plain(inner) for key, inner in zip(keys, values, strict=True)}
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return list(map(_plain, items))
        case ast.Constant() | ast.UnaryOp():
            return ast.literal_eval(node)
    return None
