"""Draft a span for one request: leave out its repeats, and add its layout."""

from msgspec import Struct

from freshspan import layout
from freshspan.conventions import texts
from freshspan.conventions.kinds import Kind
from freshspan.engine.budget import Budget
from freshspan.engine.options import Options
from freshspan.engine.owners.places import Place
from freshspan.engine.repeats.candidates import LongTexts, candidates_of
from freshspan.engine.repeats.pool import Pool
from freshspan.engine.repeats.protection import Setting, setting_of
from freshspan.engine.repeats.removal import remove_repeats
from freshspan.engine.repeats.tally import Tally
from freshspan.engine.requests.carried import NOTHING, Carried
from freshspan.layout import Layout, hint
from freshspan.layout.attributes import LAYOUT, POOL
from freshspan.spans import Span, changed_content
from freshspan.spans.sizes import attributes_size, span_size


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
        if span.name.isascii() and not span.events and not span.error:
            return False
        names = "".join([span.name, span.error or "", *(event.name for event in span.events)])
        return names.encode(errors="ignore") != names.encode(errors="replace")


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
        span, setting = self.span, self.setting(None)
        candidates = candidates_of(self.long_texts, span.attributes, span.events, setting, {}, ())
        removal = remove_repeats(candidates, self.tally(in_request), setting, False)
        if not removal or not (removal.saved or removal.tally.has_seen_before or budget.may_grow):
            return Draft.of(span)
        added = self.bookkeeping(removal.describe(Layout(hint.ABSENT, False, []), len(span.events)))
        attributes, events = changed_content(span.attributes, span.events, removal.changes)
        span = span.with_content(attributes | added, events)
        carried = Carried(pieces={self.pool: removal.tally.given})
        return Draft(span, span_size(span), carried, removal.saved - attributes_size(added))

    def bookkeeping(self, described: Layout) -> dict[str, str | int]:
        return {POOL: self.pool.id, LAYOUT: layout.encode(described, "", self.pool.id)}

    def setting(self, freshness: str | None) -> Setting:
        span, kind = self.span, self.place.kind
        is_summary = kind is Kind.AGENT or not span.parent_id or span.has_remote_parent
        has_viewed_tools = not span.attributes.keys().isdisjoint(texts.VIEWED_TOOLS)
        return setting_of(self.options.window, kind, is_summary, freshness, has_viewed_tools)

    def tally(self, in_request: Carried) -> Tally:
        request = self.pool.requests + 1 if self.sends_catch_ups else 0
        return Tally(self.pool, request, in_request.pieces.get(self.pool, {}), self.span.trace_id)
