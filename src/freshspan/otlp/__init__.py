"""The adapter for OTLP messages: requests as span views and back, in protobuf and in JSON."""
