"""Bound stored spans."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from freshspan.engine import Options
from freshspan.report.replay import Replay
from freshspan.report.spool import Spool
from freshspan.restoring import is_bounded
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
    """Replace each span of the spool by its bounded form. A file loses no request, so nothing is resent."""
    outcome = Outcome()
    for number, span, _, (exported,) in Replay(spool, [replace(options, resend=False)]).play(spool.span):
        size = span_size(span)
        outcome.spans += 1
        outcome.bytes_before += size
        if exported[-1] is span:
            outcome.already_bounded += is_bounded(span)
            outcome.bytes_after += size
        else:
            spool.replace(number, exported)
            outcome.bounded += 1
            outcome.bytes_after += sum(map(span_size, exported))
        on_progress(outcome.spans)
    return outcome
