"""The half of the proxy that takes spans over OTLP, bounds them and delivers them to the backend."""
