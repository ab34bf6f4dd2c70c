"""`freshspan bound --in-place` and `freshspan restore --in-place`: change the spans in Phoenix's database."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any

import click

from freshspan.cli.arguments import TIME_OPTIONS, Command, parse_selection
from freshspan.cli.output import echo, safe
from freshspan.cli.progress import progress
from freshspan.cli.replaying import takes_options, window_option
from freshspan.engine.options import Options
from freshspan.report.replay import collected_warnings
from freshspan.sources import SourceError

if TYPE_CHECKING:
    from freshspan.database.job import InPlaceJob

_FLAG = "--in-place"
_DATABASE_ADDRESS = re.compile(r"(sqlite|postgres(ql)?)(\+\w+)?://")


class WithInPlace(click.Command):
    """A command that hands over to another if it is given `--in-place`. The two share few options."""

    def __init__(self, *arguments: Any, in_place: click.Command, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self._in_place = in_place

    def make_context(
        self, info_name: str | None, args: list[str], parent: click.Context | None = None, **extra: Any
    ) -> click.Context:
        if any(str(argument).partition("=")[0] == _FLAG for argument in args):
            if "--help" in args or "-h" in args:
                args = ["--help"]
            # click would quote a stray argument, and it may be the address with its password.
            return self._in_place.make_context(info_name, args, parent, allow_extra_args=True, **extra)
        if any(_DATABASE_ADDRESS.match(str(argument)) for argument in args):
            raise click.UsageError(f"to change a database, put {_FLAG} before its address")
        return super().make_context(info_name, args, parent, **extra)


def _database_options(command: Command) -> Command:
    options = (
        click.option(
            _FLAG,
            "url",
            required=True,
            metavar="URL",
            help="Phoenix's database, as in $PHOENIX_SQL_DATABASE_URL: sqlite:///PATH or "
            "postgresql://USER@HOST/NAME. The password may be in $PGPASSWORD.",
        ),
        click.option("--project", metavar="NAME", help="Only this project. Default: all of them."),
        *TIME_OPTIONS,
        click.option("--dry-run", is_flag=True, help="Give the same figures, and write nothing."),
    )
    for option in reversed(options):
        command = option(command)
    return command


@click.command()
@_database_options
@window_option
@takes_options
def bound_in_place(options: Options, **database: Any) -> None:
    """Shrink the spans that Phoenix already holds. Ids, annotations, costs and datasets stay.

    Afterwards, read them through `freshspan proxy`. On SQLite, stop Phoenix first; on Postgres it may run.
    The command can be stopped at any moment, and running it again finishes the job.
    """
    if not options.policy.is_restorable:
        raise click.UsageError(f"{_FLAG} refuses the window {options.window}, which drops messages for good")
    if options.shares_across_sessions:
        raise click.UsageError(f"{_FLAG} does not share across sessions; give --share-within session")
    with _job("bound", **database) as job, collected_warnings() as warnings:
        from freshspan.database import bounding

        bounding.bound_in_place(job, options, progress)
        for warning in warnings:
            echo(f"Warning: {warning}", err=True)


@click.command()
@_database_options
@click.option("--partial", is_flag=True, help="Write incomplete conversations too, with notes in their gaps.")
def restore_in_place(partial: bool, **database: Any) -> None:
    """Make the bounded spans in Phoenix's database whole again, under their own ids.

    A selection is widened to whole conversations. On SQLite, stop Phoenix first; on Postgres it may run.
    The exit status is 1 if a conversation was skipped because it is incomplete.
    """
    with _job("restore", **database) as job:
        from freshspan.database import restoring

        restoring.restore_in_place(job, partial, progress)
    if job.summary.incomplete:
        raise SystemExit(1)


@contextmanager
def _job(
    action: str, url: str, project: str | None, since: str | None, until: str | None, dry_run: bool
) -> Iterator["InPlaceJob"]:
    """Opens the database, and tells what was done however the block ends."""
    if click.get_current_context().args:
        raise click.UsageError(f"{_FLAG} takes one address and no files; quote an address that has spaces")
    times = parse_selection(since=since, until=until)
    _require("sqlalchemy")
    from freshspan.database import wording
    from freshspan.database.address import PostgresAddress, parse_address
    from freshspan.database.connecting import connected
    from freshspan.database.errors import DatabaseError
    from freshspan.database.job import InPlaceJob, InPlaceSummary
    from freshspan.database.scope import RowScope

    summary, is_finished = InPlaceSummary(), False
    try:
        address = parse_address(url)
        if isinstance(address, PostgresAddress):
            _require("psycopg")
        with connected(address, writes=not dry_run) as connection:
            yield InPlaceJob(connection, RowScope(project, times), summary, dry_run=dry_run)
        is_finished = True
    except (DatabaseError, SourceError) as error:
        raise click.ClickException(safe(error, one_line=True)) from None
    finally:
        if is_finished or summary.spans:
            for line in wording.lines(summary, address, action, dry_run=dry_run, is_finished=is_finished):
                echo(safe(line, one_line=True), err=True)


def _require(module: str) -> None:
    try:
        import_module(module)
    except ImportError:
        advice = "pip install 'freshspan[database]', or '.[database]' in a clone"
        raise click.ClickException(f"{_FLAG} needs {module}: {advice}") from None
