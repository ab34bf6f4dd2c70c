"""Whether bounding pays. Its attributes cost bytes and its work time, and some traffic never repeats."""

from freshspan.spans import Span
from freshspan.spans.sizes import span_size

#: Spans may grow by this share of their bytes, after a first allowance.
_SHARE, _FIRST_CREDIT = 0.01, 2_000
#: Only recent traffic counts, so credit and debt both have a limit. The debt is that of about 1,000 calls.
_MAX_CREDIT, _MAX_DEBT = 100_000, 250_000
#: Without credit, a span also pays for the time that it takes. Tiny chats about break even in bytes.
_WORK_BYTES = 150

# What goes as it came: in debt, and in a hurry.
_TINY_BYTES, _SMALL_BYTES, _FEW_ATTRIBUTES = 4096, 8192, 64
#: In a hurry large spans go too, once this many in a row have gained little. A few show when that changes.
_IN_VAIN_SPANS, _PROBE_EVERY = 64, 8


class Budget:
    """Threads share it without a lock: a lost update costs a few bytes."""

    def __init__(self) -> None:
        self._credit: float = _FIRST_CREDIT
        self._in_vain = self._passed = 0

    @property
    def may_grow(self) -> bool:
        """Whether to number pieces that may never be seen again."""
        return self._credit > 0

    def passes_first_call(self, saved: int, size: int) -> bool:
        """Whether a fresh call goes as it came, since conversations have lately ended there."""
        return self._credit < -_MAX_DEBT and -saved > _SHARE * size

    def passes(self, span: Span, in_a_hurry: bool) -> int | None:
        """The span's size if it would gain so little that it is to go as it came."""
        if in_a_hurry and self._in_vain > _IN_VAIN_SPANS:
            self._passed += 1
            if self._passed % _PROBE_EVERY:
                return span_size(span)
        if not (in_a_hurry or self._credit < -_MAX_DEBT) or len(span.attributes) > _FEW_ATTRIBUTES:
            return None
        if (size := span_size(span)) > (_SMALL_BYTES if in_a_hurry else _TINY_BYTES):
            return None
        self._credit = min(self._credit + _SHARE * size, _MAX_CREDIT)
        return size

    def note(self, saved: int, size: int) -> None:
        """A span was drafted to this size. What it saved may be negative."""
        self._in_vain = self._in_vain + 1 if 3 * saved < size else 0
        gain = saved + _SHARE * size - (_WORK_BYTES if self._credit < 0 else 0)
        self._credit = max(min(self._credit + gain, _MAX_CREDIT), -1.1 * _MAX_DEBT)
