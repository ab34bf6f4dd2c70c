"""The entry point through which `opentelemetry-instrument` turns freshspan on."""

from collections.abc import Collection
from typing import Any

from opentelemetry.instrumentation.instrumentor import BaseInstrumentor

from freshspan.engine.options import OptionArguments
from freshspan.sdk.switch import instrument, uninstrument


class FreshspanInstrumentor(BaseInstrumentor):
    """`freshspan.instrument()` as an OpenTelemetry instrumentor. It writes no spans of its own."""

    def instrumentation_dependencies(self) -> Collection[str]:
        return ()

    def _instrument(self, **kwargs: Any) -> None:
        # A distro hands the same arguments, such as `meter_provider`, to every instrumentor.
        options = {name: value for name, value in kwargs.items() if name in OptionArguments.__annotations__}
        instrument(kwargs.get("tracer_provider"), **options)

    def _uninstrument(self, **kwargs: Any) -> None:
        uninstrument()
