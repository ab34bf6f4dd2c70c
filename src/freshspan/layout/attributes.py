"""The names that freshspan writes. They are stored data: see docs/format.md."""

import os
from typing import Final

FRESHNESS: Final = "freshspan.freshness"
OMITTED: Final = "freshspan.omitted"
LEDGER: Final = "freshspan.ledger"
CALL: Final = "freshspan.call"
POOL: Final = "freshspan.pool"
LAYOUT: Final = "freshspan.layout"
#: Set by a reader on a span of layout 1 or 2 whose events a backend has sorted beyond recovery.
UNORDERED: Final = "freshspan.unordered"
#: What a bounded span bears and a restored one does not.
BOOKKEEPING: Final = (FRESHNESS, OMITTED, LEDGER, CALL, POOL, LAYOUT)

#: Set by `restore(partial=True)` on a span that it could not complete.
MISSING: Final = "freshspan.missing"
#: Set beside it by the proxy, on a span that it gives as stored.
REASON: Final = "freshspan.reason"

FRESH: Final = "fresh"
STALE: Final = "stale"

#: The name of the child spans that carry messages ahead of a call too large for one request.
HISTORY_SPAN: Final = "freshspan.history"

#: The member that an LLM span's `metadata` gains when the span omits messages.
METADATA_HINT: Final = "freshspan_omitted"

_ID_LETTERS = b"abcdefghijklmnopqrstuvwxyz234567" * 8


def new_id() -> str:
    """For a ledger or a pool. Mostly letters: redactors take a long run of digits for a card number."""
    return os.urandom(16).translate(_ID_LETTERS).decode()
