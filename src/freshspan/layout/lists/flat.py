"""Lists spread over attributes named `PREFIX.N.FIELD`."""

import re
from collections.abc import Iterator, Mapping, Sequence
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
        prefix = f"{self.address.attribute}.{self.outline.indices[position]}."
        return {self.keys[at].removeprefix(prefix): self.values[at] for at in self._attributes_of(position)}

    def _attributes_of(self, position: int) -> range:
        ends = self.outline.ends
        return range(ends[position - 1] if position else 0, ends[position])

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
        for index, position in enumerate(chain(*runs)):
            old = f"{self.address.attribute}.{self.outline.indices[position]}"
            new = f"{self.address.attribute}.{index}"
            for at in self._attributes_of(position):
                body.attributes[self.keys[at].replace(old, new, 1)] = self.values[at]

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
    all_keys = list(attributes)
    first = next(_places_containing(dotted, all_keys), None)
    if first is None:
        return [], attributes
    all_values = list(attributes.values())
    address = Address(CODEC, prefix)

    # The attributes from `first` on mostly repeat the last call's list. The builder takes those over unread.
    hasher = _FlatHasher(all_keys[first:], all_values[first:])
    builder = OutlineBuilder(recall(address), hasher)
    outline = builder.outline
    known = outline.end
    unread = first + known
    others = dict(
        zip(all_keys[:first] + all_keys[unread:], all_values[:first] + all_values[unread:], strict=True)
    )
    new_items = _take_items(others, all_keys[unread:], dotted)
    if new_items and known and min(new_items) <= outline.indices[-1]:
        # An item that seemed unchanged has a further field somewhere else.
        return take(attributes, prefix, list_kind, recall_nothing)

    # The hasher's lists become the list's own: what is known, and then the new items in order.
    keys, values = hasher.keys, hasher.values
    del keys[known:], values[known:]
    for index, fields in sorted(new_items.items()):
        keys += [f"{dotted}{index}.{name}" for name in fields]
        values += fields.values()
        builder.add(packing.pack(fields), flat_role(fields), (len(prefix) + _FRAMING) * len(fields))
        outline.ends.append(len(keys))
        outline.indices.append(index)
    for value in values[known:]:
        if type(value) is not str:
            packing.check(value, depth=1)
    return [FlatList(address, list_kind, builder.finish(), keys, values)], others


def _take_items(attributes: dict[str, Any], keys: list[str], dotted: str) -> dict[int, dict[str, Any]]:
    """Move those of these attributes that belong to the list into items, by index and then by field."""
    items: dict[int, dict[str, Any]] = {}
    for key in keys:
        if key.startswith(dotted) and (match := _INDEX_AND_FIELD.fullmatch(key, len(dotted))):
            items.setdefault(int(match[1]), {})[match[2]] = attributes.pop(key)
    return items


def _places_containing(part: str, keys: list[str]) -> Iterator[int]:
    """Without a loop in Python: a long history has thousands of keys, and most prefixes are in none."""
    return compress(count(), map(contains, keys, repeat(part)))


def empty(prefix: str) -> FlatList:
    return FlatList(Address(CODEC, prefix), ListKind.SHOWN, Outline(), [], [])


class _FlatHasher(PrefixHasher):
    __slots__ = ("keys", "values")

    def __init__(self, keys: list[str], values: list[Any]) -> None:
        PrefixHasher.__init__(self)
        self.keys, self.values = keys, values

    def stretch(self, start: int, end: int) -> memoryview:
        values = self.values[start:end]
        # MessagePack's header counts the values, in 1, 3 or 5 bytes. Without it, stretches add up.
        header = 1 if len(values) < 2**4 else 3 if len(values) < 2**16 else 5
        return memoryview(packing.pack(values))[header:]

    def digest_to(self, end: int) -> object:
        # The keys of a dict have their hashes already.
        return hash(tuple(self.keys[:end])), PrefixHasher.digest_to(self, end)
