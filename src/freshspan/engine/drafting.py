"""Draft a span for one request: leave out its repeats, and add its layout."""

import re

from msgspec import Struct

from freshspan import layout
from freshspan.conventions import texts
from freshspan.engine.budget import Budget
from freshspan.engine.options import Options
from freshspan.engine.owners.places import Place
from freshspan.engine.repeats.candidates import LongTexts, candidates_of
from freshspan.engine.repeats.pool import Pool
from freshspan.engine.repeats.removal import remove_repeats
from freshspan.engine.repeats.settings import Setting
from freshspan.engine.repeats.tally import Tally
from freshspan.engine.requests.carried import NOTHING, Carried
from freshspan.layout import Layout, event_order, hint
from freshspan.layout.attributes import LAYOUT, POOL
from freshspan.spans import Span, changed_content
from freshspan.spans.sizes import attributes_size, span_size

_SURROGATE = re.compile("[\ud800-\udfff]")


class Draft(Struct):
    """A span as it would go into one request."""

    span: Span
    size: int
    carried: Carried
    #: About how many bytes it leaves out, less those of freshspan's own attributes.
    saved: int = 0

    @classmethod
    def of(cls, span: Span) -> "Draft":
        return cls(span, span_size(span), NOTHING)

    @property
    def travels_alone(self) -> bool:
        """A lone surrogate in a name makes the encoder fail the whole request that the span is in."""
        span = self.span
        names = "".join([span.name, span.error or "", *(event.name for event in span.events)])
        return _SURROGATE.search(names) is not None


class Admitted(Struct):
    """A span with its pool. It can be drafted any number of times."""

    span: Span
    place: Place
    pool: Pool
    options: Options
    #: Whether it carries pieces again that are up for a catch-up. One that proves too large does not.
    sends_catch_ups: bool
    long_texts: LongTexts = {}

    def draft(self, in_request: Carried, budget: Budget) -> Draft:
        """The span for a request that already carries `in_request`."""
        span, policy = self.span, self.options.policy.repeats
        assert policy, "a span with no history is admitted only to lose its repeats"
        candidates = candidates_of(self.long_texts, span.attributes, span.events, policy, self.setting(), {})
        removal = remove_repeats(candidates, lambda: self.new_tally(in_request), policy)
        # A span that only gives pieces grows by its layout, which pays only if they come again.
        if not removal or not (removal.saved or removal.tally.has_seen_before or budget.may_grow):
            return Draft.of(span)

        described = Layout(hint.ABSENT, False, [])
        removal.describe(described, len(span.events))
        event_order.record(described, span.events)
        added = self.bookkeeping(described)
        attributes, events = changed_content(span.attributes, span.events, removal.changes)
        bounded = span.with_content(attributes | added, events)
        carried = Carried(pieces={self.pool: removal.tally.given})
        return Draft(bounded, span_size(bounded), carried, removal.saved - attributes_size(added))

    def bookkeeping(self, described: Layout) -> dict[str, str | int]:
        """The attributes that restoring needs."""
        return {POOL: self.pool.id, LAYOUT: layout.encode(described, "", self.pool.id)}

    def setting(self, *, has_ledger: bool = False, is_fresh: bool = False) -> Setting:
        span = self.span
        is_root = not span.parent_id or span.has_remote_parent
        has_viewed_tools = not span.attributes.keys().isdisjoint(texts.VIEWED_TOOLS)
        return Setting(self.place.kind, is_root, has_ledger, is_fresh, has_viewed_tools)

    def new_tally(self, in_request: Carried) -> Tally:
        request = self.pool.requests + 1 if self.sends_catch_ups else 0
        return Tally(self.pool, request, in_request.pieces.get(self.pool, {}), self.span.trace_id)
