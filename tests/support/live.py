"""Real instrumentors, for the length of a test."""

from contextlib import contextmanager


@contextmanager
def instrumented(instrumentor, provider, **settings):
    instrumentor().instrument(tracer_provider=provider, **settings)
    try:
        yield
    finally:
        instrumentor().uninstrument()


def model_calls(spans):
    return [span for span in spans if span.attributes.get("openinference.span.kind") == "LLM"]
