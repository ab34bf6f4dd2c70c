"""Lists of numbers and of positions, written as runs."""

from collections.abc import Sequence
from itertools import chain

#: The most items that the lists of one span may have together, and the most pieces that it may name.
MAX_ITEMS = 100_000
#: How many earlier runs a run of numbers may be measured from.
_REACH = 4


def pack_numbers(numbers: Sequence[int]) -> list[int]:
    """Write each run of consecutive numbers as (how many runs back, distance from that run's end, length).

    Edited histories alternate between old and new numbers. Measured from the nearest of the last few
    runs, the distances stay small and repeat, which is what deflate needs.
    """
    packed: list[int] = []
    #: Where the latest runs ended, newest first.
    ends = [0]
    for run in runs_of(numbers):
        distances = [abs(run.start - end) for end in ends]
        back = distances.index(min(distances))
        packed += (back, run.start - ends[back], len(run))
        ends = [run.stop, *ends[: _REACH - 1]]
    return packed


def runs_of(numbers: Sequence[int]) -> list[range]:
    """For 0, 1, 2, 7, 3 they are range(0, 3), range(7, 8) and range(3, 4)."""
    if not numbers:
        return []
    runs, start, stop = [], numbers[0], numbers[0]
    for number in numbers:
        if number != stop:
            runs.append(range(start, stop))
            start = number
        stop = number + 1
    return [*runs, range(start, stop)]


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


def pack_presence(runs: Sequence[range], length: int) -> list[int]:
    """The lengths of the stretches of a list that are present, omitted, present and so on.

    With positions 0, 6 and 7 of 8 present, they are 1, 5 and 2.
    """
    presence, end = [0], 0
    for run in runs:
        if run.start > end:
            presence += (run.start - end, 0)
        presence[-1] += len(run)
        end = run.stop
    return presence if end == length else [*presence, length - end]
