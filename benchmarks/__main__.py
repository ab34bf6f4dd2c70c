"""The benchmark's command line."""

import os
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

import click

from benchmarks import export, generated, machine, overhead, page, phoenix, scaling, stacks, state, workloads
from benchmarks.workloads import Workload
from freshspan.cli.output import echo

ROOT = Path(__file__).resolve().parent.parent
PAGES = (ROOT / "docs/benchmarks.md", ROOT / "README.md")
PLOT = ROOT / "docs/images/bytes-per-call.png"
USUAL_PARTS = ("export", "stacks", "overhead", "scaling", "phoenix")
PARTS = (*USUAL_PARTS, "state")

_INSTALL = "pip install '.[bench]'"
_NO_PHOENIX = "to measure Phoenix, run scripts/servers python -m benchmarks"


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("files", metavar="[FILE]...", nargs=-1, type=click.Path(True, dir_okay=False, path_type=Path))
@click.option("--only", multiple=True, type=click.Choice(PARTS), help="Run this part. May be repeated.")
@click.option("--plot", type=click.Path(dir_okay=False, path_type=Path), help="Draw bytes per call here.")
@click.option("--update", is_flag=True, help="Also rewrite the tables and the plot in the docs and README.")
def main(files: Sequence[Path], only: Sequence[str], plot: Path | None, update: bool) -> None:
    """Measure tracing with and without freshspan, and print Markdown tables.

    Each FILE holds one conversation a line, as docs/benchmarks.md describes. With none, a generated
    workload is used. The state part takes minutes, and runs only when it is named.
    """
    parts = list(dict.fromkeys(only or USUAL_PARTS))
    if "phoenix" in parts and "TEST_PHOENIX_URL" not in os.environ:
        if only:
            raise click.UsageError(_NO_PHOENIX)
        page.progress(f"Phoenix is left out: {_NO_PHOENIX}")
        parts.remove("phoenix")
    if update and not files and {"export", "phoenix"} & set(parts):
        raise click.UsageError("the docs' figures are for real conversations, so --update needs their files")
    plots = [path for path in (plot, PLOT if update and "export" in parts else None) if path]
    if plots and "export" not in parts:
        raise click.UsageError("--plot needs the export part")
    if plots and not find_spec("matplotlib"):
        raise click.UsageError(f"the plot needs matplotlib: {_INSTALL}")
    if "export" in parts and not find_spec("nemo_relay"):
        page.progress(f"NeMo Relay is left out: {_INSTALL}, on Python 3.11 or later")
    chosen = [workloads.read(path) for path in files] or generated.workloads()

    # Settings meant for an application would change the pipelines, or send its keys along.
    for name in [name for name in os.environ if name.startswith(("OTEL_", "FRESHSPAN_"))]:
        del os.environ[name]
    for sections in _run(parts, chosen, plots):
        for name, markdown in sections.items():
            echo(f"## {name}\n\n{markdown}\n")
        for path in PAGES if update else ():
            page.update(path, sections)


def _run(parts: Sequence[str], chosen: Sequence[Workload], plots: Sequence[Path]) -> Iterator[page.Sections]:
    yield {"machine": machine.describe()}
    if "export" in parts:
        results = export.run(chosen)
        yield export.sections(results)
        for path in plots:
            from benchmarks.plot import draw  # matplotlib is optional

            draw(results, path)
    others = {"stacks": stacks, "overhead": overhead, "scaling": scaling, "state": state}
    yield from (module.run() for name, module in others.items() if name in parts)
    if "phoenix" in parts:
        yield phoenix.run(chosen, os.environ["TEST_PHOENIX_URL"], Path(os.environ["TEST_PHOENIX_DIR"]))


if __name__ == "__main__":
    main(prog_name="python -m benchmarks")
