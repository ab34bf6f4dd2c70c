"""Rebuild the original spans from bounded ones. It never guesses: what is not there is reported."""

from freshspan.restoring.archive import Archive, as_incomplete, group_of, is_bounded, is_history_span
from freshspan.restoring.holders import holders_of
from freshspan.restoring.results import ListState, MissingSpansError, Restored

__all__ = [
    "Archive",
    "ListState",
    "MissingSpansError",
    "Restored",
    "as_incomplete",
    "group_of",
    "holders_of",
    "is_bounded",
    "is_history_span",
]
