"""Spans of other sessions that carry the instructions and tools which a span leaves out."""

from freshspan.layout import LayoutError, named_holders
from freshspan.layout.attributes import LAYOUT
from freshspan.spans import Span


def holders_of(span: Span) -> list[tuple[int, int]]:
    """The trace id and span id of each holder that this span names. Most spans name none.

    To restore a span, an archive needs its group and the holders that any span of that group names.
    """
    if LAYOUT not in span.attributes:
        return []
    try:
        holders = named_holders(span.attributes)
    except LayoutError:
        return []
    ids = [(int(holder.trace_id, 16), int(holder.span_id, 16)) for holder in holders]
    return list(dict.fromkeys(ids))
