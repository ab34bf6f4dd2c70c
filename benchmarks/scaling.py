"""Whether time and memory keep in proportion at ten times the length, and at ten times the sessions."""

import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

import click
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter, SpanExportResult

from benchmarks import generated, page
from benchmarks.data import Data
from benchmarks.meters import Cost, in_new_process, peak_bytes, timed
from freshspan import FreshnessSpanExporter
from freshspan.demo.comparison import complete_provider
from freshspan.demo.player import Player
from freshspan.sources import write_spans

#: How many sessions, and how many model calls in each.
SHAPES = ((5, 20), (5, 200), (50, 20))


def run(_: Data) -> page.Sections:
    columns = [measure(*shape) for shape in SHAPES]
    headings = ["Sessions×calls", *(f"{sessions}×{calls}" for sessions, calls in SHAPES)]  # noqa: RUF001
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    return {"scaling": page.table(headings, rows)}


def measure(sessions: int, calls: int) -> dict[str, str]:
    page.progress(f"scaling: {sessions} sessions of {calls} calls")
    with tempfile.TemporaryDirectory() as folder:
        bounded, whole = Path(folder, "bounded.jsonl"), Path(folder, "whole.jsonl")
        exporting, last_call = in_new_process(_export, sessions, calls, bounded)
        commands = {
            "`restore`": ["restore", bounded, "-o", whole],
            "`--format messages`": ["restore", bounded, "--format", "messages", "-o", "-"],
            "`--format atif`": ["restore", bounded, "--format", "atif", "-o", Path(folder, "trajectories")],
            "`show`": ["show", last_call, bounded],
            "`report`": ["report", bounded],
            "`bound`": ["bound", whole, "-o", "-"],
        }
        costs = {"Exporter": exporting} | {
            name: in_new_process(_cost, each) for name, each in commands.items()
        }
        cells = {name: f"{seconds:.1f}/{peak / 1e6:.0f}" for name, (seconds, peak) in costs.items()}
        return {"Stock MB": f"{whole.stat().st_size / 1e6:.0f}"} | cells


class _File(SpanExporter):
    def __init__(self, stream: TextIO) -> None:
        self._stream, self.seconds, self.last_call = stream, 0.0, ""

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        self.seconds += timed(write_spans, spans, self._stream)[1]
        for span in spans:
            if span.attributes.get("openinference.span.kind") == "LLM":
                self.last_call = f"{span.context.span_id:016x}"
        return SpanExportResult.SUCCESS


class _Timed(SpanExporter):
    def __init__(self, inner: SpanExporter) -> None:
        self._inner, self.seconds = inner, 0.0

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        result, seconds = timed(self._inner.export, spans)
        self.seconds += seconds
        return result


def _export(sessions: int, calls: int, path: Path) -> tuple[Cost, str]:
    """Write bounded spans. Returns what bounding them cost, and the id of the last model call."""
    with path.open("w", encoding="utf-8") as stream:
        file = _File(stream)
        bounding, provider = _Timed(FreshnessSpanExporter(file)), complete_provider("benchmark")
        provider.add_span_processor(SimpleSpanProcessor(bounding))
        for session in range(sessions):
            Player(provider.get_tracer("benchmark")).play(generated.agent_turns(calls // 2, session))
    return Cost(bounding.seconds - file.seconds, peak_bytes()), file.last_call


def _cost(arguments: Sequence[str | os.PathLike]) -> Cost:
    """Of one command, which must be this process's only child."""
    command = [sys.executable, "-m", "freshspan", *arguments]
    done = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    if done.returncode:
        raise click.ClickException(f"freshspan {arguments[0]} failed: {done.stderr}")
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return Cost(usage.ru_utime + usage.ru_stime, peak_bytes(resource.RUSAGE_CHILDREN))
