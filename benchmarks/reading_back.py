"""What reading back costs under steady traffic, beside a proxy that mends nothing.

The proxy is the real command before a real Phoenix, whose CPU time is read from Linux's /proc.

    scripts/servers python -m benchmarks.reading_back [PATH]...
"""

import os
import secrets
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import count, cycle, islice
from pathlib import Path
from statistics import quantiles
from typing import Any, NamedTuple

import click
import requests
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

from benchmarks import data, page
from benchmarks.proxy_sending import started_proxy
from benchmarks.workloads import Conversation
from freshspan.demo.comparison import complete_provider

NEEDS_SERVERS = True
_SPANS_A_SECOND, _SECONDS_BETWEEN_CALLS, _SECONDS = 40, 10, 80
_CLIENTS = 16
_PATIENCE_SECONDS = 600


class _Result(NamedTuple):
    size: float
    phoenix_seconds: float
    proxy_seconds: float
    #: How long each export took.
    waits: list[float]


def run(chosen: data.Data) -> page.Sections:
    conversations = [each for workload in chosen.conversations for each in workload.conversations]
    without = _measure(conversations, "--no-resend")
    reading_back = _measure(conversations)
    headings = [
        "Proxy",
        "Sent on",
        "Phoenix's CPU",
        "Proxy's CPU",
        "Export, median",
        "Export, 95th percentile",
    ]
    rows = [_row("`--no-resend`", without), _row("Reading back", reading_back)]
    method = (
        f"{_SPANS_A_SECOND} model calls a second for {_SECONDS} s under `delta`, one a request, with "
        f"each conversation's calls {_SECONDS_BETWEEN_CALLS} s apart. Reading back added "
        f"{reading_back.size / without.size - 1:.1%} to the bytes and "
        f"{reading_back.phoenix_seconds / without.phoenix_seconds - 1:.0%} to Phoenix's CPU."
    )
    return {"reading-back": f"{page.table(headings, rows)}\n\n{method}"}


def _row(name: str, result: _Result) -> list[str]:
    percentiles = quantiles(result.waits, n=100)
    return [
        name,
        page.size(result.size),
        f"{result.phoenix_seconds:.1f} s",
        f"{result.proxy_seconds:.1f} s",
        f"{percentiles[49] * 1000:.1f} ms",
        f"{percentiles[94] * 1000:.1f} ms",
    ]


def _measure(conversations: Sequence[Conversation], *flags: str) -> _Result:
    page.progress(f"reading back: {' '.join(flags) or 'on'}")
    phoenix_url, phoenix_pid = os.environ["TEST_PHOENIX_URL"], int(os.environ["TEST_PHOENIX_PID"])
    project = f"benchmark-{secrets.token_hex(4)}"
    bodies = list(islice(_requests(conversations, project), _SPANS_A_SECOND * _SECONDS))
    proxy = started_proxy(phoenix_url, "--window", "delta", *flags)
    with proxy as (url, pid), ThreadPoolExecutor(_CLIENTS) as clients:
        phoenix_before, proxy_before = _cpu_seconds(phoenix_pid), _cpu_seconds(pid)
        began, exports = time.monotonic(), []
        for number, body in enumerate(bodies):
            time.sleep(max(began + number / _SPANS_A_SECOND - time.monotonic(), 0))
            exports.append(clients.submit(_export, url, body))
        waits = [export.result() for export in exports]
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while _metric(url, "spans_held") or _stored(phoenix_url, project) < len(bodies):
            if time.monotonic() > deadline:
                raise click.ClickException("Phoenix did not store all spans")
            time.sleep(1)
        return _Result(
            _metric(url, "bytes_out_total"),
            _cpu_seconds(phoenix_pid) - phoenix_before,
            _cpu_seconds(pid) - proxy_before,
            waits,
        )


def _requests(conversations: Sequence[Conversation], project: str) -> Iterator[bytes]:
    """Many users take turns. One whose conversation has ended begins another."""
    tracer = complete_provider(project).get_tracer("benchmark")
    supply, sessions = cycle(conversations), count()

    def user() -> Iterator[dict[str, Any]]:
        for conversation in supply:
            session = {"session.id": f"{project}-{next(sessions)}"}
            yield from ({**conversation.attributes(call), **session} for call in conversation.calls())

    for calls in cycle([user() for _ in range(_SPANS_A_SECOND * _SECONDS_BETWEEN_CALLS)]):
        span = tracer.start_span("ChatCompletion", attributes=next(calls))
        span.end()
        yield encode_spans([span]).SerializeToString()


def _export(url: str, body: bytes) -> float:
    began = time.perf_counter()
    headers = {"Content-Type": "application/x-protobuf"}
    requests.post(f"{url}/v1/traces", body, headers=headers, timeout=_PATIENCE_SECONDS).raise_for_status()
    return time.perf_counter() - began


def _stored(phoenix_url: str, project: str) -> int:
    query = {"query": f'{{ getProjectByName(name: "{project}") {{ recordCount }} }}'}
    reply = requests.post(f"{phoenix_url}/graphql", json=query, timeout=_PATIENCE_SECONDS)
    return (reply.json()["data"]["getProjectByName"] or {}).get("recordCount", 0)


def _metric(url: str, name: str) -> float:
    lines = requests.get(f"{url}/freshspan/metrics", timeout=_PATIENCE_SECONDS).text.splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(f"freshspan_proxy_{name}"))


def _cpu_seconds(pid: int) -> float:
    """Including threads that have ended."""
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


if __name__ == "__main__":
    click.echo(run(data.read([Path(name) for name in sys.argv[1:]]))["reading-back"])
