"""Bound stored spans."""

from collections.abc import Callable
from dataclasses import dataclass

from freshspan.engine.options import Options
from freshspan.layout.attributes import FRESHNESS
from freshspan.report.replay import replay
from freshspan.report.spool import Spool
from freshspan.spans.sizes import span_size


@dataclass
class Outcome:
    """Each distinct span counts once. Sizes are OTLP protobuf bytes."""

    spans: int = 0
    bounded: int = 0
    already_bounded: int = 0
    bytes_before: int = 0
    bytes_after: int = 0


def bound_spool(spool: Spool, options: Options, on_progress: Callable[[int], None]) -> Outcome:
    """Replace each span of the spool by what the live processor would have exported for it."""
    outcome = Outcome()
    for played in replay(spool, [options]):
        (exported,), size = played.exported, span_size(played.span)
        outcome.spans += 1
        outcome.bytes_before += size
        if exported[-1] is played.span:
            outcome.already_bounded += FRESHNESS in played.span.attributes
            outcome.bytes_after += size
        else:
            spool.replace(played.entry.id, exported)
            outcome.bounded += 1
            outcome.bytes_after += sum(map(span_size, exported))
        on_progress(outcome.spans)
    return outcome
