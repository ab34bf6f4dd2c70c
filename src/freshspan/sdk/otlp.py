"""The exporter that `OTEL_TRACES_EXPORTER=freshspan` selects."""

import logging
import os
from importlib import import_module
from typing import Any

from opentelemetry.sdk.environment_variables import (
    OTEL_EXPORTER_OTLP_PROTOCOL,
    OTEL_EXPORTER_OTLP_TRACES_PROTOCOL,
)

from freshspan.sdk.exporter import FreshnessSpanExporter

logger = logging.getLogger("freshspan")

_MODULES = {
    "grpc": "opentelemetry.exporter.otlp.proto.grpc.trace_exporter",
    "http/protobuf": "opentelemetry.exporter.otlp.proto.http.trace_exporter",
}
_DEFAULT_PROTOCOL = "grpc"


class BoundedOTLPSpanExporter(FreshnessSpanExporter):
    """Bounds spans in front of the exporter that `OTEL_TRACES_EXPORTER=otlp` would select.

    That exporter gets the arguments and reads `OTEL_EXPORTER_OTLP_*`. Options come from `FRESHSPAN_*`.
    """

    def __init__(self, **arguments: Any) -> None:
        super().__init__(import_module(_MODULES[_protocol()]).OTLPSpanExporter(**arguments))


def _protocol() -> str:
    for variable in (OTEL_EXPORTER_OTLP_TRACES_PROTOCOL, OTEL_EXPORTER_OTLP_PROTOCOL):
        protocol = os.environ.get(variable, "").strip().lower()
        if protocol in _MODULES:
            return protocol
        if protocol:
            logger.warning("%s must be %s, not %r; ignoring it", variable, " or ".join(_MODULES), protocol)
    return _DEFAULT_PROTOCOL
