"""Which exporters may stand behind freshspan.

Later spans refer to whatever an exporter has reported as delivered. One that drops or rewrites spans and
still returns `SUCCESS` would leave them unrestorable, so only exporters known not to are wrapped.
"""

from freshspan.sdk.parts import parts_behind
from freshspan.sdk.pipeline import Pipeline
from freshspan.sdk.private import StockProcessor

#: Not all of `opentelemetry.exporter`: vendors publish in that namespace too, and some cut attributes.
_TRUSTED_PACKAGES = (
    "opentelemetry.sdk.trace.export.",
    "opentelemetry.exporter.otlp.",
    "opentelemetry.exporter.zipkin.",
    "phoenix.otel.",
)
_PRINTING_MODULES = ("logfire._internal.exporters.console",)


def delivers_what_it_is_given(exporter: object) -> bool:
    return (
        f"{type(exporter).__module__}.".startswith(_TRUSTED_PACKAGES)
        # Replacing `export` on the instance is a common way to filter or redact.
        and "export" not in vars(exporter)
        # Zipkin's exporters can be told to cut long values.
        and not getattr(getattr(exporter, "encoder", None), "max_tag_value_length", None)
    )


def deserves_a_warning(exporter: object) -> bool:
    """Not if it only prints, or hands spans on to a pipeline that is bounded or gets a warning of its own."""
    return not type(exporter).__module__.startswith(_PRINTING_MODULES) and not any(
        isinstance(part, Pipeline | StockProcessor) for part in parts_behind([exporter])
    )
