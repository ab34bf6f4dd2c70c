"""The JSON documents of a text, with their line numbers, in little memory however large they are.

A span's resource may stand after it in a document, so spans cannot be handed out as they are met.
The arrays of a large document wait in a temporary file instead, and come back as iterators.
"""

import io
import json
import marshal
import re
from collections.abc import Iterator
from contextlib import suppress
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from freshspan.otlp.json_spans import RESOURCES, SCOPES
from freshspan.sources.errors import SourceError, no_room

#: The members that lead from a document to its spans, in all formats.
_ENVELOPE = frozenset({"result", "data", "trace", "traces", *RESOURCES, *SCOPES, "spans"})
#: How many characters are read ahead. A document within them is parsed in one go.
_WINDOW = 1 << 21
#: A value that the end of the buffer cuts (`-Infinity`, an escape) fails at most this far before it.
_LONGEST_TOKEN = 16

# Joining files leaves their byte order marks between documents.
_SPACE = re.compile("[ \t\r\n\ufeff]*")
_UNDECODED = re.compile("[\x00\udc80-\udcff]")
_decode = json.JSONDecoder().raw_decode


def documents(file: IO[bytes], name: str) -> Iterator[tuple[int, Any]]:
    """Each top-level value and the line it starts on. Use one up before asking for the next."""
    # Bad bytes are let through at first, so that they get a line number too.
    text = io.TextIOWrapper(file, "utf-8-sig", "surrogateescape")
    try:
        cursor = _Cursor(text, name)
        while cursor.peek():
            yield from _document(cursor, name)
    finally:
        if not file.closed:
            text.detach()


def in_memory(value: Any) -> Any:
    """A part of a document, with lists in place of any iterators."""
    if isinstance(value, Iterator):
        return [in_memory(item) for item in value]
    if isinstance(value, dict):
        value.update({name: in_memory(value[name]) for name in _ENVELOPE.intersection(value)})
    return value


def _document(cursor: "_Cursor", name: str) -> Iterator[tuple[int, Any]]:
    line, large = cursor.line(), None
    try:
        try:
            document = cursor.value(grow=False)
        except _TooLarge:
            large = _LargeDocument(cursor)
            document = large.revive(large.read())
        yield line, document
    except json.JSONDecodeError as error:
        at = cursor.line(error.pos)
        place = f", noticed on line {at}" if at != line else ""
        cut = error.msg.startswith(("Unterminated", "Invalid control"))
        cause = "a string is cut short" if cut else error.msg.removesuffix(" at")
        if (at, error.colno, error.msg) == (1, 1, "Expecting value"):
            cause = "nor is it a ClickHouse table with the columns TraceId and SpanId"
        raise SourceError(f"{name}, line {line}: not valid JSON ({cause}{place})") from None
    except (RecursionError, ValueError):
        raise SourceError(
            f"{name}, line {line}: a value is nested too deeply, or a number is too long"
        ) from None
    finally:
        if large:
            large.close()


def _is_text(chunk: str) -> bool:
    """Whether `_UNDECODED` would find nothing. Encoding is many times quicker than that search."""
    try:
        return b"\x00" not in chunk.encode()
    except UnicodeEncodeError:
        return False


class _TooLarge(Exception):
    pass


class _Cursor:
    def __init__(self, text: IO[str], name: str) -> None:
        self._text, self._name, self._buffer, self._ended = text, name, "", False
        self._at = self._counted = 0
        self._line = 1

    def line(self, position: int | None = None) -> int:
        position = self._at if position is None else position
        self._line += self._buffer.count("\n", self._counted, position)
        self._counted = position
        return self._line

    def _read(self, size: int) -> None:
        self.line()
        chunk = self._text.read(size)
        self._buffer, self._ended = self._buffer[self._at :] + chunk, not chunk
        self._at = self._counted = 0
        if not _is_text(chunk) and (bad := _UNDECODED.search(self._buffer)):
            line = self.line(bad.start())
            raise SourceError(f"{self._name}, line {line}: not UTF-8 text; UTF-16 is not read")

    def peek(self) -> str:
        """The next character that is not white space; at the end, an empty string."""
        while True:
            self._at = _SPACE.match(self._buffer, self._at).end()  # type: ignore[union-attr]
            if self._ended or len(self._buffer) - self._at >= _WINDOW:
                return self._buffer[self._at : self._at + 1]
            self._read(_WINDOW)

    def expect(self, *characters: str) -> str:
        found = self.peek()
        if found not in characters:
            raise json.JSONDecodeError(f"Expecting {' or '.join(characters)}", self._buffer, self._at)
        self._at += 1
        return found

    def value(self, grow: bool = True) -> Any:
        while True:
            self.peek()
            try:
                value, self._at = _decode(self._buffer, self._at)
                return value
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or error.pos >= len(self._buffer) - _LONGEST_TOKEN
                if self._ended or not cut:
                    raise
            if not grow:
                raise _TooLarge
            self._read(len(self._buffer))

    def entries(self, opening: str, closing: str) -> Iterator[None]:
        """Step through an array or object. The caller reads one entry at each step."""
        self.expect(opening)
        if self.peek() == closing:
            self.expect(closing)
            return
        yield
        while self.expect(",", closing) == ",":
            yield


class _LargeDocument:
    """Each array on the way to its spans becomes a tuple of offsets into a temporary file."""

    def __init__(self, cursor: _Cursor) -> None:
        self._cursor, self._file = cursor, SpooledTemporaryFile(4 * _WINDOW)  # noqa: SIM115

    def close(self) -> None:
        with suppress(OSError):  # Closing tries once more to write what did not fit.
            self._file.close()

    def read(self, name: str = "") -> Any:
        cursor = self._cursor
        if cursor.peek() == "[":
            item = cursor.value if name == "spans" else self.read
            return tuple(self._store(item()) for _ in cursor.entries("[", "]"))
        if cursor.peek() != "{":
            return cursor.value()
        members = {}
        for _ in cursor.entries("{", "}"):
            name = str(cursor.value())
            cursor.expect(":")
            members[name] = self.read(name) if name in _ENVELOPE else cursor.value()
        return members

    def _store(self, item: Any) -> int:
        offset, data = self._file.tell(), marshal.dumps(item)
        try:
            self._file.write(len(data).to_bytes(8, "big") + data)
            self._file.flush()
        except OSError as error:
            raise no_room(error.strerror) from None
        return offset

    def _load(self, offset: int) -> Any:
        self._file.seek(offset)
        return self.revive(marshal.loads(self._file.read(int.from_bytes(self._file.read(8), "big"))))

    def revive(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return map(self._load, value)
        if isinstance(value, dict):
            value.update({name: self.revive(value[name]) for name in _ENVELOPE.intersection(value)})
        return value
