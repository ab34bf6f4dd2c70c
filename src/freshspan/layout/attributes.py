"""The names that freshspan writes. They are stored data: see docs/format.md."""

from typing import Final

FRESHNESS: Final = "freshspan.freshness"
OMITTED: Final = "freshspan.omitted"
LEDGER: Final = "freshspan.ledger"
CALL: Final = "freshspan.call"
LAYOUT: Final = "freshspan.layout"
#: What a bounded span bears and a restored one does not.
BOOKKEEPING: Final = (FRESHNESS, OMITTED, LEDGER, CALL, LAYOUT)

#: Set by `restore(partial=True)` on a span that it could not complete.
MISSING: Final = "freshspan.missing"

FRESH: Final = "fresh"
STALE: Final = "stale"

#: The name of the child spans that carry messages ahead of a call too large for one request.
HISTORY_SPAN: Final = "freshspan.history"

#: The member that an LLM span's `metadata` gains when the span omits messages.
METADATA_HINT: Final = "freshspan_omitted"
