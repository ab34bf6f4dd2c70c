"""Tell by its opening bytes how a file is compressed and what is in it."""

import gzip
import io
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

from freshspan.sources.errors import SourceError, decoding
from freshspan.sources.files import clickhouse_tables, documents, json_stream, protobuf_files
from freshspan.sources.files.other_signals import Skipped
from freshspan.spans import Span

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_COMPRESSIONS: dict[str, tuple[bytes, Callable[..., Any]]] = {
    "gzip": (b"\x1f\x8b", gzip.open),
    "zstd": (b"\x28\xb5\x2f\xfd", zstd.open),
    "xz": (b"\xfd7zXZ", lzma.open),
}
_DAMAGE = (EOFError, gzip.BadGzipFile, zlib.error, zstd.ZstdError, lzma.LZMAError)
#: The first byte of a big-endian length below 150 MB, which no text starts with.
_FRAMED = re.compile(rb"[\x00-\x08]")
#: A request's first tag is a line feed. JSON may start so too, but never has the tags that soon follow.
_PROTOBUF = re.compile(rb"\n[^\x10\x12]{0,1000}[\x10\x12]")
#: The Collector compresses inside its frames, and people compress the whole file again.
_MAX_LAYERS = 4
_PARQUET = b"PAR1"
_CONVERT_PARQUET = "save it as JSON lines, for example with `clickhouse local --copy < FILE > spans.jsonl`"


def read_stream(file: IO[bytes], name: str, skipped: Skipped | None = None) -> Iterator[Span]:
    """The spans of an open file, which stays open. `name` is for messages."""
    return _read_layer(file, name, skipped or Skipped(), 0)


def _read_layer(file: IO[bytes], name: str, skipped: Skipped, layers: int) -> Iterator[Span]:
    """`layers` is how many compressions and frames lie around this file."""
    if layers > _MAX_LAYERS:
        raise SourceError(f"{name}: this is compressed or framed too many times over")
    buffered: Any = io.BufferedReader(file)  # type: ignore[type-var,unused-ignore]
    try:
        yield from _read_bytes(buffered, name, skipped, layers + 1)
    finally:
        if not file.closed:
            buffered.detach()


def _read_bytes(file: Any, name: str, skipped: Skipped, layers: int) -> Iterator[Span]:
    opening = file.peek(1024)
    for compression, (magic, decompressed) in _COMPRESSIONS.items():
        if opening.startswith(magic):
            try:
                with decompressed(file) as inner:
                    yield from _read_layer(inner, name, skipped, layers)
            except _DAMAGE:
                raise SourceError(f"{name}: the {compression} data is damaged or cut short") from None
            return
    if opening.startswith(_PARQUET):
        raise SourceError(f"{name}: Parquet is not read; {_CONVERT_PARQUET}")
    if _FRAMED.match(opening):
        for where, frame in protobuf_files.frames(file, name):
            yield from _read_layer(io.BytesIO(frame), where, skipped, layers)
    elif _PROTOBUF.match(opening):
        yield from protobuf_files.read_requests(file, name)
    elif separator := clickhouse_tables.separator_of(opening):
        yield from clickhouse_tables.read_table(file, name, opening, separator)
    else:
        for line, document in json_stream.documents(file, name):
            with decoding(f"{name}, line {line}"):
                yield from documents.decode(document, skipped)
