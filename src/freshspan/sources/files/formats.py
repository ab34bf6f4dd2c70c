"""Tell file formats apart: first by the opening bytes, then by the members of each JSON document."""

import gzip
import io
import json
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

from freshspan.otlp import json_spans
from freshspan.otlp.json_messages import FormatError
from freshspan.sources.errors import SourceError, decoding
from freshspan.sources.files import console_json, json_stream, protobuf_files
from freshspan.sources.jaeger import jaeger_json
from freshspan.sources.phoenix import phoenix_json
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

#: For each format of JSON, the members that tell it, and its decoder.
_DOCUMENTS: list[tuple[set[str], Callable[[Any], Iterable[Span]]]] = [
    ({"resourceSpans"}, json_spans.decode_request),
    ({"batches"}, json_spans.decode_request),  # Tempo
    ({"resource_spans"}, phoenix_json.decode_otlp_download),
    ({"context", "span_kind"}, lambda span: [phoenix_json.decode_saved_span(span)]),
    ({"context.span_id"}, phoenix_json.decode_saved_dataframe),
    ({"traceID", "spans"}, jaeger_json.decode_trace),
    ({"context", "start_time", "attributes"}, lambda span: [console_json.decode_span(span)]),
    ({"span_id", "start_time", "attributes"}, lambda span: [console_json.decode_span(span)]),
]
#: Members under which APIs and people put any of those.
_WRAPPERS = ("data", "trace", "traces", "spans")
#: The Collector and the console exporters write logs and metrics between the spans.
_OTHER_SIGNALS = {
    *("resourceLogs", "resourceMetrics", "resourceProfiles"),
    *("resource_logs", "resource_metrics", "severity_number"),
}
_UNKNOWN = "this is JSON, but not OTLP traces, console output, or spans saved from Phoenix, Jaeger or Tempo"


def read_stream(file: IO[bytes], name: str, layers: int = 0) -> Iterator[Span]:
    """The spans of an open file, which stays open. `name` is for messages."""
    if layers > _MAX_LAYERS:
        raise SourceError(f"{name}: this is compressed or framed too many times over")
    buffered: Any = io.BufferedReader(file)  # type: ignore[type-var,unused-ignore]
    try:
        yield from _read_bytes(buffered, name, layers + 1)
    finally:
        if not file.closed:
            buffered.detach()


def _read_bytes(file: Any, name: str, layers: int) -> Iterator[Span]:
    opening = file.peek(1024)
    for compression, (magic, decompressed) in _COMPRESSIONS.items():
        if opening.startswith(magic):
            try:
                with decompressed(file) as inner:
                    yield from read_stream(inner, name, layers)
            except _DAMAGE:
                raise SourceError(f"{name}: the {compression} data is damaged or cut short") from None
            return
    if _FRAMED.match(opening):
        for where, frame in protobuf_files.frames(file, name):
            yield from read_stream(io.BytesIO(frame), where, layers)
    elif _PROTOBUF.match(opening):
        yield from protobuf_files.read_requests(file, name)
    else:
        for line, document in json_stream.documents(file, name):
            with decoding(f"{name}, line {line}"):
                yield from _decode(document)


def _decode(document: Any) -> Iterator[Span]:
    if isinstance(document, list | Iterator):
        for item in document:
            # `to_json` gives a text, and a list of those is often saved as it is.
            yield from _decode(json.loads(item) if isinstance(item, str) and item[:1] == "{" else item)
        return
    if not isinstance(document, dict):
        raise FormatError(_UNKNOWN)
    for members, decode in _DOCUMENTS:
        if members <= document.keys():
            yield from decode(document)
            return
    if isinstance(document.get("result"), dict) and "resourceSpans" in document["result"]:
        yield from jaeger_json.decode_v3(document)
    elif wrapper := next((name for name in _WRAPPERS if document.get(name) is not None), None):
        yield from _decode(document[wrapper])
    elif document and _OTHER_SIGNALS.isdisjoint(document):
        raise FormatError(_UNKNOWN)
