"""The flat lists that Phoenix would have derived from `gen_ai.*`, had a span not been bounded.

Phoenix converts item by item, and each item reached it on some span. So its conversions are looked
up, not imitated, and stay right when its rules change.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from freshspan.sources import shapes
from freshspan.sources.phoenix_json import DERIVED, INSTRUCTIONS, derived_lists


class Derivations:
    def __init__(self) -> None:
        self._fields: dict[tuple[str, str], Mapping[str, Any]] = {}

    def learn(self, stored: Mapping[str, Any]) -> None:
        """Note what Phoenix made of each item on a bounded span."""
        for prefix in derived_lists(shapes.bounded_lists(stored)):
            derived = shapes.take_items(dict(stored), prefix)
            items = _items(prefix, stored)
            if len(items) == len(derived) + 1 and items[0][0] == INSTRUCTIONS:
                # Phoenix passes over instructions that are not in the convention's shape.
                self._fields.setdefault(items.pop(0), {})
            if len(items) == len(derived):
                self._fields.update(zip(items, derived, strict=True))

    def derive(self, prefix: str, restored: Mapping[str, Any]) -> dict[str, Any]:
        """The whole list under `prefix`, or nothing if Phoenix did not convert one of the items."""
        items = _items(prefix, restored)
        if not all(item in self._fields for item in items):
            return {}
        return shapes.flat_list(prefix, filter(None, (self._fields[item] for item in items)))


def _items(prefix: str, attributes: Mapping[str, Any]) -> list[tuple[str, str]]:
    """What the list under `prefix` is made from: each item's attribute, and its JSON."""
    items: list[tuple[str, str]] = []
    for origin in DERIVED[prefix]:
        with suppress(KeyError, TypeError, ValueError):
            if values := json.loads(attributes[origin]):
                # All parts of the instructions make one message.
                items += (
                    (origin, json.dumps(each)) for each in ([values] if origin == INSTRUCTIONS else values)
                )
    return items
