"""The span processor, which users add to a tracer provider."""

from typing import TYPE_CHECKING

from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor, SpanExporter

from freshspan.engine.options import OptionArguments
from freshspan.sdk import listener, private
from freshspan.sdk.exporter import FreshnessSpanExporter, described, is_exporter

if TYPE_CHECKING:
    from typing_extensions import Unpack


class FreshnessSpanProcessor(SpanProcessor):
    """Replaces `BatchSpanProcessor`, and exports a history whole only when it is new.

    It batches with the SDK's own processor, so `OTEL_BSP_*` applies. Given a Batch or Simple processor
    in place of an exporter, it takes that one over, with its exporter and its settings.

    Args:
        window: What a span keeps once its history has been exported: `"turn"` (default), `"delta"`,
            `"lossy"` (cannot be restored) or `"full"`.
        turns: How many turns the `turn` window keeps. Default 1.
        max_turn_bytes: How much of those turns it keeps, or None for all. Default 16,384.
        share_within: `"session"` (default); `"trace"`, so that no span depends on another trace; or
            `"service"`, so that sessions share instructions and tools. That needs the window `"delta"`.
        resend: Whether some calls carry earlier messages again, to mend what a backend lost. Default True.
        max_request_bytes: The most that one request to the exporter holds. By default 4,000,000, and more
            while the backend is slow. A value that is given is never exceeded.
        max_state_bytes: The most memory that ledgers take. Default 64,000,000.
        lift_limits: Whether messages and tool definitions are exempt from the SDK's default limits of 128
            attributes and events. Default True.

    An option that is not given is read from `FRESHSPAN_` plus its name in capitals.
    """

    def __init__(
        self,
        exporter: SpanExporter | BatchSpanProcessor | SimpleSpanProcessor,
        **options: "Unpack[OptionArguments]",
    ) -> None:
        self._stock: private.StockProcessor
        if isinstance(exporter, BatchSpanProcessor | SimpleSpanProcessor):
            self._stock = exporter
            bounding = FreshnessSpanExporter(private.exporter_of(exporter), **options)
            private.replace_exporter(exporter, bounding)
        elif is_exporter(exporter):
            bounding = FreshnessSpanExporter(exporter, **options)
            self._stock = BatchSpanProcessor(bounding)
        else:
            raise TypeError(
                "pass a SpanExporter, such as OTLPSpanExporter(), or a BatchSpanProcessor or "
                f"SimpleSpanProcessor, not {described(exporter)}"
            )
        self._pipeline = bounding._pipeline
        self._pipeline.has_processor = True
        listener.install()

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        listener.adopt(span, self._pipeline)
        self._stock.on_start(span, parent_context)

    def on_end(self, span: ReadableSpan) -> None:
        self._stock.on_end(span)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        flushed = self._stock.force_flush(timeout_millis)
        self._pipeline.flush()
        return flushed

    def shutdown(self) -> None:
        self._stock.shutdown()
