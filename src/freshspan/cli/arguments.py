"""The arguments that say where a command's spans come from, and which of them are meant."""

import functools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, cast

import click

from freshspan.cli.inputs import Inputs
from freshspan.cli.output import safe
from freshspan.sources import Jaeger, Phoenix, SourceError
from freshspan.sources.http import variable
from freshspan.sources.jaeger.search import DEFAULT_LOOKBACK_DAYS
from freshspan.sources.phoenix.server import ADDRESS_VARIABLES
from freshspan.sources.selection import Selection
from freshspan.sources.server import DEFAULT_TIMEOUT, Server


def parse_selection(**values: Any) -> Selection:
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
        help=f"How far back to search Jaeger, without --since. Default: {DEFAULT_LOOKBACK_DAYS:g}.",
    ),
    click.option(
        "--timeout",
        metavar="SECONDS",
        type=click.FloatRange(0, 86_400, min_open=True),
        default=DEFAULT_TIMEOUT,
        help=f"How long to wait for each reply of a server. Default: {DEFAULT_TIMEOUT:g}.",
    ),
)
_ID_OPTIONS = ("span", "trace", "session")
TIME_OPTIONS = (
    click.option(
        "--since",
        metavar="WHEN",
        help="Only spans that start then or later: 2026-03-01, 2026-03-01T09:30 (local without a zone), "
        "or an age such as 12h or 7d.",
    ),
    click.option("--until", metavar="WHEN", help="Only spans that start before then."),
)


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
            for name in _ID_OPTIONS
            if span_option or name != "span"
        ]
        parameters += TIME_OPTIONS

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(paths: Sequence[str], **options: Any) -> Any:
            selection = parse_selection(
                **{name: options.pop(name) for name in (*_ID_OPTIONS, "since", "until") if name in options}
            )
            try:
                server = _server(paths, options) if servers else None
                with ExitStack() as cleanup:
                    return command(inputs=Inputs(paths, server, selection, cleanup), **options)
            except SourceError as error:
                raise click.ClickException(safe(error, one_line=True)) from None

        return functools.reduce(lambda inner, add: add(inner), reversed(parameters), cast(Command, run))

    return decorate
