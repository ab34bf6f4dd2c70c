"""The paths of one attribute as a tree, so that one walk over a value finds all of its lists."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from freshspan.conventions.lists import ListKind

Path = tuple[str | int, ...]

# A name that `*` matches enters the layout, so it must look like a parameter and not like content.
_PARAMETER = re.compile(r"[A-Za-z_]{1,32}")


@dataclass(slots=True)
class Node:
    #: What a list found right here would hold.
    kind: ListKind | None = None
    children: dict[str | int, "Node"] = field(default_factory=dict)

    def member(self, name: str) -> "Node | None":
        child = self.children.get(name)
        if child is None and "*" in self.children and _PARAMETER.fullmatch(name):
            return self.children["*"]
        return child

    @property
    def takes_single(self) -> bool:
        """Whether a string or an object here counts as a list of one, as instructions do."""
        return self.kind is not None and self.kind is not ListKind.HISTORY


def tree(paths: Iterable[tuple[Path, ListKind]]) -> Node:
    root = Node()
    for path, list_kind in paths:
        node = root
        for step in path:
            node = node.children.setdefault(step, Node())
        node.kind = list_kind
    return root


def expand(dotted: str, list_kind: ListKind) -> list[tuple[Path, ListKind]]:
    """The paths that a table's row stands for. A history may be the first of a batch of them."""
    path = tuple(int(step) if step.isdigit() else step for step in dotted.split(".") if step)
    return (
        [(path, list_kind), ((*path, 0), list_kind)] if list_kind is ListKind.HISTORY else [(path, list_kind)]
    )
