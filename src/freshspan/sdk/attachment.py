"""Put freshspan into one of the SDK's processors while it runs, and take it out again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from wrapt import ObjectProxy

from freshspan.engine.problems import Problems
from freshspan.sdk import private
from freshspan.sdk.exporter import FreshnessSpanExporter
from freshspan.sdk.pipeline import Pipeline
from freshspan.sdk.trust import bounds_further_in, delivers_what_it_is_given


class _StandIn(ObjectProxy):  # type: ignore[type-arg]
    """Bounds spans, and in all else is the exporter that it replaces: `phoenix.otel` inspects that."""

    def __init__(self, exporter: SpanExporter, bounding: FreshnessSpanExporter) -> None:
        super().__init__(exporter)
        self._self_bounding: FreshnessSpanExporter | None = bounding

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        return (self._self_bounding or self.__wrapped__).export(spans)

    def shutdown(self, timeout_millis: float | None = None) -> None:
        if bounding := self._self_bounding:
            bounding.shutdown(timeout_millis)
        else:
            self.__wrapped__.shutdown()


@dataclass(frozen=True)
class Attachment:
    """What was done to one processor. It does not refer to the processor, which may be collected."""

    options: Mapping[str, Any]
    #: What must hear of the processor's spans as they start and end. None if it was left alone.
    pipeline: Pipeline | None = None
    stand_in: _StandIn | None = None


def attach(
    processor: private.StockProcessor, options: Mapping[str, Any], problems: Problems, *, outermost: bool
) -> Attachment:
    """`outermost` says that the provider calls this processor itself, and not through another."""
    exporter = private.exporter_of(processor)
    if isinstance(exporter, FreshnessSpanExporter):
        # It bounds already, and lacks only agents. Inside a `FreshnessSpanProcessor` it has those too.
        return Attachment(options, exporter._pipeline if outermost else None)
    if delivers_what_it_is_given(exporter):
        bounding = FreshnessSpanExporter(exporter, **options)
        stand_in: Any = _StandIn(exporter, bounding)
        private.replace_exporter(processor, stand_in)
        return Attachment(options, bounding._pipeline, stand_in)
    if not bounds_further_in(exporter):
        problems.warn(
            f"spans sent through {type(exporter).__module__}.{type(exporter).__name__} are not bounded, "
            "because it may drop or rewrite spans that later ones would refer to. To bound them, put "
            "FreshnessSpanExporter(...) around the exporter that does the sending, behind any such layer"
        )
    return Attachment(options)


def detach(processor: private.StockProcessor, attachment: Attachment) -> None:
    """Spans in the processor's queue go out as they would have without the attachment."""
    if (stand_in := attachment.stand_in) is not None:
        # Where someone has since wrapped the stand-in, it stays and passes spans through.
        stand_in._self_bounding = None
        if private.exporter_of(processor) is stand_in:  # type: ignore[comparison-overlap]
            private.replace_exporter(processor, stand_in.__wrapped__)
