"""What `bound`, `report` and `proxy` share: the processor's options as flags."""

import functools
from typing import Any, get_args

import click

from freshspan.cli.arguments import Command
from freshspan.engine.options import Options, ShareWithin, Window

window_option = click.option(
    "--window", type=click.Choice(get_args(Window)), help="What a stale span keeps. [default: turn]"
)

_FLAGS = ("window", "turns", "max_turn_bytes", "share_within")
_OPTIONS = (
    click.option(
        "--turns", type=click.IntRange(1), metavar="N", help="How many turns `turn` keeps. [default: 1]"
    ),
    click.option(
        "--max-turn-bytes",
        type=click.IntRange(0),
        metavar="N",
        help="How much of those turns it keeps. [default: 16384]",
    ),
    click.option(
        "--share-within",
        type=click.Choice(get_args(ShareWithin)),
        help="With `trace`, no span depends on another trace. With `service`, sessions also share their "
        "instructions and tools; that needs the window `delta`. [default: session]",
    ),
)


def takes_options(command: Command) -> Command:
    """Give a command `options: Options`. What no flag sets comes from `FRESHSPAN_*`, as it does live."""
    return _with_options(command, {})


def takes_options_for_every_window(command: Command) -> Command:
    """For a command that tries each window itself, so that `--share-within service` needs no `--window`."""
    return _with_options(command, {"window": "delta"})


def _with_options(command: Command, fixed: dict[str, Any]) -> Command:
    @functools.wraps(command)
    def run(**arguments: Any) -> Any:
        flags = {name: arguments.pop(name, None) for name in _FLAGS}
        given = {name: value for name, value in flags.items() if value is not None}
        try:
            options = Options.resolve(given | fixed)
        except ValueError:
            # click has checked each flag alone, and these two are the only ones that can clash.
            raise click.UsageError("--share-within service needs --window delta") from None
        return command(options=options, **arguments)

    for option in reversed(_OPTIONS):
        run = option(run)
    return run
