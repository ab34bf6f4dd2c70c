"""A progress bar on stderr."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from freshspan.cli.output import safe


@contextmanager
def progress(label: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with the amount done so far. It draws a bar if stderr is a terminal."""
    if not sys.stderr.isatty():
        yield lambda done: None
        return
    # Imported here, so that a command that has no use for it starts sooner.
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    with Progress(
        *columns, TimeElapsedColumn(), console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bars:
        task = bars.add_task(safe(label, one_line=True), total=total)
        yield lambda done: bars.update(task, completed=done)
