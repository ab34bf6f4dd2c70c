"""Under a backlog, spend time only on spans that gain much, so that the queue does not overflow."""

from freshspan.engine.budget import is_smaller_than
from freshspan.spans import Span

_SMALL_BYTES = 8192
#: Stop bounding large spans too after this many poor results in a row, and then try only every 8th.
_MAX_POOR_RESULTS = 64
_TRY_EVERY = 8


class Triage:
    """Threads share it without a lock: a lost update costs a few bytes."""

    def __init__(self) -> None:
        self._poor_results = 0
        self._spans_since_giving_up = 0

    def skips_span(self, span: Span) -> bool:
        """Whether the span is to go as it came. Ask only while there is a backlog."""
        if self._poor_results > _MAX_POOR_RESULTS:
            self._spans_since_giving_up += 1
            if self._spans_since_giving_up % _TRY_EVERY:
                return True
        return is_smaller_than(span, _SMALL_BYTES)

    def note_drafted(self, saved: int, size: int) -> None:
        """A result is poor if the span lost less than a quarter of its bytes."""
        if 3 * saved < size:
            self._poor_results += 1
        else:
            self._poor_results = 0
