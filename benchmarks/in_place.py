"""`bound --in-place` and `restore --in-place` on a large database of Phoenix: speed, memory and disk."""

import os
import random
import resource
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import NamedTuple

import click
import msgspec
from sqlalchemy import text
from xxhash import xxh3_128

from benchmarks import data, page
from benchmarks.data import Data
from benchmarks.meters import in_new_process, peak_bytes
from benchmarks.phoenix_rows import ProjectWriter, engine_of
from benchmarks.workloads import Conversation
from freshspan.spans import Span

NEEDS_SERVERS = True
_DATABASES = ("SQLite", "Postgres")
_MEGABYTES = 2000
_MIGRATE = "import sys; from phoenix.db.engines import create_engine; create_engine(sys.argv[1])"
_SECOND = 10**9
_HEADINGS = (
    "Database",
    "Command",
    "On disk before",
    "After",
    "MB/s of CPU",
    "With Postgres's CPU",
    "By the clock",
    "Memory",
)


class _Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: int


def run(
    chosen: Data, megabytes: int = _MEGABYTES, databases: Sequence[str] = _DATABASES, window: str = "delta"
) -> page.Sections:
    rows = []
    for name in databases:
        with _sqlite() if name == "SQLite" else _postgres() as url:
            page.progress(f"{name}: writing {megabytes:,} MB of spans")
            _migrate(url)
            spans, stored = _fill(url, chosen, megabytes * 10**6)
            original = _digest(url)
            for command in (["bound", "--window", window], ["restore"]):
                page.progress(f"{name}: {command[0]}")
                rows.append([name, command[0], *_measure(url, command, stored)])
            if _digest(url) != original:
                raise click.ClickException(f"{name}: the restored rows differ from the originals")
    method = (
        f"{spans:,} model calls, which are {page.size(stored)} of JSON, with `--window {window}`. "
        "Rates are of that size. The size after `bound` is after the vacuum that it advises. "
        "Every restored row equalled its original."
    )
    return {"in-place": f"{page.table(_HEADINGS, rows, labels=2)}\n\n{method}"}


@contextmanager
def _sqlite() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        yield f"sqlite:///{folder}/phoenix.db"


@contextmanager
def _postgres() -> Iterator[str]:
    server, name = os.environ["TEST_POSTGRES_URL"], f"benchmark_{secrets.token_hex(4)}"
    _execute(server, f"CREATE DATABASE {name}")
    try:
        yield f"{server}/{name}"
    finally:
        _execute(server, f"DROP DATABASE {name} WITH (FORCE)")


def _migrate(url: str) -> None:
    """Phoenix itself makes the tables and their indexes."""
    with tempfile.TemporaryDirectory() as folder:
        command = [os.environ["TEST_PHOENIX_PYTHON"], "-c", _MIGRATE, url]
        subprocess.run(command, env={"PHOENIX_WORKING_DIR": folder}, capture_output=True, check=True)


def _fill(url: str, chosen: Data, size: int) -> tuple[int, int]:
    """Write all the conversations, again and again as new sessions. Returns the spans and their bytes."""
    conversations = [each for workload in chosen.conversations for each in workload.conversations]
    random.Random(0).shuffle(conversations)
    spans = stored = 0
    with engine_of(url).connect() as connection:
        writer = ProjectWriter(connection, "benchmark")
        for number in count():
            for span in _spans(conversations[number % len(conversations)], number):
                stored += writer.add(span)
                spans += 1
            connection.commit()
            if stored >= size:
                break
    return spans, stored


def _spans(conversation: Conversation, number: int) -> Iterator[Span]:
    """A call every ten seconds, each a trace of its own, a month ago."""
    began = time.time_ns() - (30 * 86_400 - number) * _SECOND
    for position, call in enumerate(conversation.calls()):
        start = began + position * 10 * _SECOND
        attributes = conversation.attributes(call) | {"session.id": f"session-{number}"}
        ids = random.getrandbits(128), random.getrandbits(64)
        yield Span("ChatCompletion", *ids, 0, start, start + _SECOND, attributes)


def _measure(url: str, command: list[str], stored: int) -> list[str]:
    before, server_before = _bytes_on_disk(url), _server_cpu_seconds(url)
    usage = in_new_process(_run_command, [*command, "--in-place", url])
    server_seconds = _server_cpu_seconds(url) - server_before
    if command[0] == "bound":
        _execute(url, "VACUUM" if _is_sqlite(url) else "VACUUM FULL spans")

    def rate(seconds: float) -> str:
        return f"{stored / 1e6 / seconds:.1f}"

    return [
        page.size(before),
        page.size(_bytes_on_disk(url)),
        rate(usage.cpu_seconds),
        "" if _is_sqlite(url) else rate(usage.cpu_seconds + server_seconds),
        rate(usage.seconds),
        page.size(usage.peak_bytes),
    ]


def _run_command(arguments: list[str]) -> _Usage:
    began = time.monotonic()
    subprocess.run([sys.executable, "-m", "freshspan", *arguments], check=True)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return _Usage(
        time.monotonic() - began, used.ru_utime + used.ru_stime, peak_bytes(resource.RUSAGE_CHILDREN)
    )


def _server_cpu_seconds(url: str) -> float:
    """Of the connections that Postgres has served and closed. It must run here, under Linux."""
    if _is_sqlite(url):
        return 0
    with engine_of(url).connect() as connection:
        postmaster = _process_status(connection.scalar(text("SELECT pg_backend_pid()")))[1]
    children_user, children_system = _process_status(int(postmaster))[13:15]
    return (int(children_user) + int(children_system)) / os.sysconf("SC_CLK_TCK")


def _process_status(pid: int) -> list[str]:
    """The fields after the program's name."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def _bytes_on_disk(url: str) -> int:
    if _is_sqlite(url):
        return os.path.getsize(url.removeprefix("sqlite:///"))
    with engine_of(url).connect() as connection:
        return connection.scalar(text("SELECT pg_database_size(current_database())"))


def _digest(url: str) -> str:
    digest = xxh3_128()
    query = text("SELECT CAST(attributes AS TEXT), CAST(events AS TEXT) FROM spans ORDER BY id")
    with engine_of(url).connect() as connection:
        for row in connection.execute(query.execution_options(yield_per=16)):
            digest.update(msgspec.json.encode(list(map(msgspec.json.decode, row)), order="sorted"))
    return digest.hexdigest()


def _execute(url: str, statement: str) -> None:
    with engine_of(url).connect() as connection:
        connection.execution_options(isolation_level="AUTOCOMMIT").execute(text(statement))


def _is_sqlite(url: str) -> bool:
    return url.startswith("sqlite")


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--megabytes", type=click.IntRange(1), default=_MEGABYTES, help="At least this much JSON.")
@click.option("--only", type=click.Choice(_DATABASES, case_sensitive=False), help="Only this database.")
@click.option("--window", type=click.Choice(["turn", "delta"]), default="delta")
def main(paths: Sequence[Path], megabytes: int, only: str | None, window: str) -> None:
    """Run it under scripts/servers. Each PATH holds conversations, as for `python -m benchmarks`."""
    if "TEST_PHOENIX_PYTHON" not in os.environ:
        raise click.UsageError("this needs: scripts/servers python -m benchmarks.in_place")
    sections = run(data.read(paths), megabytes, [only] if only else _DATABASES, window)
    click.echo(sections["in-place"])


if __name__ == "__main__":
    main()
