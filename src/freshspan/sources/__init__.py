"""Read spans from files, Phoenix and Jaeger, as they were exported. See docs/reading-traces.md."""

from freshspan.sources.errors import SourceError

__all__ = ["SourceError"]
