"""`freshspan bound`: shrink stored traces."""

from collections.abc import Iterator
from typing import get_args

import click

from freshspan.cli.arguments import reads_spans
from freshspan.cli.inputs import Inputs
from freshspan.cli.output import echo, open_output
from freshspan.cli.progress import progress
from freshspan.cli.replaying import takes_options
from freshspan.engine.options import Options, Window
from freshspan.otlp.json_spans import write_lines
from freshspan.prompts.wording import counted, saving, size
from freshspan.report.bounding import Outcome, bound_spool
from freshspan.report.replay import collected_warnings
from freshspan.report.spool import Spool, open_spool
from freshspan.spans import Span


@click.command()
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="OUT",
    help="OTLP JSON lines. `-` is standard output; .gz is gzipped.",
)
@click.option(
    "--window", type=click.Choice(get_args(Window)), help="What a stale span keeps. [default: turn]"
)
@takes_options
@reads_spans(servers=False)
def bound(inputs: Inputs, output: str, options: Options) -> None:
    """Shrink stored traces, as the processor would have.

    The spans may be in any order and in several files. They come out in the order given, and
    `freshspan restore` turns them back into the input.
    """
    with open_output(output, inputs.paths) as stream, open_spool() as spool:
        for span in inputs:
            spool.add(span)
        with collected_warnings() as warnings, progress("Bounding", spool.distinct) as on_progress:
            outcome = bound_spool(spool, options, on_progress)
        write_lines(_with_progress(spool), stream)
    if options.window == "lossy" and outcome.bounded:
        warnings.append("the lossy window drops messages for good; keep the input if you may need them")
    for warning in warnings:
        echo(f"Warning: {warning}", err=True)
    echo(_summary(outcome, options.window), err=True)


def _with_progress(spool: Spool) -> Iterator[Span]:
    with progress("Writing", spool.distinct + spool.duplicates) as on_progress:
        for done, span in enumerate(spool.in_order_of_arrival()):
            on_progress(done)
            yield span


def _summary(outcome: Outcome, window: Window) -> str:
    already = f" ({outcome.already_bounded:,} already were)" if outcome.already_bounded else ""
    before, after = outcome.bytes_before, outcome.bytes_after
    return (
        f"Bounded {outcome.bounded:,} of {counted(outcome.spans, 'span')}{already} with window {window}: "
        f"{size(before)} to {size(after)} as OTLP protobuf, {saving(before, after)}."
    )
