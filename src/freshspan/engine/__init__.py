"""Give the engine spans, and it gives requests. Tell it what became of a request, and it settles.

    batch = engine.batch(spans)
    while request := batch.next_request(max_bytes):
        if send(request.spans):
            batch.delivered()
        else:
            batch.failed()

It imports no SDK, and never sends or waits. Its invariants are in docs/architecture.md.
"""

from freshspan.engine.core import Engine
from freshspan.engine.options import Options
from freshspan.engine.requests.batch import Batch, Request

__all__ = ["Batch", "Engine", "Options", "Request"]
