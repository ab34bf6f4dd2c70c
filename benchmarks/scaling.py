"""One very long chat: whether time, bytes and restoring keep in proportion."""

import json
import time
from collections.abc import Sequence
from statistics import median

import click
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.trace import SpanContext

from benchmarks import generated, page
from benchmarks.meters import timed
from benchmarks.workloads import MODEL
from freshspan import FreshnessSpanExporter
from freshspan.demo.comparison import otlp_bytes
from freshspan.demo.recording import flatten, request_body
from freshspan.restoring import Archive

#: Each row is the median of this many calls, up to the one that it names.
_SAMPLE = 25


class _Encoder(SpanExporter):
    """Does the OTLP exporter's work up to the socket."""

    def __init__(self) -> None:
        self.spans: list[ReadableSpan] = []

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        encode_spans(spans).SerializeToString()
        self.spans += spans
        return SpanExportResult.SUCCESS


def run(rows_at: Sequence[int] = (100, 500, 1000, 2500, 5000)) -> page.Sections:
    conversation, backend = generated.chat(rows_at[-1]), _Encoder()
    exporter, archive, resource = FreshnessSpanExporter(backend), Archive(), Resource.get_empty()
    rows, sample, flat, flattened = [], [], {}, 0
    for number, call in enumerate(conversation.calls(), 1):
        context, now = SpanContext(1, number, is_remote=False), time.time_ns()
        flat |= flatten("llm.input_messages", call.history[flattened:], flattened)
        flattened = len(call.history)
        if is_sampled := any(0 <= row - number < _SAMPLE for row in rows_at):
            attributes = conversation.attributes(call)
        else:
            # The same, sooner. Strings that were seen before compare faster, so these calls are not timed.
            attributes = conversation.attributes(call._replace(history=[])) | flat
            attributes["input.value"] = json.dumps(request_body(MODEL, call.history, ()))
        span = ReadableSpan(
            "ChatCompletion", context, None, resource, attributes, start_time=now, end_time=now
        )
        _, bounding = timed(exporter.export, [span])
        bounded = backend.spans.pop()
        _, reading = timed(archive.add, bounded)
        if is_sampled:
            _, encoding = timed(_Encoder().export, [span])
            restored, rebuilding = timed(archive.restore, bounded)
            if dict(restored.span.attributes) != attributes:
                raise click.ClickException(f"call {number} did not restore exactly")
            sample.append((otlp_bytes(span), otlp_bytes(bounded), encoding, bounding, reading + rebuilding))
        if number in rows_at:
            page.progress(f"scaling: call {number}")
            rows.append(_row(number, len(call.history), *map(median, zip(*sample[-_SAMPLE:], strict=True))))
    headings = [
        "Call", "Messages", "Stock bytes", "freshspan bytes", "Stock export", "freshspan export",
        "Per message", "Restore", "Per MB restored",
    ]  # fmt: skip
    return {"scaling": page.table(headings, rows, labels=0)}


def _row(number, messages, whole, bounded, encoding, bounding, restoring) -> list[str]:
    return [
        f"{number:,}",
        f"{messages:,}",
        page.size(whole),
        f"{bounded:,.0f} B",
        f"{encoding * 1e3:.2f} ms",
        f"{bounding * 1e3:.2f} ms",
        f"{bounding * 1e6 / messages:.2f} µs",
        f"{restoring * 1e3:.2f} ms",
        f"{restoring * 1e9 / whole:.1f} ms",
    ]
