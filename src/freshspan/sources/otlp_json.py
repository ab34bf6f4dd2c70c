"""Write the SDK's spans as OTLP JSON."""

from collections.abc import Iterable
from typing import IO

from opentelemetry.sdk.trace import ReadableSpan

from freshspan.otlp.json_spans import write_lines
from freshspan.sources.sdk_spans import stored
from freshspan.spans import Span


def write_spans(spans: Iterable[ReadableSpan | Span], stream: IO[str]) -> None:
    """Write OTLP JSON lines, in the order given. Reading them back gives the same spans."""
    write_lines(map(stored, spans), stream)
