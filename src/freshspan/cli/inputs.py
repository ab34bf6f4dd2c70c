"""The spans that a command was given, to be read as often as it needs."""

import codecs
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain
from typing import IO, cast

from freshspan.cli.progress import progress
from freshspan.sdk.spans import readable, view
from freshspan.sources import files, write_spans
from freshspan.sources.selection import Picked, Selection, distinct, ids_of, sessions_of
from freshspan.sources.server import Server
from freshspan.spans import Span


class Inputs:
    """The spans of files or of a server. Each iteration starts again from the first.

    With a selection it yields the selected spans, their ancestors and the rest of their ledgers;
    `is_selected` tells them apart. Without one it yields everything, and holds no span in memory.
    """

    def __init__(
        self, paths: Sequence[str], server: Server | None, selection: Selection, cleanup: ExitStack
    ) -> None:
        #: The files, for `open_output` to refuse. Empty with a server.
        self.paths = paths
        self.name = server.name if server else ", ".join(map(files.name_of, paths))
        self._server, self._selection, self._cleanup = server, selection, cleanup
        self._picked: Picked | None = None
        self._copies: dict[str, IO[bytes]] = {}

    def select_spans(self, span_ids: frozenset[int]) -> None:
        """Select as `--span` does, for a command that takes the id as an argument. Call it first."""
        self._selection = replace(self._selection, span_ids=span_ids)

    def is_selected(self, span: Span) -> bool:
        return not self._selection or ids_of(span) in self._pick().keys

    def __iter__(self) -> Iterator[Span]:
        return map(view, filter(self._pick().needs, self._read()) if self._selection else self._read())

    def around(self, spans: Sequence[Span]) -> Iterator[Span]:
        """Where the calls before these are: all of the files, or on a server their traces and sessions."""
        if self._server is None:
            return map(view, self._read())
        trace_ids = frozenset(span.trace_id for span in spans)
        traces = list(self._server.stored(Selection(trace_ids=trace_ids)))
        sessions = sessions_of(list(map(readable, spans)), traces)
        return map(
            view,
            distinct(chain(traces, self._server.stored(Selection(sessions=sessions)) if sessions else ())),
        )

    @property
    def has_selection(self) -> bool:
        return bool(self._selection)

    def _pick(self) -> Picked:
        if self._picked is None:
            self._picked = self._selection.pick(self._read(), self.name)
        return self._picked

    def _read(self) -> Iterator[Span]:
        if self._server:
            yield from _spans_of(self._download(self._server), self.name)
        for path in self.paths:
            with self._open(path) as file:
                yield from _spans_of(file, files.name_of(path))

    def _download(self, server: Server) -> IO[bytes]:
        """A server is asked once, and a whole project need not fit in memory."""

        def fill(copy: IO[bytes]) -> None:
            with progress(f"Fetching from {server.name}"):
                write_spans(server.stored(self._selection), cast(IO[str], codecs.getwriter("utf-8")(copy)))

        return self._copy(server.name, fill)

    @contextmanager
    def _open(self, path: str) -> Iterator[IO[bytes]]:
        if path != files.STANDARD_INPUT and os.path.isfile(path):
            with files.opened(path) as file:
                yield file
            return

        # A pipe can be read only once.
        def fill(copy: IO[bytes]) -> None:
            with files.opened(path) as pipe:
                shutil.copyfileobj(pipe, copy)

        yield self._copy(path, fill)

    def _copy(self, name: str, fill: Callable[[IO[bytes]], None]) -> IO[bytes]:
        if name not in self._copies:
            copy = self._cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            fill(copy)
            self._copies[name] = copy
        self._copies[name].seek(0)
        return self._copies[name]


def _spans_of(file: IO[bytes], name: str) -> Iterator[Span]:
    with progress(f"Reading {name}", os.fstat(file.fileno()).st_size) as report:
        for span in files.read_stream(file, name):
            report(file.tell())
            yield span
