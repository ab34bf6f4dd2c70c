"""`freshspan bound`: shrink stored traces."""

import click

from freshspan.cli.arguments import reads_spans
from freshspan.cli.in_place import WithInPlace, bound_in_place
from freshspan.cli.inputs import Inputs
from freshspan.cli.output import echo, open_output
from freshspan.cli.progress import progress
from freshspan.cli.replaying import takes_options, window_option
from freshspan.engine.options import Options, Window
from freshspan.otlp.json_spans import write_lines
from freshspan.prompts.wording import counted, saving, size
from freshspan.report.bounding import Bounding
from freshspan.report.replay import collected_warnings
from freshspan.report.spool import open_spool


@click.command(cls=WithInPlace, in_place=bound_in_place)
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="OUT",
    help="OTLP JSON lines. `-` is standard output; .gz is gzipped.",
)
@window_option
@takes_options
@reads_spans(servers=False)
def bound(inputs: Inputs, output: str, options: Options) -> None:
    """Shrink stored traces, as the processor would have.

    The spans may be in any order and in several files. They come out in the order given, and
    `freshspan restore` turns them back into the input.

    For the spans in Phoenix's database, see `freshspan bound --in-place --help`.
    """
    with open_output(output, inputs.paths) as stream, open_spool() as spool:
        bounding = Bounding(spool, inputs)
        with collected_warnings() as warnings, progress("Bounding", spool.distinct) as on_progress:
            bounding.run(options, on_progress)
        with progress("Writing"):
            write_lines(bounding, stream)
    if not options.policy.is_restorable and bounding.bounded:
        warnings.append("the lossy window drops messages for good; keep the input if you may need them")
    for warning in warnings:
        echo(f"Warning: {warning}", err=True)
    echo(_summary(bounding, spool.distinct, options.window), err=True)


def _summary(bounding: Bounding, spans: int, window: Window) -> str:
    already = f" ({bounding.already_bounded:,} already were)" if bounding.already_bounded else ""
    before, after = bounding.bytes_before, bounding.bytes_after
    return (
        f"Bounded {bounding.bounded:,} of {counted(spans, 'span')}{already} with window {window}: "
        f"{size(before)} to {size(after)} as OTLP protobuf, {saving(before, after)}."
    )
