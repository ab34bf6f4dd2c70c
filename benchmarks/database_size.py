"""What people pay for: how much a real Phoenix's database grows, and the CPU of the whole pipeline.

The same spans go to Phoenix on SQLite and on Postgres, by each of the set-ups that the README names.
"""

import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import click
import psutil
import sqlalchemy

from benchmarks import contenders, page
from benchmarks.contenders import STOCK, TURN, Sdk
from benchmarks.data import Data
from benchmarks.runs import Run
from benchmarks.workloads import Workload

# The tests' helpers start the servers.
sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
from support import servers
from support.proxy import running_proxy

NEEDS_SERVERS = True
_PATIENCE_SECONDS = 1200
#: How many calls of each of a fleet's conversations are played, and of how many conversations.
_FLEET_CUTS = {"1 call": (1, 200), "3 calls": (3, 200), "whole": (1000, 60)}


class _SetUp(NamedTuple):
    name: str
    application: Sdk
    #: None if the application sends straight to Phoenix.
    proxy_flags: tuple[str, ...] | None = None


_WITHOUT = _SetUp("Without freshspan", STOCK)
_SET_UPS = (
    _SetUp("Processor, defaults", TURN),
    _SetUp("Proxy, `delta`", STOCK, ("--window", "delta")),
    _SetUp("and sharing", STOCK, ("--window", "delta", "--share-within", "service")),
)


class _Source(NamedTuple):
    name: str
    spans: Workload | Run
    count: int


class _Result(NamedTuple):
    growth: int
    #: Of the application's tracing, the proxy, Phoenix and Postgres together.
    cpu_seconds: float


#: By the database's name, the source's name and the set-up.
_Results = dict[tuple[str, str, _SetUp], _Result]


def run(data: Data) -> page.Sections:
    traces = [_Source(page.text(each.name), each, len(each.spans())) for each in data.runs]
    sessions = list(_sessions(data))
    results: _Results = {}
    for name in ("SQLite", "Postgres"):
        with _Backend(on_postgres=name == "Postgres") as backend:
            for source in (*traces, *sessions):
                for set_up in (_WITHOUT, *_SET_UPS):
                    page.progress(f"Phoenix on {name}, {source.name}: {set_up.name}")
                    results[name, source.name, set_up] = backend.measure(source, set_up)

    each_trace = {each.name: [each] for each in traces}
    each_length = {each.name: [each] for each in sessions}
    summed = ({f"Whole traces of {len(traces)} frameworks": traces} if traces else {}) | each_length
    return {
        "summary": _sizes(summed, results),
        "database": _sizes(each_trace, results),
        "pipeline-cpu": _cpu(summed, results),
    }


def _sessions(data: Data) -> Iterator[_Source]:
    """With no fleet among the data, the start of each set's longest conversation stands in."""
    cuts = [
        (f"Support sessions, {length}", [each.first(calls) for each in fleet.conversations[:count]])
        for fleet in data.fleets[:1]
        for length, (calls, count) in _FLEET_CUTS.items()
    ]
    for name, conversations in cuts or [
        (each.name, [each.longest().first(50)]) for each in data.conversations
    ]:
        workload = Workload(name, conversations)
        # Each conversation also has an agent span.
        yield _Source(name, workload, workload.count_calls() + len(conversations))


class _Backend(ExitStack):
    """A Phoenix of its own, so that nothing else makes its database grow."""

    def __init__(self, on_postgres: bool) -> None:
        super().__init__()
        postgres = self.enter_context(servers.postgres()) if on_postgres else None
        database = servers.new_database(postgres.url) if postgres else None
        self._phoenix = self.enter_context(servers.phoenix(database=database))
        self._processes = [server.process.pid for server in (self._phoenix, postgres) if server]
        url = self._phoenix.database_url.replace("postgresql:", "postgresql+psycopg:")
        self._database = sqlalchemy.create_engine(url, isolation_level="AUTOCOMMIT")
        self.callback(self._database.dispose)

    def measure(self, source: _Source, set_up: _SetUp) -> _Result:
        project = f"benchmark-{secrets.token_hex(4)}"
        with self._entrance(set_up) as (url, processes):
            size, spans, seconds = self._size(), self._count_spans(), _cpu_seconds(processes)
            cost = contenders.play_alone(set_up.application, source.spans, f"{url}/v1/traces", project)
            self._wait_for_spans(spans + source.count)
            return _Result(self._size() - size, cost.cpu_seconds + _cpu_seconds(processes) - seconds)

    @contextmanager
    def _entrance(self, set_up: _SetUp) -> Iterator[tuple[str, list[int]]]:
        """Where the application sends, and the ids of all the processes behind that address."""
        if set_up.proxy_flags is None:
            yield self._phoenix.url, self._processes
            return
        with running_proxy(self._phoenix.url, *set_up.proxy_flags) as proxy:
            yield proxy.url, [*self._processes, proxy.process.pid]

    def _size(self) -> int:
        """Of all tables and indexes. SQLite's goes by pages, since the file lags behind its log."""
        if self._database.name == "postgresql":
            return self._ask("SELECT pg_database_size(current_database())")
        pages = self._ask("PRAGMA page_count") - self._ask("PRAGMA freelist_count")
        return pages * self._ask("PRAGMA page_size")

    def _count_spans(self) -> int:
        return self._ask("SELECT count(*) FROM spans")

    def _wait_for_spans(self, count: int) -> None:
        """Phoenix answers before it stores."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while (stored := self._count_spans()) < count:
            if time.monotonic() > deadline:
                raise click.ClickException(f"Phoenix lacks {count - stored} spans")
            time.sleep(0.5)

    def _ask(self, query: str) -> Any:
        with self._database.connect() as connection:
            return connection.exec_driver_sql(query).scalar_one()


def _cpu_seconds(process_ids: list[int]) -> float:
    """Of these processes and their children, running or ended."""
    parents = [psutil.Process(each) for each in process_ids]
    family = [*parents, *(child for parent in parents for child in parent.children())]
    total = 0.0
    for process in family:
        try:
            times = process.cpu_times()
        except psutil.NoSuchProcess:
            continue
        total += times.user + times.system + times.children_user + times.children_system
    return total


def _totals(sources: list[_Source], set_up: _SetUp, results: _Results) -> list[_Result]:
    """For SQLite and for Postgres."""
    totals = []
    for database in ("SQLite", "Postgres"):
        found = [results[database, source.name, set_up] for source in sources]
        totals.append(_Result(sum(each.growth for each in found), sum(each.cpu_seconds for each in found)))
    return totals


def _sizes(rows: dict[str, list[_Source]], results: _Results) -> str:
    lines = []
    for name, sources in rows.items():
        without = _totals(sources, _WITHOUT, results)
        cells = [" / ".join(page.size(each.growth) for each in without)]
        for set_up in _SET_UPS:
            pairs = zip(without, _totals(sources, set_up, results), strict=True)
            cells.append(" / ".join(page.times(whole.growth / ours.growth) for whole, ours in pairs))
        lines.append([name, *cells])
    return page.table(
        ["Times smaller, SQLite / Postgres", *(each.name for each in (_WITHOUT, *_SET_UPS))], lines
    )


def _cpu(rows: dict[str, list[_Source]], results: _Results) -> str:
    lines = []
    for name, sources in rows.items():
        without, spans = _totals(sources, _WITHOUT, results), sum(source.count for source in sources)
        cells = [" / ".join(f"{1000 * each.cpu_seconds / spans:.0f} ms" for each in without)]
        for set_up in _SET_UPS:
            pairs = zip(without, _totals(sources, set_up, results), strict=True)
            cells.append(" / ".join(f"{ours.cpu_seconds / whole.cpu_seconds:.2f}" for whole, ours in pairs))
        lines.append([name, *cells])
    return page.table(
        ["CPU a span, SQLite / Postgres", *(each.name for each in (_WITHOUT, *_SET_UPS))], lines
    )
