"""`freshspan demo`."""

import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import click
from opentelemetry.sdk.trace import ReadableSpan

from freshspan.cli.output import STANDARD_OUTPUT, echo, echo_styled, open_output
from freshspan.cli.sending import endpoint_option_value, send_spans, shown
from freshspan.demo.comparison import PROJECT, compare
from freshspan.demo.story import ASCII_BLOCKS, BLOCKS, Story
from freshspan.engine import langfuse
from freshspan.sources.otlp_json import write_spans
from freshspan.sources.sdk_spans import stored


@click.command()
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    type=click.Path(dir_okay=False, allow_dash=True),
    help="Save freshspan's spans here as OTLP JSON lines. Default: a new temporary file.",
)
@click.option(
    "--endpoint",
    metavar="URL",
    callback=endpoint_option_value,
    help="Also send them over OTLP/HTTP, for example to Phoenix at http://localhost:6006.",
)
def demo(output: str | None, endpoint: str | None) -> None:
    """Trace a scripted agent with and without freshspan.

    It needs no key, server or network. It shows one call's messages before and after, the bytes of
    each call, and whether every span can be restored.
    """
    comparison = compare()
    if not comparison.stock:
        raise click.ClickException("the OpenTelemetry SDK recorded nothing; unset OTEL_SDK_DISABLED")
    path = _save(comparison.bounded, output)
    err = output == STANDARD_OUTPUT
    encoding = (sys.stderr if err else sys.stdout).encoding or ""
    story = Story(comparison, BLOCKS if encoding.lower().startswith("utf") else ASCII_BLOCKS)
    restored = comparison.count_restored()
    for line in story.lines(restored):
        echo_styled(line, err=err)
    if restored < len(comparison.stock):
        raise click.ClickException("some spans did not restore exactly, which is a fault in freshspan")
    if endpoint:
        spans = comparison.bounded
        if langfuse.is_its_url(endpoint):
            spans = comparison.stock
            echo(f"Warning: {langfuse.WARNING}.", err=True)
        sent = send_spans(map(stored, spans), endpoint)
        echo(f"Sent {sent} spans to {shown(endpoint)}\nLook for the project or service {PROJECT}.\n", err=err)
    echo("freshspan's spans are saved. To get that call's whole prompt back from them:", err=err)
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    echo(f"  {join([*_program(), 'show', story.example_id, _short(path)])}", err=err)


def _save(spans: Sequence[ReadableSpan], output: str | None) -> str:
    """Write the spans, and return the name of a file that `show` can read them from."""
    if output is not None:
        with open_output(output) as stream:
            write_spans(spans, stream)
        if output != STANDARD_OUTPUT and os.path.isfile(output):
            return output
    try:
        descriptor, path = tempfile.mkstemp(prefix="freshspan-", suffix=".jsonl")
    except OSError as error:
        raise click.ClickException(f"cannot make a temporary file ({error.strerror}); use -o FILE") from None
    os.close(descriptor)
    return _save(spans, path)


def _program() -> list[str]:
    """By its path: this process's PATH may not be the shell's, as under `uv run` or `pipx run`."""
    script = Path(sys.argv[0])
    if script.stem == "freshspan" and script.is_file():
        return [_short(script, as_program=True)]
    return [_short(sys.executable, as_program=True), "-m", "freshspan"]


def _short(name: str | Path, *, as_program: bool = False) -> str:
    """Relative if it is below the current directory. Links stay: a virtual environment's Python is one."""
    path = Path(name).absolute()
    if not path.is_relative_to(Path.cwd()):
        return str(path)
    relative = path.relative_to(Path.cwd())
    is_ambiguous = str(relative).startswith("-") or (as_program and len(relative.parts) == 1)
    return os.path.join(os.curdir, relative) if is_ambiguous else str(relative)
