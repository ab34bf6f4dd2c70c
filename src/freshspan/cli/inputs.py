"""The spans that a command was given, to be read as often as it needs."""

import codecs
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import IO, cast

from freshspan.cli.progress import progress
from freshspan.otlp.json_spans import write_lines
from freshspan.sources.errors import no_room
from freshspan.sources.files import reading as files
from freshspan.sources.files.formats import read_stream
from freshspan.sources.files.other_signals import Skipped
from freshspan.sources.selection import Picked, Selection, distinct, session_of
from freshspan.sources.server import Server
from freshspan.spans import Span
from freshspan.spans.ancestry import Family, key_of


class Inputs:
    """The spans of files or of a server. Each iteration starts again from the first.

    With a selection it yields the selected spans, their ancestors, and the others that it takes to restore
    them; `is_selected` tells them apart. It holds no span in memory.
    """

    def __init__(
        self, paths: Sequence[str], server: Server | None, selection: Selection, cleanup: ExitStack
    ) -> None:
        #: The files, for `open_output` to refuse. Empty with a server.
        self.paths = paths
        self._server, self._selection, self._cleanup = server, selection, cleanup
        #: What the latest reading has passed over.
        self.skipped = Skipped()
        self._picked: Picked | None = None
        self._copies: dict[str, IO[bytes]] = {}

    @property
    def name(self) -> str:
        if self._server:
            return self._server.describe(self._selection)
        return ", ".join(map(files.name_of, self.paths))

    @property
    def has_selection(self) -> bool:
        return bool(self._selection)

    def select_spans(self, span_ids: frozenset[int]) -> None:
        """Select as `--span` does, for a command that takes the id as an argument. Call it first."""
        self._selection = replace(self._selection, span_ids=span_ids)

    def is_selected(self, span: Span) -> bool:
        return key_of(span) in self._pick().keys if self._selection else self._is_own(span)

    def _is_own(self, span: Span) -> bool:
        return not self._server or self._server.is_own(span)

    def __iter__(self) -> Iterator[Span]:
        return filter(self._pick().needs, self._read()) if self._selection else self._read()

    def around(self, spans: Sequence[Span]) -> Iterator[Span]:
        """Where the calls before these are: all of the files, or on a server their traces and sessions."""
        return distinct(self._around_on(self._server, spans)) if self._server else self._read()

    def _around_on(self, server: Server, spans: Sequence[Span]) -> Iterator[Span]:
        if not spans:
            return
        family = Family()
        for span in server.stored(Selection(trace_ids=frozenset(span.trace_id for span in spans))):
            family.add(span)
            yield span
        if sessions := frozenset(filter(None, (session_of(span, family) for span in spans))):
            # Jaeger would otherwise search back from today, and might not reach these spans.
            since = None if server.finds_everything else min(span.start_time for span in spans)
            yield from server.stored(Selection(sessions=sessions, since=since))

    def _pick(self) -> Picked:
        if self._picked is None:
            self._picked = self._selection.pick(self._read(), self.name, self._is_own)
        return self._picked

    def _read(self) -> Iterator[Span]:
        self.skipped = Skipped()
        if self._server:
            yield from _spans_of(self._download(self._server), self.name, self.skipped)
        for path in self.paths:
            with self._open(path) as file:
                yield from _spans_of(file, files.name_of(path), self.skipped)

    def _download(self, server: Server) -> IO[bytes]:
        """A server is asked once, and a whole project need not fit in memory."""

        def fill(copy: IO[bytes]) -> None:
            with progress(f"Fetching from {self.name}"):
                write_lines(server.stored(self._selection), cast(IO[str], codecs.getwriter("utf-8")(copy)))

        return self._copy(server.name, fill)

    @contextmanager
    def _open(self, path: str) -> Iterator[IO[bytes]]:
        if path != files.STANDARD_INPUT and os.path.isfile(path):
            with files.opened(path) as file:
                yield file
        else:
            # A pipe can be read only once.
            yield self._copy(path, lambda copy: copy.writelines(_chunks(path)))

    def _copy(self, name: str, fill: Callable[[IO[bytes]], None]) -> IO[bytes]:
        """The file has no name, so no prompt is left behind, however the process ends."""
        if name not in self._copies:
            try:
                copy = tempfile.TemporaryFile()  # noqa: SIM115
                self._cleanup.callback(_discard, copy)
                fill(copy)
                copy.flush()
            except OSError as error:
                raise no_room(error.strerror) from None
            self._copies[name] = copy
        self._copies[name].seek(0)
        return self._copies[name]


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # Closing tries once more to write what did not fit.
        file.close()


def _chunks(path: str) -> Iterator[bytes]:
    with files.opened(path) as pipe:
        yield from iter(lambda: pipe.read(1 << 20), b"")


def _spans_of(file: IO[bytes], name: str, skipped: Skipped) -> Iterator[Span]:
    with progress(f"Reading {name}", os.fstat(file.fileno()).st_size) as report:
        for span in read_stream(file, name, skipped):
            report(file.tell())
            yield span
