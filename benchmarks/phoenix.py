"""How much a real Phoenix's database grows by a conversation, and how long its trace takes to load."""

import secrets
import sqlite3
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import click
import requests

from benchmarks import contenders, page
from benchmarks.contenders import DELTA, STOCK, TURN, Contender
from benchmarks.meters import needs_another_run
from benchmarks.workloads import Workload

#: Phoenix takes many minutes over the stock spans of a few hundred calls.
_CALLS = 100
_PATIENCE_SECONDS = 600
_STORED = """
    SELECT traces.trace_id, count(*) FROM spans
    JOIN traces ON traces.id = spans.trace_rowid JOIN projects ON projects.id = traces.project_rowid
    WHERE projects.name = ? AND spans.span_kind IN ('LLM', 'AGENT')
"""


def run(workloads: Sequence[Workload], url: str, folder: Path) -> page.Sections:
    rows = []
    with closing(
        sqlite3.connect(f"{(folder / 'phoenix.db').resolve().as_uri()}?mode=ro", uri=True)
    ) as database:
        for workload in workloads:
            longest = Workload(workload.name, [workload.longest().first(_CALLS)])
            name = f"{page.text(workload.name)}, {longest.count_calls()} calls"
            results = {each: _measure(each, longest, url, database) for each in (STOCK, TURN, DELTA)}
            for contender, (growth, seconds) in results.items():
                saving, speed = results[STOCK][0] / max(growth, 1), results[STOCK][1] / seconds
                figures = page.size(growth), page.times(saving), f"{seconds:.2f} s", page.times(speed)
                rows.append([name if contender is STOCK else "", contender.name, *figures])
    headings = ["Conversation", "Pipeline", "Database growth", "Saving", "Loading the trace", "Speed-up"]
    return {"phoenix": page.table(headings, rows, labels=2)}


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
