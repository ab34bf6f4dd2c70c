"""Lists spread over attributes named `PREFIX.N.FIELD`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, compress, count, repeat
from operator import contains
from typing import Any

from freshspan.conventions.lists import ListKind
from freshspan.conventions.roles import flat_role
from freshspan.layout import Address, ListLayout
from freshspan.layout.lists import packing
from freshspan.layout.lists.base import Recall, SpanBuilder, SpanList, recall_nothing
from freshspan.layout.outline import Outline, OutlineBuilder, PrefixHasher
from freshspan.layout.runs import pack_numbers, unpack_numbers

CODEC = "flat"

# A key with any other index ("01", "-1", "x") could not be written back, so it is no part of the list.
_INDEX_AND_FIELD = re.compile(r"(0|[1-9][0-9]{0,17})\.(.+)", re.DOTALL)
#: The index, its dots and protobuf's framing, which an attribute costs besides prefix, field and value.
_FRAMING = 10


@dataclass(slots=True, eq=False)
class FlatList(SpanList):
    #: The list's attributes, item after item. `outline.ends` counts in these.
    keys: list[str]
    values: list[Any]

    def item(self, position: int) -> dict[str, Any]:
        start, end = self.outline.ends[position - 1] if position else 0, self.outline.ends[position]
        skip = len(f"{self.address.attribute}.{self.outline.indices[position]}.")
        return {self.keys[i][skip:]: self.values[i] for i in range(start, end)}

    def value(self, position: int) -> dict[str, Any]:
        return self.item(position)

    def write(self, body: SpanBuilder, items: Sequence[Any], original: ListLayout | None = None) -> None:
        indices = unpack_numbers(original.indices) if original and original.indices else range(len(items))
        attributes = body.attributes
        for index, fields in zip(indices, items, strict=True):
            prefix = f"{self.address.attribute}.{index}."
            for name, value in fields.items():
                attributes[prefix + name] = value

    def keep(self, body: SpanBuilder, runs: Sequence[range]) -> None:
        attributes, keys, values, prefix = body.attributes, self.keys, self.values, self.address.attribute
        ends, indices = self.outline.ends, self.outline.indices
        for index, position in enumerate(chain(*runs)):
            old, new = f"{prefix}.{indices[position]}", f"{prefix}.{index}"
            for i in range(ends[position - 1] if position else 0, ends[position]):
                attributes[keys[i].replace(old, new, 1)] = values[i]

    def leave(self, body: SpanBuilder) -> None:
        body.attributes.update(zip(self.keys, self.values, strict=True))

    def describe(self, entry: ListLayout) -> None:
        if self.outline.indices[-1] >= len(self.outline.indices):
            entry.indices = pack_numbers(self.outline.indices)


def take(
    attributes: Mapping[str, Any], prefix: str, list_kind: ListKind, recall: Recall
) -> tuple[list[FlatList], Mapping[str, Any]]:
    """Split attributes into the list under `prefix`, if there is one, and all the others."""
    dotted = f"{prefix}."
    first = next(compress(count(), map(contains, attributes, repeat(dotted))), None)
    if first is None:
        return [], attributes
    address, other_keys, other_values = Address(CODEC, prefix), list(attributes), list(attributes.values())
    keys, values = other_keys[first:], other_values[first:]
    builder = OutlineBuilder(recall(address), _FlatHasher(keys, values))
    outline, known = builder.outline, builder.outline.end
    # What is proved stays in the list, and the rest is put after it in order.
    del other_keys[first : first + known], other_values[first : first + known], keys[known:], values[known:]

    others, rest = dict(zip(other_keys, other_values, strict=True)), other_keys[first:]
    items: dict[int, dict[str, Any]] = {}
    for key in compress(rest, map(contains, rest, repeat(dotted))):
        if key.startswith(dotted) and (match := _INDEX_AND_FIELD.fullmatch(key, len(dotted))):
            items.setdefault(int(match[1]), {})[match[2]] = others.pop(key)
    if items and known and min(items) <= outline.indices[-1]:
        # An item that seemed unchanged has a further field somewhere else.
        return take(attributes, prefix, list_kind, recall_nothing)

    for index, fields in sorted(items.items()):
        keys += map(f"{dotted}{index}.".__add__, fields)
        values += fields.values()
        builder.add(packing.pack(fields), flat_role(fields), (len(prefix) + _FRAMING) * len(fields))
        outline.ends.append(len(keys))
        outline.indices.append(index)
    if not {str}.issuperset(map(type, values[known:])):
        packing.check(values[known:])
    return [FlatList(address, list_kind, builder.finish(), keys, values)], others


def empty(prefix: str) -> FlatList:
    return FlatList(Address(CODEC, prefix), ListKind.SHOWN, Outline(), [], [])


class _FlatHasher(PrefixHasher):
    __slots__ = ("keys", "values")

    def __init__(self, keys: list[str], values: list[Any]) -> None:
        PrefixHasher.__init__(self)
        self.keys, self.values = keys, values

    def stretch(self, start: int, end: int) -> memoryview:
        values = self.values[start:end]
        # Without the header that counts them, two stretches add up to the whole.
        header = 1 if len(values) < 2**4 else 3 if len(values) < 2**16 else 5
        return memoryview(packing.pack(values))[header:]

    def digest_to(self, end: int) -> object:
        # The keys of a dict have their hashes already.
        return hash(tuple(self.keys[:end])), PrefixHasher.digest_to(self, end)
