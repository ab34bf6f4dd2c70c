"""Which exporters may stand behind freshspan.

Later spans refer to whatever an exporter has reported as delivered. One that drops or rewrites spans and
still returns `SUCCESS` would leave them unrestorable, so only exporters known not to are wrapped.
"""

from freshspan.sdk.exporter import FreshnessSpanExporter, is_exporter

#: Not all of `opentelemetry.exporter`: vendors publish in that namespace too, and some cut attributes.
_TRUSTED_PACKAGES = (
    "opentelemetry.sdk.trace.export.",
    "opentelemetry.exporter.otlp.",
    "opentelemetry.exporter.zipkin.",
    "phoenix.otel.",
)


def delivers_what_it_is_given(exporter: object) -> bool:
    return (
        f"{type(exporter).__module__}.".startswith(_TRUSTED_PACKAGES)
        # Replacing `export` on the instance is a common way to filter or redact.
        and "export" not in vars(exporter)
        # Zipkin's exporters can be told to cut long values.
        and not getattr(getattr(exporter, "encoder", None), "max_tag_value_length", None)
    )


def bounds_further_in(exporter: object, layers: int = 4) -> bool:
    """Whether the user has put a `FreshnessSpanExporter` behind these layers."""
    inner = filter(is_exporter, getattr(exporter, "__dict__", {}).values() if layers else ())
    return isinstance(exporter, FreshnessSpanExporter) or any(
        bounds_further_in(each, layers - 1) for each in inner
    )
