"""Turn freshspan on without touching a pipeline, and open agent spans.

`instrumentor` and `otlp` are entry points. They are not imported here, because what they load is heavy.
"""

from freshspan.instrumentation.agents import agent
from freshspan.instrumentation.switch import instrument, uninstrument

__all__ = ["agent", "instrument", "uninstrument"]
