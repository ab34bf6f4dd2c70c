"""Export each message of an agent's history once, and restore any prompt exactly."""

from freshspan.compaction import mark_compaction
from freshspan.exporter import FreshnessSpanExporter
from freshspan.processor import FreshnessSpanProcessor
from freshspan.restoration import MissingSpansError, restore

__all__ = [
    "FreshnessSpanExporter",
    "FreshnessSpanProcessor",
    "MissingSpansError",
    "mark_compaction",
    "restore",
]
