"""Read spans from files, Phoenix and Jaeger. See docs/reading-traces.md.

The names here take and give the SDK's spans. The modules behind them work on `freshspan.spans.Span`.
A new file format is a row in `files/documents.py`, and a new backend a subclass of `server.Server`.
"""

from freshspan.sources.errors import SourceError
from freshspan.sources.files.reading import read_spans
from freshspan.sources.jaeger.server import Jaeger
from freshspan.sources.otlp_json import write_spans
from freshspan.sources.phoenix.client import restore_span_dicts
from freshspan.sources.phoenix.dataframe import restore_dataframe
from freshspan.sources.phoenix.server import Phoenix

__all__ = [
    "Jaeger",
    "Phoenix",
    "SourceError",
    "read_spans",
    "restore_dataframe",
    "restore_span_dicts",
    "write_spans",
]
