"""Remember what was delivered shortly before a backend failed, since a crash may have taken it."""

import math

from msgspec import Struct

#: Phoenix under load stores a span about this long after it has answered.
PERIOD_SECONDS = 60


class Lately(Struct, gc=False):
    """The lowest number noted in the last one or two periods. It takes no more memory for more notes."""

    period_began: float = -math.inf
    in_this_period: float = math.inf
    in_last_period: float = math.inf

    def note(self, number: int, now: float) -> None:
        if now - self.period_began >= PERIOD_SECONDS:
            self.in_last_period = self.lowest(now)
            self.period_began, self.in_this_period = now, math.inf
        self.in_this_period = min(self.in_this_period, number)

    def lowest(self, as_of: float) -> float:
        """Infinity if nothing was noted lately."""
        age = as_of - self.period_began
        if age >= 2 * PERIOD_SECONDS:
            return math.inf
        if age >= PERIOD_SECONDS:
            return self.in_this_period
        return min(self.in_this_period, self.in_last_period)
