"""Phoenix stores a span's attributes nested, and we work on flat ones. This carries a change across.

Nesting the flat form anew would lose what flat keys cannot show: nulls, empty objects, and names with dots.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from openinference.semconv.trace import SpanAttributes

from freshspan.conventions.flattening import first_name, nest
from freshspan.layout import hint
from freshspan.layout.attributes import METADATA_HINT
from freshspan.sources import shapes
from freshspan.sources.phoenix.gen_ai import derived_objects

_METADATA = SpanAttributes.METADATA


def renested(
    nested: Mapping[str, Any], before: Mapping[str, Any], after: Mapping[str, Any]
) -> dict[str, Any]:
    """A span's `nested` attributes, whose flat form is `before`, changed to have the flat form `after`."""
    if hint.FLAT_KEY in before and hint.FLAT_KEY not in after:
        nested = _without_hint(nested, shapes.sent_layout(before).hint)
        before = {key: value for key, value in before.items() if key != hint.FLAT_KEY}
    result = patched(nested, before, after)
    for path, parsed in derived_objects(after):
        result = _with_exact(result, path, parsed)
    return dict(result)


def _with_exact(nested: Any, path: Sequence[str | int], exact: Any) -> Any:
    """A copy that has `exact` at the path, if what is there differs from it only as flat keys cannot show."""
    if not path:
        return exact if dict(shapes.flatten("", nested)) == dict(shapes.flatten("", exact)) else nested
    step, rest = path[0], path[1:]
    if isinstance(nested, Mapping) and step in nested:
        return {**nested, step: _with_exact(nested[step], rest, exact)}
    if isinstance(nested, list) and isinstance(step, int) and step < len(nested):
        return [*nested[:step], _with_exact(nested[step], rest, exact), *nested[step + 1 :]]
    return nested


def _without_hint(nested: Mapping[str, Any], how: int) -> dict[str, Any]:
    """What Phoenix would have stored, had the span's metadata not gained our hint."""
    attributes = {name: value for name, value in nested.items() if name != hint.FLAT_KEY}
    if not isinstance(attributes.get(_METADATA), Mapping):
        return attributes
    metadata = {name: value for name, value in attributes.pop(_METADATA).items() if name != METADATA_HINT}
    if how == hint.CREATED:
        # The attribute that the hint made kept Phoenix from nesting those named `metadata.KEY`.
        metadata |= shapes.take_under(attributes, _METADATA)
    if metadata or how == hint.JOINED:
        attributes[_METADATA] = metadata
    return attributes


def patched(nested: Any, before: Mapping[str, Any], after: Mapping[str, Any]) -> Any:
    """As `renested`, for any value inside the attributes."""
    if before == after:
        return nested
    if isinstance(nested, list) and before.keys() == after.keys():
        by_index = {str(index): item for index, item in enumerate(nested)}
        return list(patched(by_index, before, after).values())
    if not isinstance(nested, Mapping):
        return nest(after)

    members = dict(nested)
    dotted = sorted((name for name in members if "." in name), key=len, reverse=True)
    old, new = _by_member(before, dotted), _by_member(after, dotted)
    for name in old.keys() - new.keys():
        members.pop(name, None)
    for name, inner in new.items():
        if name not in after:
            members[name] = patched(members.get(name), old.get(name, {}), inner)
        elif name not in members or name not in before or before[name] != after[name]:
            members[name] = after[name]
    return members


def _by_member(flat: Mapping[str, Any], dotted: list[str]) -> dict[str, dict[str, Any]]:
    """For each member of the nested form, the flat keys inside it."""
    members: dict[str, dict[str, Any]] = {}
    for key, value in flat.items():
        name = first_name(key, dotted) if dotted else key.partition(".")[0]
        if name in flat:
            # Beside a value named "a", "a.b" can only be a name with a dot in it.
            members[key] = {}
        else:
            members.setdefault(name, {})[key[len(name) + 1 :]] = value
    return members
