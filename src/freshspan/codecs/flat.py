"""Lists spread over attributes named `PREFIX.N.FIELD`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, count, repeat
from typing import Any

from freshspan import wire
from freshspan.codecs.base import Body, Found, Recall, recall_nothing
from freshspan.frameworks import Part
from freshspan.layout import Address, ListLayout, pack_numbers, unpack_numbers
from freshspan.outline import Outline, OutlineBuilder, Stretch
from freshspan.roles import flat_role

CODEC = "flat"

# A key with any other index ("01", "-1", "x") could not be written back, so it is no part of the list.
_INDEX_AND_FIELD = re.compile(r"(0|[1-9][0-9]{0,17})\.(.+)", re.DOTALL)
#: The index, its dots and protobuf's framing, which an attribute costs besides prefix, field and value.
_FRAMING = 10


@dataclass(slots=True, eq=False)
class FlatList(Found):
    #: The list's attributes, item after item. `outline.ends` counts in these.
    keys: list[str]
    values: list[Any]

    def item(self, position: int) -> dict[str, Any]:
        start, end = self.outline.ends[position - 1] if position else 0, self.outline.ends[position]
        skip = len(f"{self.address.attribute}.{self.outline.indices[position]}.")
        return {self.keys[i][skip:]: self.values[i] for i in range(start, end)}

    def value(self, position: int) -> dict[str, Any]:
        return self.item(position)

    def write(self, body: Body, items: Sequence[Any], original: ListLayout | None = None) -> None:
        indices = unpack_numbers(original.indices) if original and original.indices else range(len(items))
        attributes = body.attributes
        for index, fields in zip(indices, items, strict=True):
            prefix = f"{self.address.attribute}.{index}."
            for name, value in fields.items():
                attributes[prefix + name] = value

    def leave(self, body: Body) -> None:
        body.attributes.update(zip(self.keys, self.values, strict=True))

    def describe(self, entry: ListLayout) -> None:
        if self.outline.indices[-1] != len(self) - 1:
            entry.indices = pack_numbers(self.outline.indices)


def take(
    attributes: Mapping[str, Any], prefix: str, part: Part, recall: Recall
) -> tuple[FlatList, Mapping[str, Any]]:
    """Split attributes into the list under `prefix`, which may be empty, and all the others."""
    address, dotted = Address(CODEC, prefix), f"{prefix}."
    first = next(compress(count(), map(str.startswith, attributes, repeat(dotted))), None)
    if first is None:
        return FlatList(address, part, Outline(), [], []), attributes

    keys, values = list(attributes), list(attributes.values())
    builder = OutlineBuilder(recall(address), _stretch(keys, values, first))
    outline, known = builder.outline, slice(first, first + builder.outline.end)
    found = FlatList(address, part, outline, keys[known], values[known])
    del keys[known], values[known]

    others: dict[str, Any] = {}
    items: dict[int, dict[str, Any]] = {}
    for key, value in zip(keys, values, strict=True):
        if key.startswith(dotted) and (match := _INDEX_AND_FIELD.fullmatch(key, len(dotted))):
            items.setdefault(int(match[1]), {})[match[2]] = value
        else:
            others[key] = value
    if items and outline.indices and min(items) <= outline.indices[-1]:
        # An item that seemed unchanged has a further field somewhere else.
        return take(attributes, prefix, part, recall_nothing)

    for index, fields in sorted(items.items()):
        for name, value in fields.items():
            if type(value) is not str:
                wire.check(value)
            found.keys.append(f"{dotted}{index}.{name}")
            found.values.append(value)
        builder.add(wire.pack(fields), flat_role(fields), (len(prefix) + _FRAMING) * len(fields))
        outline.ends.append(len(found.keys))
        outline.indices.append(index)
    builder.finish(_stretch(found.keys, found.values, 0))
    return found, others


def _stretch(keys: list[str], values: list[Any], offset: int) -> Stretch:
    return lambda start, end: (
        _packed_items(keys[offset + start : offset + end]),
        _packed_items(values[offset + start : offset + end]),
    )


def _packed_items(items: list[Any]) -> memoryview:
    """Packed without the header that counts them, so that two stretches add up to the whole."""
    header = 1 if len(items) < 2**4 else 3 if len(items) < 2**16 else 5
    return memoryview(wire.pack(items))[header:]
