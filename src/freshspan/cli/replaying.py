"""What `bound` and `report` share: the processor's options, and a spool of the input."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, get_args

import click

from freshspan.cli.arguments import Command
from freshspan.cli.inputs import Inputs
from freshspan.engine.options import Options, ShareWithin
from freshspan.report.spool import Spool, open_spool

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
        help="With `trace`, no span depends on another trace. [default: session]",
    ),
)


def takes_options(command: Command) -> Command:
    """Give a command `options: Options`. What no flag sets comes from `FRESHSPAN_*`, as it does live."""

    @functools.wraps(command)
    def run(**arguments: Any) -> Any:
        flags = {
            name: arguments.pop(name, None) for name in ("window", "turns", "max_turn_bytes", "share_within")
        }
        options = Options.resolve({name: value for name, value in flags.items() if value is not None})
        return command(options=options, **arguments)

    for option in reversed(_OPTIONS):
        run = option(run)
    return run


@contextmanager
def spooled(inputs: Inputs) -> Iterator[Spool]:
    with open_spool() as spool:
        for span in inputs:
            spool.add(span, inputs.is_selected(span))
        yield spool
