"""Read the spans of a file, one at a time, whichever of the known formats it is in."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from opentelemetry.sdk.trace import ReadableSpan

from freshspan.sources.errors import SourceError
from freshspan.sources.files.formats import read_stream
from freshspan.sources.sdk_spans import readable
from freshspan.spans import Span

STANDARD_INPUT = "-"


def read_spans(path: str | os.PathLike[str]) -> Iterator[ReadableSpan]:
    """Yield the spans of a file in its own order. `-` is standard input.

    docs/reading-traces.md lists the formats. Memory does not grow with the number of spans.

    Raises:
        SourceError: The file cannot be read. The message names the file and the line.
    """
    yield from map(readable, read_file(path))


def read_file(path: str | os.PathLike[str]) -> Iterator[Span]:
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
