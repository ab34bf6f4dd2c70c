"""Read the spans of a file, one at a time, whichever of the known formats it is in."""

import gzip
import io
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from opentelemetry.sdk.trace import ReadableSpan

from freshspan.sources import jaeger_json, json_stream, otlp_json, phoenix_json
from freshspan.sources.errors import FormatError, SourceError, decoding

STANDARD_INPUT = "-"

_GZIP_FIRST_BYTE = b"\x1f"
#: The Collector's file exporter writes these between the spans if it serves several pipelines.
_OTHER_SIGNALS = ("resourceLogs", "resourceMetrics", "resourceProfiles")
_UNKNOWN = "this is JSON, but not OTLP traces or a download of Phoenix or Jaeger"


def read_spans(path: str | os.PathLike[str]) -> Iterator[ReadableSpan]:
    """Yield the spans of a file in its own order. `-` is standard input.

    It may hold OTLP JSON or a download of Phoenix's or Jaeger's UI, as JSON lines or as one document,
    plain or gzipped. Memory does not grow with its size.

    Raises:
        SourceError: The file cannot be read. The message names the file and the line.
    """
    with opened(path) as file:
        yield from read_stream(file, name_of(path))


def name_of(path: str | os.PathLike[str]) -> str:
    return "standard input" if path == STANDARD_INPUT else os.fspath(path)


@contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """The file's bytes. Failing to open or read it is a `SourceError`."""
    try:
        if path == STANDARD_INPUT:
            yield sys.stdin.buffer
        else:
            with open(path, "rb") as file:
                yield file
    except OSError as error:
        raise SourceError(f"{name_of(path)}: {error.strerror or error}") from None


def read_stream(file: IO[bytes], name: str) -> Iterator[ReadableSpan]:
    """As `read_spans`, from an open file, which stays open."""
    buffered: Any = io.BufferedReader(file)
    raw = gzip.GzipFile(fileobj=buffered) if buffered.peek(1).startswith(_GZIP_FIRST_BYTE) else buffered
    text = io.TextIOWrapper(raw, "utf-8-sig", "surrogateescape")
    try:
        for line, document in json_stream.documents(text):
            with decoding(f"{name}, line {line}"):
                yield from _decode(document)
    except json_stream.BrokenJson as error:
        raise SourceError(f"{name}, {error}") from None
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise SourceError(f"{name}: the gzip data is damaged or cut short") from None
    finally:
        if not file.closed:
            text.detach()
            buffered.detach()


def _decode(document: Any) -> Iterator[ReadableSpan]:
    if isinstance(document, list | Iterator):
        for item in document:
            yield from _decode(item)
    elif not isinstance(document, dict):
        raise FormatError(_UNKNOWN)
    elif "resourceSpans" in document:
        yield from otlp_json.decode_request(document)
    elif "batches" in document:
        # OTLP under the name that Grafana Tempo gives it.
        yield from otlp_json.decode_request({"resourceSpans": document["batches"]})
    elif "resource_spans" in document:
        yield from phoenix_json.decode_otlp_download(document)
    elif phoenix_json.is_span(document):
        yield phoenix_json.decode_span(document)
    elif jaeger_json.is_trace(document):
        yield from jaeger_json.decode_trace(document)
    elif isinstance(document.get("result"), dict) and "resourceSpans" in document["result"]:
        yield from jaeger_json.decode_v3(document)
    elif isinstance(document.get("data"), list | Iterator):
        yield from _decode(document["data"])
    elif document and document.keys().isdisjoint(_OTHER_SIGNALS):
        raise FormatError(_UNKNOWN)
