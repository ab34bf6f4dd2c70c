"""The order in which conversations can be restored without leaving one that relies on a restored one."""

from collections.abc import Iterable, Iterator, Mapping

Graph = Mapping[str, Iterable[str]]


def borrowers_first(relies_on: Graph) -> Iterator[list[str]]:
    """The keys in steps, each before those that it relies on. Keys that rely on each other share a step.

    This is Kosaraju's algorithm for strongly connected components.
    """
    borrowers: dict[str, list[str]] = {key: [] for key in relies_on}
    for key, others in relies_on.items():
        for other in others:
            borrowers[other].append(key)
    seen: set[str] = set()
    holders_first = [key for start in relies_on for key in _reachable(relies_on, start, seen)]
    taken: set[str] = set()
    for start in reversed(holders_first):
        if step := list(_reachable(borrowers, start, taken)):
            yield step


def _reachable(graph: Graph, start: str, seen: set[str]) -> Iterator[str]:
    """The keys that `start` leads to, the farthest first. It skips those in `seen`, and adds the others."""
    if start in seen:
        return
    seen.add(start)
    # A stack, since a chain of conversations can be longer than Python's recursion limit.
    path = [(start, iter(graph[start]))]
    while path:
        key, others = path[-1]
        other = next((each for each in others if each not in seen), None)
        if other is None:
            path.pop()
            yield key
        else:
            seen.add(other)
            path.append((other, iter(graph[other])))
