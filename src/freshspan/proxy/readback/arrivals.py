"""How far the backend has come. All callers share this, as their spans share the backend's queue."""

import math
from collections import deque

PATIENCE_SECONDS = 30.0


class Arrivals:
    def __init__(self) -> None:
        #: How long "lately" is. It shrinks when the proxy is stopping.
        self.patience = PATIENCE_SECONDS
        #: Requests that were last sent at or before this time have been passed by later ones.
        self.passed = -math.inf
        #: When spans appeared, and when they had been sent. Both ascend: an entry is dropped once a span that
        #: was sent earlier appears, so the first entry is always the one that was sent first.
        self._recent: deque[tuple[float, float]] = deque()

    def note(self, sent_at: float, now: float) -> None:
        while self._recent and self._recent[-1][1] >= sent_at:
            self._recent.pop()
        self._recent.append((now, sent_at))

    def earliest_sending(self, now: float) -> float:
        """Of the spans that have appeared lately, when the first was sent. Infinite if there are none."""
        while self._recent and self._recent[0][0] <= now - self.patience:
            self._recent.popleft()
        return self._recent[0][1] if self._recent else math.inf
