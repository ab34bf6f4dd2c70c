"""The order in which conversations can be restored without leaving one that relies on a restored one."""

from collections.abc import Mapping, Set
from graphlib import CycleError, TopologicalSorter


def borrowers_first(relies_on: Mapping[str, Set[str]]) -> list[list[str]]:
    """The keys in steps, each before those that it relies on. Keys that rely on each other share a step."""
    # Each step is named after one of its keys.
    step_of = {key: key for key in relies_on}
    while True:
        sorter: TopologicalSorter[str] = TopologicalSorter()
        for key, others in relies_on.items():
            sorter.add(step_of[key], *{step_of[other] for other in others} - {step_of[key]})
        try:
            holders_first = list(sorter.static_order())
            break
        except CycleError as error:
            cycle = error.args[1]
            step_of = {key: cycle[0] if step in cycle else step for key, step in step_of.items()}
    steps: dict[str, list[str]] = {step: [] for step in reversed(holders_first)}
    for key, step in step_of.items():
        steps[step].append(key)
    return list(steps.values())
