"""Log each cause of trouble once, and never with content."""

import logging
import traceback
from pathlib import PurePath

logger = logging.getLogger("freshspan")


class Problems:
    def __init__(self) -> None:
        self._seen: set[str] = set()

    def warn(self, message: str) -> None:
        self._log(logging.WARNING, message)

    def unexpected(self, consequence: str, error: Exception) -> None:
        """A fault of ours. An exception's text may quote a message, so only its type and place are told."""
        frame = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{PurePath(frame.filename).name}:{frame.lineno}"
        self._log(logging.ERROR, f"unexpected {type(error).__name__} at {where}; {consequence}")

    def _log(self, level: int, message: str) -> None:
        if message not in self._seen:
            self._seen.add(message)
            # An attribute's name may hold a lone surrogate, which a log file could not take.
            logger.log(level, "%s (logged once)", message.encode(errors="backslashreplace").decode())
