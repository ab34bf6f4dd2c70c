"""Let the threads that restore replies compute one at a time.

Python runs one thread at a time anyway, and each further busy thread takes time from the event loop, which
takes in the spans. So every read has a thread of its own, where it may wait as long as its lookups take, but
only the thread whose turn it is computes. What reads share therefore needs no other lock.

It must have none: a thread that waits for a lock in its turn stops all reads for good. Before Python 3.12,
`functools.cached_property` hides such a lock, so it must not be put on anything that looks up or pauses.
"""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

#: How long a thread computes before it lets the next one in line have a go.
_TURN_SECONDS = 0.01


class Turns:
    """A lock that is handed on in the order in which it was asked for, which Python's own is not."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        #: The thread whose turn it is, and then those that wait.
        self._line: deque[threading.Event] = deque()
        self._began = 0.0

    @contextmanager
    def taken(self) -> Iterator[None]:
        self._take()
        try:
            yield
        finally:
            self._hand_on()

    @contextmanager
    def given_up(self) -> Iterator[None]:
        """For the thread whose turn it is, while it waits for something else."""
        self._hand_on()
        try:
            yield
        finally:
            self._take()

    def pause(self) -> None:
        """Go to the end of the line, if the turn has lasted long enough."""
        if time.monotonic() - self._began > _TURN_SECONDS:
            self._hand_on()
            self._take()

    def _take(self) -> None:
        is_due = threading.Event()
        with self._lock:
            self._line.append(is_due)
            if len(self._line) == 1:
                is_due.set()
        is_due.wait()
        self._began = time.monotonic()

    def _hand_on(self) -> None:
        with self._lock:
            self._line.popleft()
            if self._line:
                self._line[0].set()
