"""How many stored prompts are left incomplete when a backend accepts requests and then loses some."""

import math
import random
from collections.abc import Sequence

from benchmarks import page
from benchmarks.contenders import DELTA, TURN, Sdk, received_from
from benchmarks.data import Data
from benchmarks.workloads import Workload
from freshspan.conventions.kinds import Kind, kind_of
from freshspan.restoring import Archive
from freshspan.spans import Span

#: How many requests in a row are lost, once in every so many.
PATTERNS = ((1, 100), (10, 200))
#: Longer conversations are cut here, since every prompt is restored once for each trial.
_CALLS = 200
#: Trials go on until this many requests have been played.
_REQUESTS = 6000
_NO_RESEND = Sdk("turn", resend=False)


def run(data: Data) -> page.Sections:
    conversations = [
        Workload(name, [each.first(_CALLS) for each in members if each.count_calls()])
        for name, members in data.conversations
    ]
    rows = []
    for title, sources, pipelines in (
        ("Whole traces", data.runs, (TURN, DELTA, _NO_RESEND)),
        ("Conversations", conversations, (TURN, _NO_RESEND)),
    ):
        for pipeline in pipelines if sources else ():
            page.progress(f"loss: {title.lower()}, {pipeline.name}")
            requests = [each.spans() for source in sources for each in received_from(pipeline, source)[0]]
            shares = [f"{share_incomplete(requests, *pattern):.1%}" for pattern in PATTERNS]
            rows.append([f"{title}, {pipeline.name}", *shares])
    return {"loss": page.table(["Requests lost", *(f"{lost}/{every}" for lost, every in PATTERNS)], rows)}


def share_incomplete(requests: Sequence[Sequence[Span]], in_a_row: int, every: int) -> float:
    chance, stored, incomplete = random.Random(0), 0, 0
    for _ in range(math.ceil(_REQUESTS / len(requests))):
        starts = [block + chance.randrange(every - in_a_row + 1) for block in range(0, len(requests), every)]
        lost = {start + step for start in starts for step in range(in_a_row)}
        spans = [span for number, request in enumerate(requests) if number not in lost for span in request]
        calls = [span for span in spans if kind_of(span.attributes) is Kind.CALL]
        verdicts = [bool(each.missing) for each in Archive(spans).restore_all(calls)]
        stored, incomplete = stored + len(verdicts), incomplete + sum(verdicts)
    return incomplete / max(stored, 1)
