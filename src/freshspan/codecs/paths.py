"""The paths of one attribute as a tree, so that one walk over a value finds all of its lists."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from freshspan.frameworks import Part

Path = tuple[str | int, ...]

# A name that `*` matches enters the layout, so it must look like a parameter and not like content.
_PARAMETER = re.compile(r"[A-Za-z_]{1,32}")


@dataclass(slots=True)
class Node:
    #: What a list found right here would hold.
    part: Part | None = None
    children: dict[str | int, "Node"] = field(default_factory=dict)

    def member(self, name: str) -> "Node | None":
        child = self.children.get(name)
        if child is None and "*" in self.children and _PARAMETER.fullmatch(name):
            return self.children["*"]
        return child

    @property
    def takes_single(self) -> bool:
        """Whether a string or an object here counts as a list of one, as instructions do."""
        return self.part is not None and self.part is not Part.HISTORY


def tree(paths: Iterable[tuple[Path, Part]]) -> Node:
    root = Node()
    for path, part in paths:
        node = root
        for step in path:
            node = node.children.setdefault(step, Node())
        node.part = part
    return root


def expand(dotted: str, part: Part) -> list[tuple[Path, Part]]:
    """The paths that a table's row stands for. A history may be the first of a batch of them."""
    path = tuple(int(step) if step.isdigit() else step for step in dotted.split(".") if step)
    return [(path, part), ((*path, 0), part)] if part is Part.HISTORY else [(path, part)]
