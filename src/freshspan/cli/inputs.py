"""The arguments that say where a command's spans come from, and which of them are meant."""

import codecs
import functools
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import IO, Any, cast

import click
from opentelemetry.sdk.trace import ReadableSpan
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from freshspan.cli.output import safe
from freshspan.sources import Jaeger, Phoenix, SourceError, files, write_spans
from freshspan.sources.jaeger import DEFAULT_LOOKBACK_DAYS
from freshspan.sources.phoenix import ADDRESS_VARIABLES, variable
from freshspan.sources.selection import Picked, Selection, key_of, session_of
from freshspan.sources.server import DEFAULT_TIMEOUT, Server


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

    def select_span(self, span_id: str) -> None:
        """Select as `--span` does, for a command that takes the id as an argument. Call it first."""
        self._selection = replace(self._selection, span_ids=_selection(span=span_id).span_ids)

    def is_selected(self, span: ReadableSpan) -> bool:
        return not self._selection or key_of(span) in self._pick().keys

    def __iter__(self) -> Iterator[ReadableSpan]:
        return filter(self._pick().needs, self._read()) if self._selection else self._read()

    def around(self, span: ReadableSpan) -> Iterator[ReadableSpan]:
        """Where the calls before this one are: all of the files, or on a server its session or trace."""
        if self._server is None:
            return self._read()
        trace = list(self._server.stored(Selection(trace_ids=frozenset([span.context.trace_id]))))
        session = session_of(span, trace)
        return iter(trace) if session is None else self._server.stored(Selection.of(session=session))

    def _pick(self) -> Picked:
        if self._picked is None:
            self._picked = self._selection.pick(self._read(), self.name)
        return self._picked

    def _read(self) -> Iterator[ReadableSpan]:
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


def _spans_of(file: IO[bytes], name: str) -> Iterator[ReadableSpan]:
    with progress(f"Reading {name}", os.fstat(file.fileno()).st_size) as report:
        for span in files.read_stream(file, name):
            report(file.tell())
            yield span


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


def _server(paths: Sequence[str], options: dict[str, Any]) -> Server | None:
    """Takes the server's options out of `options`."""
    phoenix, project, jaeger, service, lookback, timeout = (
        options.pop(name) for name in ("phoenix", "project", "jaeger", "service", "lookback", "timeout")
    )
    if sum(map(bool, (paths, phoenix or project, jaeger))) > 1:
        raise click.UsageError("read from one of FILE, --phoenix (with --project) and --jaeger")
    if jaeger:
        return Jaeger(jaeger, service, lookback_days=lookback or DEFAULT_LOOKBACK_DAYS, timeout=timeout)
    if service or lookback:
        raise click.UsageError("--service and --lookback go with --jaeger")
    if paths:
        return None
    if phoenix or project or variable(*ADDRESS_VARIABLES):
        return Phoenix(phoenix, project, timeout=timeout)
    raise click.UsageError(
        "give a FILE (- for standard input), --phoenix URL --project NAME, or --jaeger URL"
    )


Command = Callable[..., Any]

_SERVER_OPTIONS = (
    click.option(
        "--phoenix",
        metavar="URL",
        help="Read from Phoenix. Default: $PHOENIX_ENDPOINT or $PHOENIX_COLLECTOR_ENDPOINT. "
        "The key is $PHOENIX_API_KEY.",
    ),
    click.option(
        "--project", metavar="NAME", help="Phoenix's project. Default: $PHOENIX_PROJECT, or 'default'."
    ),
    click.option("--jaeger", metavar="URL", help="Read from Jaeger, at the address of its UI."),
    click.option("--service", metavar="NAME", help="Search only this service in Jaeger."),
    click.option(
        "--lookback",
        metavar="DAYS",
        type=click.FloatRange(0, 36_500, min_open=True),
        help=f"How far back to search Jaeger. Default: {DEFAULT_LOOKBACK_DAYS:g}.",
    ),
    click.option(
        "--timeout",
        metavar="SECONDS",
        type=click.FloatRange(0, 86_400, min_open=True),
        default=DEFAULT_TIMEOUT,
        help=f"How long to wait for each reply of a server. Default: {DEFAULT_TIMEOUT:g}.",
    ),
)
_SELECTORS = ("span", "trace", "session")


def reads_spans(*, servers: bool = True, span_option: bool = True) -> Callable[[Command], Command]:
    """Give a command FILE... and, with `servers`, the server and selection options, as `inputs: Inputs`."""
    metavar = "[FILE]..." if servers else "FILE..."
    parameters = [
        click.argument(
            "paths",
            metavar=metavar,
            nargs=-1,
            required=not servers,
            type=click.Path(allow_dash=True, readable=False),
        )
    ]
    if servers:
        parameters += _SERVER_OPTIONS
        parameters += [
            click.option(f"--{name}", metavar="ID", multiple=True, help=f"Only this {name}. May be repeated.")
            for name in _SELECTORS
            if span_option or name != "span"
        ]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(paths: Sequence[str], **options: Any) -> Any:
            selection = _selection(**{name: options.pop(name, ()) for name in _SELECTORS})
            try:
                server = _server(paths, options) if servers else None
                with ExitStack() as cleanup:
                    return command(inputs=Inputs(paths, server, selection, cleanup), **options)
            except SourceError as error:
                raise click.ClickException(safe(error, one_line=True)) from None

        return functools.reduce(lambda inner, add: add(inner), reversed(parameters), cast(Command, run))

    return decorate
