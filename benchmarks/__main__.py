"""The benchmark's command line."""

import os
import time
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import click

from benchmarks import contenders, data, machine, page
from freshspan.cli.output import echo

ROOT = Path(__file__).resolve().parent.parent
PAGES = (ROOT / "docs/benchmarks.md", ROOT / "README.md")
PLOT = ROOT / "docs/images/bytes-per-call.png"
#: Each is a module of this package. One that sets NEEDS_SERVERS runs only under scripts/servers.
PARTS = (
    "savings",
    "loss",
    "overhead",
    "scaling",
    "state",
    "database_size",
    "proxy_sending",
    "proxy_reading",
    "reading_back",
    "in_place",
)

_INSTALL = "pip install '.[bench]'"


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--only", multiple=True, type=click.Choice(PARTS), help="Run this part. May be repeated.")
@click.option("--plot", type=click.Path(dir_okay=False, path_type=Path), help="Draw bytes per call here.")
@click.option("--update", is_flag=True, help="Also rewrite the tables and the plot in the docs and README.")
def main(paths: Sequence[Path], only: Sequence[str], plot: Path | None, update: bool) -> None:
    """Measure tracing with and without freshspan, and print Markdown.

    Each PATH is a file, or a folder of them. NAME.otlp.jsonl holds traces. Any other NAME.jsonl holds one
    conversation a line. Both may be under gzip or xz. A file of 100 conversations or more stands for the
    sessions of one service. With no conversations, generated ones are used.

    \b
    A conversation is a JSON object with
      id           the session's id
      messages     in OpenAI's chat shape; each assistant message answers one call
      tools        optional: the definitions that every call was sent
      compactions  optional: before message `at`, counted from 0, the history
                   becomes `summary` and messages[keep_from:at]
    """
    parts = {name: import_module(f"benchmarks.{name}") for name in only or PARTS}
    for name in [name for name, part in parts.items() if getattr(part, "NEEDS_SERVERS", False)]:
        if "TEST_PHOENIX_URL" not in os.environ:
            advice = f"the {name} part needs: scripts/servers python -m benchmarks"
            if only:
                raise click.UsageError(advice)
            page.progress(f"left out, since {advice}")
            del parts[name]
    if update and not paths:
        raise click.UsageError("the docs' figures are for real data, so --update needs its files")
    plots = [path for path in (plot, PLOT if update and "savings" in parts else None) if path]
    if plots and "savings" not in parts:
        raise click.UsageError("--plot needs the savings part")
    if plots and not find_spec("matplotlib"):
        raise click.UsageError(f"the plot needs matplotlib: {_INSTALL}")
    if "savings" in parts and not contenders.HAS_RELAY:
        page.progress(f"NeMo Relay is left out: {_INSTALL}, on Python 3.11 or later")
    chosen = data.read(paths)

    # Settings meant for an application would change the pipelines, or send its keys along.
    for name in [name for name in os.environ if name.startswith(("OTEL_", "FRESHSPAN_"))]:
        del os.environ[name]
    _publish({"machine": machine.describe()}, update)
    for name, part in parts.items():
        began = time.monotonic()
        _publish(part.run(chosen, plots) if name == "savings" else part.run(chosen), update)
        page.progress(f"{name} took {time.monotonic() - began:.0f} s")


def _publish(sections: page.Sections, update: bool) -> None:
    for name, markdown in sections.items():
        echo(f"## {name}\n\n{markdown}\n")
    for path in PAGES if update else ():
        page.update(path, sections)


if __name__ == "__main__":
    main(prog_name="python -m benchmarks")
