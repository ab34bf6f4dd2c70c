"""The arguments that say where a command's spans come from, and which of them are meant."""

import functools
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import IO, Any

import click
from opentelemetry.sdk.trace import ReadableSpan
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from freshspan.cli.output import safe
from freshspan.sources import SourceError, files
from freshspan.sources.selection import Picked, Selection, key_of


class Inputs:
    """The spans of files or of a server. Each iteration starts again from the first.

    With a selection it yields the selected spans and the rest of their ledgers; `is_selected` tells
    them apart. Without one it yields everything, and holds no span in memory.
    """

    def __init__(self, paths: Sequence[str], server: Any, selection: Selection, cleanup: ExitStack) -> None:
        #: The files, for `open_output` to refuse. Empty with a server.
        self.paths = paths
        self.name = server.name if server else ", ".join(map(files.name_of, paths))
        self._server, self._selection, self._cleanup = server, selection, cleanup
        self._picked: Picked | None = None
        self._copies: dict[str, IO[bytes]] = {}

    def select_span(self, span_id: str) -> None:
        """Select as `--span` does, for a command that takes the id as an argument. Call it first."""
        self._selection = replace(self._selection, span_ids=_selection(span=span_id).span_ids)

    def is_selected(self, span: ReadableSpan) -> bool:
        return not self._selection or key_of(span) in self._pick().keys

    def __iter__(self) -> Iterator[ReadableSpan]:
        return filter(self._pick().needs, self._read()) if self._selection else self._read()

    def _pick(self) -> Picked:
        if self._picked is None:
            self._picked = self._selection.pick(self._read(), self.name)
        return self._picked

    def _read(self) -> Iterator[ReadableSpan]:
        for path in self.paths:
            with self._open(path) as file:
                name, size = files.name_of(path), os.fstat(file.fileno()).st_size
                with self._progress(f"Reading {name}", size) as report:
                    for span in files.read_stream(file, name):
                        report(file.tell())
                        yield span

    @contextmanager
    def _open(self, path: str) -> Iterator[IO[bytes]]:
        if path != files.STANDARD_INPUT and os.path.isfile(path):
            with files.opened(path) as file:
                yield file
            return
        # A pipe can be read only once.
        if path not in self._copies:
            self._copies[path] = self._cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            with files.opened(path) as pipe:
                shutil.copyfileobj(pipe, self._copies[path])
        self._copies[path].seek(0)
        yield self._copies[path]

    @contextmanager
    def _progress(self, label: str, total: int | None) -> Iterator[Callable[[int], None]]:
        with progress(label, total) as report:
            yield report


@contextmanager
def progress(label: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with the amount done so far. It draws a bar if stderr is a terminal."""
    if not sys.stderr.isatty():
        yield lambda done: None
        return
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    with Progress(
        *columns, TimeElapsedColumn(), console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bars:
        task = bars.add_task(safe(label, one_line=True), total=total)
        yield lambda done: bars.update(task, completed=done)


def _selection(**values: str | Iterable[str]) -> Selection:
    try:
        return Selection.of(**values)
    except ValueError as error:
        raise click.UsageError(str(error)) from None


Command = Callable[..., Any]


def reads_spans(*, servers: bool = True, span_option: bool = True) -> Callable[[Command], Command]:
    """Give a command FILE... and, with `servers`, the server and selection options, as `inputs: Inputs`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(paths: Sequence[str], **options: Any) -> Any:
            selection = _selection(**{name: options.pop(name, ()) for name in ("span", "trace", "session")})
            for name in ("phoenix", "project", "jaeger"):
                options.pop(name, None)
            try:
                with ExitStack() as cleanup:
                    return command(inputs=Inputs(paths, None, selection, cleanup), **options)
            except SourceError as error:
                raise click.ClickException(safe(error, one_line=True)) from None

        parameters = [
            click.argument(
                "paths", metavar="[FILE]..." if servers else "FILE...", nargs=-1, required=not servers
            )
        ]
        if servers:
            parameters += [click.option(f"--{name}") for name in ("phoenix", "project", "jaeger")]
            parameters += [
                click.option(f"--{name}", multiple=True)
                for name in ("span", "trace", "session")[not span_option :]
            ]
        for parameter in reversed(parameters):
            run = parameter(run)
        return run

    return decorate
