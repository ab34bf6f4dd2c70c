"""Attributes cannot nest, so instrumentors flatten a value into dotted keys. This puts it together again."""

from collections.abc import Mapping, Sequence
from typing import Any

#: Deeper than any real value. The rest of a longer key stays one name, and cannot overflow the stack.
_MAX_DEPTH = 64


def nest(
    flat: Mapping[str, Any], whole_names: Sequence[str] = (), *, loose: bool = False, depth: int = 0
) -> Any:
    """The value that these keys were flattened from. A key is not split inside one of `whole_names`.

    Objects numbered from 0 make a list. With `loose`, so do any values, and their numbers may have holes.
    """
    nested: dict[str, Any] = {}
    groups: dict[str, dict[str, Any]] = {}
    for key, value in flat.items():
        head = first_name(key, whole_names) if whole_names else key.partition(".")[0]
        # Beside a value named "a", "a.b" can only be a name with a dot in it.
        if head in flat or depth == _MAX_DEPTH:
            nested[key] = value
        else:
            nested[head] = groups.setdefault(head, {})
            groups[head][key[len(head) + 1 :]] = value
    for head, group in groups.items():
        nested[head] = nest(group, whole_names, loose=loose, depth=depth + 1)
    if nested and (loose or len(groups) == len(nested)) and all(map(str.isdecimal, nested)):
        indices = sorted(nested, key=lambda index: (len(index), index))
        if loose or indices == list(map(str, range(len(indices)))):
            return [nested[index] for index in indices]
    return nested


def first_name(key: str, whole_names: Sequence[str]) -> str:
    """`whole_names` must have the longest first."""
    dotted = f"{key}."
    whole = (name for name in whole_names if dotted.startswith(name) and dotted[len(name)] == ".")
    return next(whole, key.partition(".")[0])


def under(attributes: Mapping[str, Any], prefix: str) -> Any:
    """The value flattened into the attributes named `PREFIX.*`, or None."""
    start = f"{prefix}."
    flat = {key[len(start) :]: attributes[key] for key in attributes if key.startswith(start)}
    return nest(flat, loose=True) if flat else None
