"""Every contender on every workload: bytes, CPU, memory, and what was lost."""

from collections.abc import Sequence
from typing import NamedTuple

from benchmarks import contenders, page
from benchmarks.audit import OWN, PARTS, Audit, audit, breakdown
from benchmarks.contenders import DELTA, STOCK, TURN, Contender, Sdk
from benchmarks.meters import Cost, needs_another_run
from benchmarks.receiver import receiving
from benchmarks.workloads import Workload


class Outcome(NamedTuple):
    wire_bytes: int
    cost: Cost
    audit: Audit
    #: Bytes by part, for the windows that it is shown for.
    parts: dict[str, int]


class Result(NamedTuple):
    workload: Workload
    #: By the contender's name.
    outcomes: dict[str, Outcome]

    def saving(self, contender: Contender) -> str:
        before, after = (self.outcomes[each.name].wire_bytes for each in (contender.baseline, contender))
        return page.times(before / after)

    def cpu_share(self, contender: Contender) -> str:
        before, after = (
            self.outcomes[each.name].cost.cpu_seconds for each in (contender.baseline, contender)
        )
        return f"{after / before:.2f}"


def measure(contender: Contender, workload: Workload) -> Outcome:
    page.progress(f"{workload.name}: {contender.name}")
    with receiving() as (url, requests):
        cost = contenders.play_alone(contender, workload, url)
    wire_bytes = sum(len(request.body) for request in requests)
    spans = [span for request in requests for span in request.spans()]
    parts = breakdown(spans, wire_bytes) if contender in (TURN, DELTA) else {}
    return Outcome(wire_bytes, cost, audit(workload, spans), parts)


def run(workloads: Sequence[Workload]) -> list[Result]:
    return [Result(workload, _measure_all(workload)) for workload in workloads]


def _measure_all(workload: Workload) -> dict[str, Outcome]:
    """Repeats take turns, so that a slow minute of the machine does not fall on one contender alone."""
    everyone = contenders.available()
    outcomes = {each.name: measure(each, workload) for each in everyone}
    seconds = {name: [outcome.cost.cpu_seconds] for name, outcome in outcomes.items()}
    while pending := [each for each in everyone if needs_another_run(seconds[each.name])]:
        page.progress(f"{workload.name}: repeating {len(pending)} short runs")
        for each in pending:
            with receiving() as (url, _):
                cost = contenders.play_alone(each, workload, url)
            seconds[each.name].append(cost.cpu_seconds)
            outcomes[each.name] = outcomes[each.name]._replace(cost=min(cost, outcomes[each.name].cost))
    return outcomes


def sections(results: Sequence[Result]) -> page.Sections:
    return {
        "summary": _summary(results),
        "contenders": "\n\n".join(map(_side_by_side, results)),
        "remainder": _remainder(results),
    }


def _summary(results: Sequence[Result]) -> str:
    shown = (TURN, DELTA, Sdk(gzip=True), Sdk("turn", gzip=True))
    headings = [
        "Conversations",
        "Calls",
        "Stock bytes",
        *(each.name for each in shown),
        "CPU, `turn` ÷ stock",
    ]
    rows = [
        [
            page.text(result.workload.name),
            result.workload.count_calls(),
            page.size(result.outcomes[STOCK.name].wire_bytes),
            *map(result.saving, shown),
            result.cpu_share(TURN),
        ]
        for result in results
    ]
    return page.table(headings, rows)


def _side_by_side(result: Result) -> str:
    workload, rows = result.workload, []
    calls = workload.count_calls()
    for contender in contenders.available():
        wire_bytes, cost, found, _ = result.outcomes[contender.name]
        size = [page.size(wire_bytes), result.saving(contender)]
        cpu = [f"{cost.cpu_seconds / calls * 1000:.2f} ms", result.cpu_share(contender)]
        memory = f"{cost.peak_bytes / 1e6:.0f} MB"
        rows.append([contender.name, *size, *cpu, memory, found.never_exported, found.whole_prompts])
    headings = [
        "Pipeline", "OTLP bytes", "Saving", "CPU per call", "CPU share", "Peak memory", "Never exported",
        "Whole prompts",
    ]  # fmt: skip
    messages = result.outcomes[STOCK.name].audit.messages
    title = f"**{page.text(workload.name)}**: {calls:,} calls, {messages:,} messages"
    return f"{title}\n\n{page.table(headings, rows)}"


def _remainder(results: Sequence[Result]) -> str:
    rows = []
    for workload, outcomes in results:
        calls = workload.count_calls()
        for contender in (TURN, DELTA):
            total, _, _, parts = outcomes[contender.name]
            shares = {part: f"{count / total:.1%}" for part, count in parts.items()}
            shares[OWN] += f" ({parts[OWN] / calls:.0f} B)"
            rows.append(
                [page.text(workload.name), contender.name, page.size(total / calls), *shares.values()]
            )
    return page.table(["Conversations", "Window", "Per call", *PARTS], rows, labels=2)
