"""Close a pool that has grown large. To restore one span, a reader fetches its whole pool.

An application may give all its traffic one session id. Its pool then holds many conversations, and is soon
**crowded**: those conversations go on in it, but a new one gets another pool. A pool that is **full** takes
no more spans at all, so the next call of each of its conversations is fresh.
"""

from msgspec import Struct

#: A pool is crowded once it has this many ledgers, and either of the sizes below.
_MANY_LEDGERS = 16
_CROWDED_BYTES, _CROWDED_SPANS = 1_000_000, 200

#: The proxy restores about twice this with its default memory.
_FULL_BYTES, _FULL_SPANS = 16_000_000, 4_000
#: A pool is not full until it is this many times the size of its largest span. A new pool begins with a
#: whole history, which would otherwise cost more than it spares a reader.
_MIN_SPAN_MULTIPLE = 4


class Extent(Struct, gc=False):
    """How much of one pool the backend holds."""

    ledgers: int = 0
    spans: int = 0
    stored_bytes: int = 0
    #: The size of its largest span, as it came.
    largest_span: int = 0

    def add_span(self, size: int, size_as_it_came: int) -> None:
        self.spans += 1
        self.stored_bytes += size
        self.largest_span = max(self.largest_span, size_as_it_came)

    @property
    def is_crowded(self) -> bool:
        is_large = self.stored_bytes >= _CROWDED_BYTES or self.spans >= _CROWDED_SPANS
        return is_large and self.ledgers >= _MANY_LEDGERS

    @property
    def is_full(self) -> bool:
        is_large = self.stored_bytes >= _FULL_BYTES or self.spans >= _FULL_SPANS
        return is_large and self.stored_bytes >= _MIN_SPAN_MULTIPLE * self.largest_span
