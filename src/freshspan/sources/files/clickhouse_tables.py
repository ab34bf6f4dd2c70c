"""ClickHouse's exports with a row a line: TSV, CSV and `JSONCompactEachRow`, with or without a header."""

import csv
import io
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from typing import IO, Any

from freshspan.sources.errors import SourceError, decoding
from freshspan.sources.files import clickhouse_rows, json_stream
from freshspan.spans import Span

#: A line of column names, with these two among them.
_HEADER = re.compile(rb'(?=[^\n{]*\bTraceId\b)(?=[^\n{]*\bSpanId\b)\[?"?[A-Za-z.]+"?([,;\t])')
#: Without a header, a row starts with its time and its trace id.
_FIRST_ROW = re.compile(rb'\[?"?[0-9]{4}-[0-9-]{5}[ T][0-9:.]+Z?"?([,;\t]) ?"?[0-9a-f]{32}\b')
#: What the second line has for `SpanId` in the formats `...WithNamesAndTypes`.
_ID_TYPE = re.compile(r"(LowCardinality\(|Nullable\(|Fixed)?String")
_LARGEST_CELL = 2**31 - 1

#: A row's cells, and the line that it ends on.
_Rows = Generator[tuple[int, Sequence[Any]], None, None]


def separator_of(opening: bytes) -> str | None:
    """What stands between the cells, if a file that opens so is such a table."""
    first_line = _start_of(opening)
    match = _HEADER.match(first_line) or _FIRST_ROW.match(first_line)
    return match[1].decode() if match else None


def _start_of(opening: bytes) -> bytes:
    return opening.removeprefix(b"\xef\xbb\xbf").lstrip()


def read_table(file: IO[bytes], name: str, opening: bytes, separator: str) -> Iterator[Span]:
    is_json = _start_of(opening).startswith(b"[")
    rows = _json_rows(file, name) if is_json else _text_rows(file, name, separator)
    # Even after an error, the rows must let go of the file before its owner does.
    with closing(rows):
        yield from _decode(rows, name)


def _decode(rows: _Rows, name: str) -> Iterator[Span]:
    names: Sequence[str] = clickhouse_rows.COLUMNS
    for line, cells in rows:
        with decoding(f"{name}, line {line}"):
            if "SpanId" in cells and "TraceId" in cells:
                # Files that were joined have a header in the middle, too.
                names = cells
            elif len(cells) > 1 and any(cells):
                row = clickhouse_rows.named(names, cells)
                if not _ID_TYPE.match(row["SpanId"]):
                    yield clickhouse_rows.decode_row(row)


def _json_rows(file: IO[bytes], name: str) -> _Rows:
    for line, document in json_stream.documents(file, name):
        yield line, json_stream.in_memory(document)


def _text_rows(file: IO[bytes], name: str, separator: str) -> _Rows:
    text = io.TextIOWrapper(file, "utf-8-sig", newline="")
    try:
        yield from _tsv_rows(text) if separator == "\t" else _csv_rows(text, separator)
    except UnicodeDecodeError:
        raise SourceError(f"{name}: not UTF-8 text") from None
    except csv.Error as error:
        raise SourceError(f"{name}: not valid CSV ({error})") from None
    finally:
        if not file.closed:
            text.detach()


def _csv_rows(text: IO[str], separator: str) -> _Rows:
    csv.field_size_limit(_LARGEST_CELL)
    reader = csv.reader(text, delimiter=separator, strict=True)
    for cells in reader:
        yield reader.line_num, cells


def _tsv_rows(text: IO[str]) -> _Rows:
    for number, line in enumerate(text, 1):
        yield number, [_tsv_cell(cell) for cell in line.rstrip("\r\n").split("\t")]


def _tsv_cell(cell: str) -> str:
    """Only plain strings are escaped as a whole. In a map or an array, each string is escaped by itself."""
    return cell if cell.startswith(("{'", "['", "[{", "[(")) else clickhouse_rows.unescaped(cell)
