"""Give the engine spans, and it gives requests. Tell it what became of a request, and it settles.

    batch = engine.batch(spans)
    while request := batch.next_request(max_bytes):
        if send(request.spans):
            batch.delivered()
        else:
            batch.failed()

It imports no SDK, and never sends or waits. docs/glossary.md has its terms. A span goes through these parts:

- `admitting` decides whether it is bounded, with `budget` and `triage`.
- `owners` finds whose conversation it is, and `store` that conversation's ledger and pool.
- `drafting` makes the bounded span: `history` cuts its messages to the window, `repeats` leaves out whatever
  else was delivered, and `sharing` what other sessions hold. `policies` says what each window asks of them.
- `requests` puts the drafts into requests.
- `deliveries` notes what became of those. With `crashes`, it has content sent again that may be lost.
"""

from freshspan.engine.core import Engine
from freshspan.engine.options import Options
from freshspan.engine.requests.batch import Batch, Request

__all__ = ["Batch", "Engine", "Options", "Request"]
