"""The adapter for OpenTelemetry's SDK: the processor, the exporter, `instrument` and `agent`."""
