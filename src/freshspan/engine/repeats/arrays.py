"""Choose which repeated items an array loses."""

from collections.abc import Sequence
from itertools import groupby

from freshspan.engine.repeats.lines import KEY_BEGINS, inside_keys
from freshspan.layout.pieces.splitting import Split

#: An array whose items are shorter than this on average may be the lines of a text.
_LINE_BYTES = 200


def runs_to_drop(text: bytes, split: Split, repeats: Sequence[bool], min_bytes: int) -> list[range]:
    """The runs of items to leave out, given which of the items before the last may go."""
    if not any(repeats):
        return []
    separators = split.gaps_in(text)[1:-1]
    # A shape names one separator, which is put back after each dropped item.
    may_go = [is_repeat and gap == separators[0] for is_repeat, gap in zip(repeats, separators, strict=True)]
    if len(text) < _LINE_BYTES * len(split.children) and KEY_BEGINS in text:
        may_go = _outside_keys(may_go, split)

    runs, start = [], 0
    for goes, run in groupby(may_go):
        end = start + len(list(run))
        if goes and sum(map(len, split.children[start:end])) >= min_bytes:
            runs.append(range(start, end))
        start = end
    return runs


def _outside_keys(may_go: list[bool], split: Split) -> list[bool]:
    """A private key may be an array of lines. With some gone, a redactor would not know the rest."""
    is_open_after = inside_keys([bytes(line) for line in split.children])
    is_open_before = [False, *is_open_after]
    return [goes and not (is_open_before[at] or is_open_after[at]) for at, goes in enumerate(may_go)]
