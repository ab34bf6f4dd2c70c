"""Lists of numbers and of positions, written as runs."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain

#: The most items that the lists of one span may have together, and the most pieces that it may name.
MAX_ITEMS = 100_000
#: How many earlier runs a run of numbers may be measured from.
_REACH = 4
_FAR = -(2**29)


def pack_numbers(numbers: Sequence[int]) -> list[int]:
    """Write each run of consecutive numbers as (how many runs back, distance from that run's end, length).

    Edited histories alternate between old and new numbers. Measured from the nearest of the last few
    runs, the distances stay small and repeat, which is what deflate needs.
    """
    if not numbers:
        return []
    if numbers[-1] - numbers[0] == len(numbers) - 1 and numbers == list(
        range(numbers[0], numbers[0] + len(numbers))
    ):
        return [0, numbers[0], len(numbers)]
    packed: list[int] = []
    # Where the last four runs ended, newest first.
    first, second, third, fourth = 0, _FAR, _FAR, _FAR
    start = end = numbers[0]
    for number in (*numbers, -1):
        if number == end:
            end += 1
            continue
        back, distance = 0, start - first
        if distance:
            if abs(start - second) < abs(distance):
                back, distance = 1, start - second
            if abs(start - third) < abs(distance):
                back, distance = 2, start - third
            if abs(start - fourth) < abs(distance):
                back, distance = 3, start - fourth
        packed += (back, distance, end - start)
        first, second, third, fourth = end, first, second, third
        start, end = number, number + 1
    return packed


def unpack_runs(packed: Sequence[int]) -> list[range]:
    runs: list[range] = []
    ends = [0]
    for back, distance, length in zip(packed[::3], packed[1::3], packed[2::3], strict=True):
        if not (0 <= back < len(ends) and 0 < length <= MAX_ITEMS and ends[back] + distance >= 0):
            raise ValueError("not a run")
        runs.append(range(ends[back] + distance, ends[back] + distance + length))
        ends = [runs[-1].stop, *ends[: _REACH - 1]]
    return runs


def unpack_numbers(packed: Sequence[int]) -> list[int]:
    return list(chain.from_iterable(unpack_runs(packed)))


@lru_cache(maxsize=4)
def pack_presence(positions: Sequence[int], length: int) -> tuple[Sequence[range], list[int]]:
    """Ascending positions in a list of this length: as runs, and as the inverse of `ListLayout.present`.

    Remembered, because the forms of one history mostly keep the same positions.
    """
    runs, presence = [], [0]
    start = stop = 0
    for position in positions:
        if position != stop:
            runs.append(range(start, stop))
            presence[-1:] = (stop - start, position - stop, 0)
            start = position
        stop = position + 1
    runs.append(range(start, stop))
    presence[-1] = stop - start
    return tuple(filter(None, runs)), presence if stop == length else [*presence, length - stop]
