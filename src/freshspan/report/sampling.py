"""Choose the spans of a large input that stand for all of it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from random import Random

#: Playing a span to an engine takes about as long as playing this many more of its bytes.
_COST_PER_SPAN = 20_000
_ONE_IN = 20
#: An exact figure is better than an estimate, unless that is at least this much quicker.
_LEAST_GAIN = 1.5


def sample(
    conversations: Iterable[Sequence[int]],
    sizes: Mapping[int, int],
    measure: Mapping[int, float],
    least_cost: int,
    *,
    may_cut: bool,
) -> dict[int, float]:
    """How many times each chosen span counts, by its number, so that they add up to the same `measure`.

    Spans depend on the earlier ones of their conversation, so whole conversations are chosen, or with
    `may_cut` the start of a long one. Each size class gives a twentieth, and at least `least_cost`.
    """
    costs = {number: size + _COST_PER_SPAN for number, size in sizes.items()}
    classes: dict[int, list[Sequence[int]]] = defaultdict(list)
    for numbers in conversations:
        # Within a class, costs differ by less than four times.
        classes[_total(costs, numbers).bit_length() // 2].append(numbers)

    weights: dict[int, float] = {}
    for members in classes.values():
        everything = [number for numbers in members for number in numbers]
        cost = _total(costs, everything)
        allowance = max(cost // _ONE_IN, least_cost)
        is_worth_sampling = cost > _LEAST_GAIN * allowance
        chosen = _choose(members, costs, allowance, may_cut) if is_worth_sampling else everything
        of_all = sum(measure[number] for number in everything)
        of_chosen = sum(measure[number] for number in chosen)
        weights.update(dict.fromkeys(chosen, of_all / (of_chosen or 1)))
    return weights


def weighed(sizes: Mapping[int, int], weights: Mapping[int, float]) -> int:
    """The size of the whole input, from those of a sample."""
    return round(sum(size * weights[number] for number, size in sizes.items()))


def _choose(
    conversations: list[Sequence[int]], costs: Mapping[int, int], allowance: int, may_cut: bool
) -> list[int]:
    chosen: list[int] = []
    spent = 0
    for numbers in Random(0).sample(conversations, len(conversations)):
        if spent >= allowance:
            break
        taken = _start_of(numbers, costs, allowance) if may_cut else numbers
        chosen += taken
        spent += _total(costs, taken)
    return chosen


def _start_of(numbers: Sequence[int], costs: Mapping[int, int], allowance: int) -> Sequence[int]:
    spent = 0
    for count, number in enumerate(numbers, 1):
        spent += costs[number]
        if spent >= allowance:
            return numbers[:count]
    return numbers


def _total(costs: Mapping[int, int], numbers: Iterable[int]) -> int:
    return sum(costs[number] for number in numbers)
