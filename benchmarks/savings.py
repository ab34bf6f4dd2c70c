"""Every pipeline on every set of spans: bytes and CPU, and whether all that was sent can be had back."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import median_high
from typing import NamedTuple

import click

from benchmarks import page
from benchmarks.audit import Audit, audit
from benchmarks.contenders import CALL_NAME, DELTA, HAS_RELAY, STOCK, TURN, Relay, Sdk, received_from
from benchmarks.data import Data
from benchmarks.meters import needs_another_run
from benchmarks.receiver import Request
from benchmarks.runs import Run
from benchmarks.workloads import Workload
from freshspan.conventions.kinds import Kind, facts_of
from freshspan.restoring import Archive
from freshspan.spans import Span
from freshspan.spans.sizes import span_size

LEAST, GZIP, TURN_GZIP = Sdk("delta", resend=False), Sdk(gzip=True), Sdk("turn", gzip=True)
_TIMED = (STOCK, TURN, GZIP, TURN_GZIP)


class Result(NamedTuple):
    name: str
    #: The median number of model calls in a conversation.
    calls: int
    wire_bytes: dict[Sdk, int]
    cpu_seconds: dict[Sdk, float]
    #: The size of each call's span in the longest conversation.
    call_bytes: dict[Sdk, list[int]]

    def saving(self, pipeline: Sdk) -> str:
        return page.times(self.wire_bytes[STOCK] / self.wire_bytes[pipeline])

    def cpu_share(self, pipeline: Sdk, baseline: Sdk) -> str:
        return f"{self.cpu_seconds[pipeline] / self.cpu_seconds[baseline]:.2f}"


def run(data: Data, plots: Sequence[Path] = ()) -> page.Sections:
    runs, conversations = (list(map(measure, sources)) for sources in (data.runs, data.conversations))
    for path in plots:
        from benchmarks.plot import draw  # matplotlib is optional

        draw({result.name: result.call_bytes for result in conversations}, path)
    sections = {"savings": _table([*runs, *conversations])}
    if HAS_RELAY:
        sections["relay"] = _relay(data.conversations)
    return sections


def measure(source: Workload | Run) -> Result:
    """It stops the benchmark unless every span that freshspan exported restores exactly."""
    wire_bytes, seconds, call_bytes = {}, {}, {}
    for pipeline in (STOCK, TURN, DELTA, LEAST, GZIP, TURN_GZIP):
        page.progress(f"{source.name}: {pipeline.name}")
        requests, cost = received_from(pipeline, source)
        wire_bytes[pipeline], seconds[pipeline] = _wire_bytes(requests), [cost.cpu_seconds]
        if pipeline.gzip:
            continue
        spans = list(_spans(requests))
        call_bytes[pipeline] = _call_bytes(spans)
        if pipeline == STOCK:
            originals, calls = _digests(spans), _median_calls(spans)
        elif _digests(each.span for each in Archive(spans).restore_all(spans)) != originals:
            raise click.ClickException(f"{source.name} did not restore exactly under {pipeline.name}")
    # Repeats take turns, so that a slow minute of the machine does not fall on one pipeline alone.
    while pending := [pipeline for pipeline in _TIMED if needs_another_run(seconds[pipeline])]:
        for pipeline in pending:
            seconds[pipeline].append(received_from(pipeline, source)[1].cpu_seconds)
    fastest = {pipeline: min(seconds[pipeline]) for pipeline in _TIMED}
    return Result(source.name, calls, wire_bytes, fastest, call_bytes)


def _wire_bytes(requests: Iterable[Request]) -> int:
    return sum(len(request.body) for request in requests)


def _spans(requests: Iterable[Request]) -> Iterator[Span]:
    return (span for request in requests for span in request.spans())


def _median_calls(spans: Iterable[Span]) -> int:
    """A conversation is a session, or else a trace."""
    facts = [(span.trace_id, facts_of(span.name, span.attributes)) for span in spans]
    sessions = {trace_id: each.session for trace_id, each in facts if each.session is not None}
    calls = Counter(sessions.get(trace_id, trace_id) for trace_id, each in facts if each.kind is Kind.CALL)
    return median_high(calls.values() or [0])


def _call_bytes(spans: Sequence[Span]) -> list[int]:
    calls = [span for span in spans if span.name == CALL_NAME]
    lengths = Counter(span.trace_id for span in calls)
    longest = max(lengths, key=lengths.get, default=None)
    return [span_size(span) for span in calls if span.trace_id == longest]


def _digests(spans: Iterable[Span]) -> Counter[int]:
    """Of the content alone, since ids and times differ from one play to the next."""

    def digest(span: Span) -> int:
        events = [(event.name, sorted(event.attributes.items())) for event in span.events]
        texts = frozenset(
            (key, each if type(each) is str else repr(each)) for key, each in span.attributes.items()
        )
        return hash((span.name, texts, repr(events)))

    return Counter(map(digest, spans))


def _table(results: Sequence[Result]) -> str:
    shown = (TURN, DELTA, LEAST, GZIP, TURN_GZIP)
    rows = [
        [
            page.text(result.name),
            result.calls,
            f"{result.wire_bytes[STOCK] / 1e6:.1f}",
            *map(result.saving, shown),
            f"{result.cpu_share(TURN, STOCK)}/{result.cpu_share(TURN_GZIP, GZIP)}",
        ]
        for result in results
    ]
    return page.table(
        ["Spans", "Calls", "Stock MB", "`turn`", "`delta`", "Least", "gzip", "`turn`+gzip", "CPU"], rows
    )


def _relay(workloads: Sequence[Workload]) -> str:
    savings, audits = [], []
    for workload in workloads:
        page.progress(f"{workload.name}: Relay")
        full = _wire_bytes(received_from(Relay(full_payloads=True), workload)[0])
        requests, _ = received_from(Relay(), workload)
        savings.append(f"{page.text(workload.name)} {page.times(full / _wire_bytes(requests))}")
        audits.append(audit(workload, _spans(requests)))
    total = Audit(*map(sum, zip(*audits, strict=True)))
    return (
        f"NeMo Relay, against its own full payloads, saves: {', '.join(savings)}. It cannot restore: "
        f"{total.whole_prompts:,} of {total.prompts:,} prompts were whole, and {total.never_exported:,} "
        "messages were never exported."
    )
