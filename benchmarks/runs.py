"""Whole traces that a framework wrote, to be played through a tracer again."""

import json
import lzma
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import click
from opentelemetry import trace
from opentelemetry.sdk.trace import ReadableSpan

from freshspan.conventions.kinds import Kind, kind_of
from freshspan.sources import SourceError, read_spans


class _Moment(NamedTuple):
    """The start or the end of a span, with the attributes that it gains then."""

    time: int
    is_end: bool
    span: ReadableSpan
    attributes: dict[str, Any]
    #: A model call takes seconds, as does the pause after a trace. The SDK then sends what it holds.
    is_call: bool = False


class Run(NamedTuple):
    name: str
    path: Path

    def spans(self) -> list[ReadableSpan]:
        """As they were recorded, in the order that they ended."""
        try:
            if self.path.suffix != ".xz":
                return sorted(read_spans(self.path), key=lambda span: span.end_time)
            with tempfile.TemporaryDirectory() as folder:
                unpacked = Path(folder, self.path.stem)
                unpacked.write_bytes(lzma.decompress(self.path.read_bytes()))
                return self._replace(path=unpacked).spans()
        except (lzma.LZMAError, SourceError) as error:
            raise click.ClickException(f"{self.path}: {error}") from None

    def moments(self) -> list[_Moment]:
        """NAME.starts.json says which attributes each span started with. Without it, that is all of them."""
        starts_file = self.path.with_name(f"{self.name}.starts.json")
        starts = json.loads(starts_file.read_text()) if starts_file.exists() else {}
        spans, moments = self.spans(), []
        for span in spans:
            late = dict(span.attributes)
            is_call = kind_of(late) is Kind.CALL
            keys = starts.get(f"{span.context.span_id:016x}", list(late))
            early = {key: late.pop(key) for key in keys if key in late}
            moments.append(_Moment(span.start_time, False, span, early))
            moments.append(_Moment(max(span.start_time, span.end_time), True, span, late, is_call))
        # JavaScript's clock gives a child the very start time of its parent, which must still start first.
        parents = {span.context.span_id: span.parent and span.parent.span_id for span in spans}
        return sorted(moments, key=lambda each: (each.time, each.is_end, _depth(each, parents)))


def _depth(moment: _Moment, parents: dict[int, int | None]) -> int:
    """How many ancestors a starting span has. Spans that end together keep their recorded order."""
    depth, span_id = 0, moment.span.context.span_id
    while not moment.is_end and (span_id := parents.get(span_id)) and depth < len(parents):
        depth += 1
    return depth


def play(moments: list[_Moment], tracer: trace.Tracer, flush: Callable[[], object] = lambda: None) -> None:
    started: dict[int | None, trace.Span] = {}
    for _, is_end, recorded, attributes, is_call in moments:
        if is_end:
            span = started[recorded.context.span_id]
            span.set_attributes(attributes)
            for event in recorded.events:
                span.add_event(event.name, event.attributes)
            if is_call:
                flush()
            span.end()
            if recorded.parent is None:
                flush()
        else:
            parent = started.get(recorded.parent and recorded.parent.span_id, trace.INVALID_SPAN)
            context = trace.set_span_in_context(parent)
            started[recorded.context.span_id] = tracer.start_span(
                recorded.name, context, attributes=attributes
            )
