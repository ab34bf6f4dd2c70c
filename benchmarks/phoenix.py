"""How much a real Phoenix's database grows by a conversation, and how long its trace takes to load."""

import os
import secrets
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import click
import requests

from benchmarks import contenders, page
from benchmarks.contenders import DELTA, STOCK, TURN, Contender
from benchmarks.data import Data
from benchmarks.meters import needs_another_run
from benchmarks.workloads import Workload

NEEDS_SERVERS = True
#: Phoenix takes many minutes over the stock spans of a few hundred calls.
_CALLS = 50
_PATIENCE_SECONDS = 600
_STORED = """
    SELECT traces.trace_id, count(*) FROM spans
    JOIN traces ON traces.id = spans.trace_rowid JOIN projects ON projects.id = traces.project_rowid
    WHERE projects.name = ? AND spans.span_kind IN ('LLM', 'AGENT')
"""


def run(data: Data) -> page.Sections:
    url, file = os.environ["TEST_PHOENIX_URL"], Path(os.environ["TEST_PHOENIX_DIR"], "phoenix.db")
    workloads = [Workload(each.name, [each.longest().first(_CALLS)]) for each in data.conversations]
    figures = []
    with closing(sqlite3.connect(f"{file.resolve().as_uri()}?mode=ro", uri=True)) as database:
        for pipeline in (STOCK, TURN, DELTA):
            results = [_measure(pipeline, workload, url, database) for workload in workloads]
            growth, seconds = map(sum, zip(*results, strict=True))
            figures.append(f"{pipeline.name} {page.size(growth)} and {seconds:.2f} s")
    return {
        "phoenix": f"Phoenix's database growth and REST loading time, for up to {_CALLS} calls from each set "
        f"of conversations: {'; '.join(figures)}."
    }


def _measure(
    contender: Contender, workload: Workload, url: str, database: sqlite3.Connection
) -> tuple[int, float]:
    page.progress(f"Phoenix, {workload.name}: {contender.name}")
    project, before = f"benchmark-{secrets.token_hex(4)}", _bytes_in_use(database)
    contenders.play_alone(contender, workload, f"{url}/v1/traces", project)
    trace_id, count = _wait_until_stored(database, project, workload.count_calls() + 1)
    growth = _bytes_in_use(database) - before
    loads: list[float] = []
    while needs_another_run(loads):
        loads.append(_seconds_to_load(url, project, trace_id, count))
    return growth, min(loads)


def _bytes_in_use(database: sqlite3.Connection) -> int:
    """By pages, since the file's size lags behind the write-ahead log."""
    pages, free, size = (
        database.execute(f"PRAGMA {name}").fetchone()[0]
        for name in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free) * size


def _wait_until_stored(database: sqlite3.Connection, project: str, spans: int) -> tuple[str, int]:
    """Phoenix answers before it stores. The agent's span is sent last."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        trace_id, count = database.execute(_STORED, [project]).fetchone()
        if count == spans:
            return trace_id, count
        if time.monotonic() > deadline:
            raise click.ClickException(f"Phoenix stored only {count} of {spans} spans")
        time.sleep(0.5)


def _seconds_to_load(url: str, project: str, trace_id: str, spans: int) -> float:
    """Until the last page has arrived. Parsing the pages here is not counted."""
    query, loaded, seconds = {"trace_id": trace_id, "limit": 1000}, 0, 0.0
    while loaded < spans:
        began = time.perf_counter()
        response = requests.get(f"{url}/v1/projects/{project}/spans", query, timeout=_PATIENCE_SECONDS)
        seconds += time.perf_counter() - began
        response.raise_for_status()
        reply = response.json()
        loaded, query["cursor"] = loaded + len(reply["data"]), reply["next_cursor"]
        if loaded < spans and not query["cursor"]:
            raise click.ClickException(f"Phoenix returned only {loaded} of {spans} spans")
    return seconds
