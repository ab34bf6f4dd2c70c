"""The bounding exporter."""

import inspect
from collections.abc import Sequence
from typing import TYPE_CHECKING

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from freshspan.engine.options import OptionArguments, Options
from freshspan.sdk.pipeline import Pipeline

if TYPE_CHECKING:
    from typing_extensions import Unpack


class FreshnessSpanExporter(SpanExporter):
    """Bounds spans, then hands them to `exporter` in requests of at most `max_request_bytes`.

    Use it where `FreshnessSpanProcessor` does not fit. An exporter sees spans only once they have
    ended, so by itself it knows no agents and only some ancestors, and cannot exempt messages from the
    SDK's limits. It takes the processor's options.

    `exporter` must deliver what it is given whenever it returns `SUCCESS`.
    """

    _pipeline: Pipeline

    def __init__(self, exporter: SpanExporter, **options: "Unpack[OptionArguments]") -> None:
        if not is_exporter(exporter):
            raise TypeError(f"pass a SpanExporter, such as OTLPSpanExporter(), not {described(exporter)}")
        inherited = None
        if isinstance(exporter, FreshnessSpanExporter):
            # Two in a row would each split requests, and the outer one would misjudge what arrived.
            inherited = exporter._pipeline.options
            exporter = exporter._pipeline.exporter
        self._pipeline = Pipeline(exporter, Options.resolve(options, inherited))

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        """Succeeds if every span was delivered. What a lost one carried goes out with later spans."""
        return self._pipeline.export(spans)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        flush = getattr(self._pipeline.exporter, "force_flush", None)
        return flush is None or flush(timeout_millis) is not False

    def shutdown(self, timeout_millis: float | None = None) -> None:
        self._pipeline.shutdown()
        shutdown = self._pipeline.exporter.shutdown
        # The batch processor passes on what is left of its time-out to exporters that take one.
        if timeout_millis is not None and "timeout_millis" in inspect.signature(shutdown).parameters:
            shutdown(timeout_millis=timeout_millis)  # type: ignore[call-arg]
        else:
            shutdown()


def is_exporter(candidate: object) -> bool:
    methods = (getattr(candidate, name, None) for name in ("export", "shutdown"))
    return not isinstance(candidate, type) and all(map(callable, methods))


def described(argument: object) -> str:
    """Name a wrong argument without showing it: it may be a URL with a key in it."""
    if isinstance(argument, type):
        return f"the class {argument.__name__} (call it first)"
    return f"an object of type {type(argument).__name__}"
