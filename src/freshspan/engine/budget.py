"""Stop bounding where it costs more than it saves, as it does on tiny chats and on text that never repeats.

The budget is an account in bytes. Each span pays in what it saved, and an allowance of 1% of its size. A span
that grew, by freshspan's own attributes, draws on it. While the account is deep in debt, tiny spans go as
they came. Their allowance slowly pays the debt off, so bounding is tried again now and then.
"""

from freshspan.spans import Span
from freshspan.spans.sizes import span_size

_ALLOWANCE = 0.01
_OPENING_BALANCE = 2_000
#: Only recent traffic should count, so the balance has a limit either way.
_MAX_BALANCE, _MIN_BALANCE = 100_000, -275_000
#: About 1,000 calls that gain nothing bring the balance down to this.
_DEEP_DEBT = -250_000
#: Tiny chats about break even in bytes. So in debt a span also pays this much for the time that it takes.
_WORK_BYTES = 150

_TINY_BYTES = 4096
#: A span with more attributes has a history worth cutting, and is not even measured.
_FEW_ATTRIBUTES = 64


class Budget:
    """Threads share it without a lock: a lost update costs a few bytes."""

    def __init__(self) -> None:
        self._balance: float = _OPENING_BALANCE

    @property
    def may_grow(self) -> bool:
        """Whether to number pieces that may never be seen again."""
        return self._balance > 0

    def skips_span(self, span: Span) -> bool:
        """Whether the span is to go as it came, without a try."""
        return self._balance < _DEEP_DEBT and is_smaller_than(span, _TINY_BYTES)

    def skips_first_call(self, saved: int, size: int) -> bool:
        """Whether a fresh call that would grow goes as it came. Conversations have lately ended there."""
        return self._balance < _DEEP_DEBT and -saved > _ALLOWANCE * size

    def note_skipped(self, size: int) -> None:
        self._pay_in(_ALLOWANCE * size)

    def note_drafted(self, saved: int, size: int) -> None:
        """A span was drafted to this size. What it saved may be negative."""
        work = _WORK_BYTES if self._balance < 0 else 0
        self._pay_in(saved + _ALLOWANCE * size - work)

    def _pay_in(self, amount: float) -> None:
        self._balance = min(max(self._balance + amount, _MIN_BALANCE), _MAX_BALANCE)


def is_smaller_than(span: Span, max_bytes: int) -> bool:
    return len(span.attributes) <= _FEW_ATTRIBUTES and span_size(span) <= max_bytes
