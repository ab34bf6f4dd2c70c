"""Make one call of one of freshspan's functions raise an error."""

import inspect
import sys
import threading
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import freshspan

SOURCE = Path(freshspan.__file__).parent
#: The error's text, which no log may hold.
SECRET = "private words"


class Saboteur:
    """Counts calls by place, which is a function, its caller, and the caller's line.

    `target` is the place and the count of the call that is to fail. `spared` names functions that never
    do, as in {"sdk/pipeline.py": {"export"}}.
    """

    def __init__(self, target=None, spared=None):
        self.target, self.calls, self.has_struck = target, Counter(), False
        self._source = str(SOURCE)
        self._spared = {
            (str(SOURCE / file), name) for file, names in (spared or {}).items() for name in names
        }

    def _on_call(self, frame, event, argument):
        code = frame.f_code
        if not code.co_filename.startswith(self._source) or self.has_struck:
            return
        # A generator is also entered to be closed, and comprehensions are functions only in older Pythons.
        if code.co_flags & inspect.CO_GENERATOR or code.co_name.endswith("comp>"):
            return
        if (code.co_filename, code.co_name) in self._spared:
            return
        place = code, frame.f_back.f_code, frame.f_back.f_lineno
        self.calls[place] += 1
        if (place, self.calls[place]) == self.target:
            self.has_struck = True
            raise RuntimeError(SECRET)

    @contextmanager
    def at_work(self):
        before = sys.gettrace()
        sys.settrace(self._on_call)
        threading.settrace(self._on_call)
        try:
            yield
        finally:
            sys.settrace(before)
            threading.settrace(before)
