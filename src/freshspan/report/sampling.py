"""Choose the spans of a large input that stand for all of it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from math import inf
from random import Random

#: Playing a span to an engine takes about as long as playing this many more of its bytes.
_COST_PER_SPAN = 20_000


def sample(
    conversations: Iterable[Sequence[int]],
    sizes: Mapping[int, int],
    measure: Mapping[int, float],
    least_cost: int,
    may_cut: bool,
) -> dict[int, float]:
    """How many times each chosen span counts, by its number, so that they add up to the same `measure`.

    Spans depend on the earlier ones of their conversation, so whole conversations are chosen, or with
    `may_cut` the start of a long one. Each size class gives a twentieth, and at least `least_cost`.
    """
    classes: dict[int, list[tuple[Sequence[int], int]]] = defaultdict(list)
    for numbers in conversations:
        cost = sum(map(sizes.__getitem__, numbers)) + _COST_PER_SPAN * len(numbers)
        classes[cost.bit_length() // 2].append((numbers, cost))
    weights: dict[int, float] = {}
    for members in classes.values():
        allowance = max(sum(cost for _, cost in members) / 20, least_cost)
        chosen, spent = [], 0
        for numbers, _ in Random(0).sample(members, len(members)):
            limit = spent + allowance if may_cut else inf
            for number in numbers if spent < allowance else ():
                if spent < limit:
                    spent += sizes[number] + _COST_PER_SPAN
                    chosen.append(number)
        total = sum(measure[number] for numbers, _ in members for number in numbers)
        weights |= dict.fromkeys(chosen, total / (sum(map(measure.__getitem__, chosen)) or 1))
    return weights
