"""Lists in attribute values that are not JSON text: sequences, mappings, and plain instructions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from freshspan.conventions.roles import OPAQUE, role_of
from freshspan.layout import Address, ListLayout
from freshspan.layout.lists import packing
from freshspan.layout.lists.base import SpanBuilder, SpanList
from freshspan.layout.lists.paths import Node, Path
from freshspan.layout.outline import Outline, OutlineBuilder

CODEC, SINGLE_CODEC = "value", "value-one"


@dataclass(slots=True, eq=False)
class StructuredList(SpanList):
    items: Sequence[Any]
    #: What stands in the list's place when all of it is left out.
    empty: Any

    def item(self, position: int) -> Any:
        return self.items[position]

    def value(self, position: int) -> Any:
        return self.items[position]

    def write(self, body: SpanBuilder, items: Sequence[Any], original: ListLayout | None = None) -> None:
        attribute, new = self.address.attribute, self.empty
        if items:
            new = type(self.empty)(items) if self.address.codec == CODEC else items[0]
        body.attributes[attribute] = _replaced(body.attributes.get(attribute), self.address.path, new)


def _replaced(outer: Any, path: Path, new: Any) -> Any:
    """A copy of `outer` with `new` at `path`. Where `outer` is None, the bare way to it."""
    if not path:
        return new
    if path[0] == 0:
        first, *rest = outer or (None,)
        return (_replaced(first, path[1:], new), *rest)
    outer = outer or {}
    return {**outer, path[0]: _replaced(outer.get(path[0]), path[1:], new)}


def read(attribute: str, value: Any, paths: Node) -> list[SpanList]:
    """The lists at `paths`. Raises one of `packing.UNENCODABLE` if OTLP would drop the attribute."""
    found = list(_walk(attribute, value, paths, ()))
    if found:
        packing.check(value)
        packing.pack(value)
    return found


def _walk(attribute: str, value: Any, node: Node, path: Path) -> Iterator[SpanList]:
    if isinstance(value, tuple | list):
        yield from _in_sequence(attribute, value, node, path)
    elif isinstance(value, str | dict) and node.kind and node.takes_single:
        items = [value] if value else []
        empty = "" if isinstance(value, str) else {}
        yield StructuredList(Address(SINGLE_CODEC, attribute, path), node.kind, _outline(items), items, empty)
    elif isinstance(value, dict):
        for name, inner in value.items():
            if child := node.member(name):
                yield from _walk(attribute, inner, child, (*path, name))


def _in_sequence(attribute: str, value: Sequence[Any], node: Node, path: Path) -> Iterator[SpanList]:
    """The sequence is the list itself, or only a batch whose first item leads to it."""
    if value and 0 in node.children and (node.kind is None or _is_history(value[0])):
        yield from _walk(attribute, value[0], node.children[0], (*path, 0))
    elif node.kind:
        yield StructuredList(Address(CODEC, attribute, path), node.kind, _outline(value), value, value[:0])


def _is_history(item: Any) -> bool:
    return isinstance(item, tuple | list) and role_of(item) == OPAQUE


def _outline(items: Sequence[Any]) -> Outline:
    builder = OutlineBuilder()
    for item in items:
        builder.add(packing.pack(item), role_of(item))
    return builder.finish()
