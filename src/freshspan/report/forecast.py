"""What the spans would weigh under other options, found by playing them, or a sample of a large input."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from random import Random
from typing import NamedTuple

from freshspan.engine import Options
from freshspan.report.replay import Replay
from freshspan.report.spool import Spool
from freshspan.spans import Span
from freshspan.spans.sizes import span_size

#: Playing a span takes about as long as playing this many more of its bytes.
_COST_PER_SPAN = 20_000
#: Up to this cost every span is played.
_SMALL_INPUT = 24_000_000
#: Of a larger input, each size class of conversations gives this share, or this cost if that is more.
_SHARE, _LEAST_COST = 1 / 40, 4_000_000


class Measured(NamedTuple):
    """A span, by its number in the spool."""

    number: int
    whole_size: int
    #: Under `turn` with no catch-ups, or as it is if it is bounded already.
    bounded_size: int

    @property
    def cost(self) -> int:
        return self.whole_size + _COST_PER_SPAN


class Forecast:
    """A sample of whole conversations, from each size class, and the start of any that is too long.

    What is known of every span is its bounded size. A class is scaled by how the sample compares with that.
    """

    def __init__(self, spool: Spool, conversations: Iterable[Sequence[Measured]]) -> None:
        self._spool = spool
        classes: dict[int, list[Sequence[Measured]]] = defaultdict(list)
        for conversation in conversations:
            classes[_cost(conversation).bit_length() // 2].append(conversation)
        costs = [sum(map(_cost, members)) for members in classes.values()]
        #: For each span of the sample, how many times it counts.
        self.weights: dict[int, float] = {}
        for members, cost in zip(classes.values(), costs, strict=True):
            allowance = cost if sum(costs) <= _SMALL_INPUT else max(cost * _SHARE, _LEAST_COST)
            sample = list(_sample(members, allowance))
            weight = sum(map(_bounded_size, members)) / _bounded_size(sample)
            self.weights |= {each.number: weight for each in sample}

    def sizes(self, options: Sequence[Options], load: Callable[[int], Span | None]) -> list[int]:
        """The size of all the spans under each of `options`. `load` gives a span whole."""
        totals = [0.0] * len(options)
        for played in Replay(self._spool, options).play(lambda n: load(n) if n in self.weights else None):
            for at, exported in enumerate(played.exported):
                totals[at] += self.weights[played.number] * sum(map(span_size, exported))
        return list(map(round, totals))


def _sample(conversations: list[Sequence[Measured]], allowance: float) -> Iterator[Measured]:
    spent = 0
    for conversation in Random(0).sample(conversations, len(conversations)):
        limit = spent + allowance
        for span in conversation:
            if spent < limit:
                spent += span.cost
                yield span
        if spent >= allowance:
            return


def _cost(spans: Iterable[Measured]) -> int:
    return sum(span.cost for span in spans)


def _bounded_size(spans: Iterable[Measured]) -> int:
    return sum(span.bounded_size for span in spans)
