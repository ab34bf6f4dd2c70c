"""Export each message of an agent's history once, and restore any prompt exactly."""

from freshspan.compaction import mark_compaction
from freshspan.exporter import FreshnessSpanExporter
from freshspan.instrumentation import agent, instrument, uninstrument
from freshspan.lifetimes import annotate, assemble, prune
from freshspan.processor import FreshnessSpanProcessor
from freshspan.restoration import MissingSpansError, restore

__all__ = [
    "FreshnessSpanExporter",
    "FreshnessSpanProcessor",
    "MissingSpansError",
    "agent",
    "annotate",
    "assemble",
    "instrument",
    "mark_compaction",
    "prune",
    "restore",
    "uninstrument",
]
