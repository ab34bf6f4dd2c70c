"""Export each message of an agent's history once, and restore any prompt exactly."""

from freshspan.lifetimes import annotate, assemble, prune
from freshspan.restoring import MissingSpansError
from freshspan.sdk.agents import agent
from freshspan.sdk.compaction import mark_compaction
from freshspan.sdk.exporter import FreshnessSpanExporter
from freshspan.sdk.processor import FreshnessSpanProcessor
from freshspan.sdk.spans import restore
from freshspan.sdk.switch import instrument, uninstrument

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
