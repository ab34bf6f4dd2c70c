"""Draft a span for one request: leave out its repeats, and add its layout."""

import re

from msgspec import Struct
from openinference.semconv.trace import SpanAttributes

from freshspan import layout
from freshspan.conventions import texts
from freshspan.conventions.kinds import Kind
from freshspan.engine.budget import Budget
from freshspan.engine.options import Options
from freshspan.engine.owners.places import Place, digest_of
from freshspan.engine.repeats.candidates import LongTexts, candidates_of
from freshspan.engine.repeats.pool import Pool
from freshspan.engine.repeats.removal import remove_repeats
from freshspan.engine.repeats.settings import ListPlaces, Setting
from freshspan.engine.repeats.tally import Tally
from freshspan.engine.requests.carried import NOTHING, Carried
from freshspan.engine.sharing.holders import Holder, HolderTable, Offer, Offering
from freshspan.engine.sharing.loans import Loans
from freshspan.layout import Layout, event_order, hint
from freshspan.layout.attributes import LAYOUT, POOL
from freshspan.spans import Span, changed_content
from freshspan.spans.ancestry import is_local_root
from freshspan.spans.sizes import attributes_size, span_size

_SURROGATE = re.compile("[\ud800-\udfff]")
_RESPONSES_REPLY = re.compile(r'"object": ?"response"')


class Draft(Struct):
    """A span as it would go into one request."""

    span: Span
    size: int
    carried: Carried
    #: About how many bytes it leaves out, less those of freshspan's own attributes.
    saved: int = 0
    loans: Loans | None = None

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
    holders: HolderTable
    #: Whether it carries pieces again that are up for a catch-up. One that proves too large does not.
    sends_catch_ups: bool
    long_texts: LongTexts = {}

    def draft(self, in_request: Carried, budget: Budget) -> Draft:
        """The span for a request that already carries `in_request`."""
        if service := self.place.service:
            draft = self.draft_with(Loans(self.holders, service), in_request, budget)
            if draft.loans is None or draft.loans.are_worth_it:
                return draft
        return self.draft_with(None, in_request, budget)

    def draft_with(self, loans: Loans | None, in_request: Carried, budget: Budget) -> Draft:
        """With no `loans`, the span borrows nothing from other sessions."""
        span, policy = self.span, self.options.policy.repeats
        assert policy, "a span with no history is admitted only to lose its repeats"
        setting = self.setting()
        candidates = candidates_of(
            self.long_texts, span.attributes, span.events, policy, setting, ListPlaces()
        )
        removal = remove_repeats(candidates, lambda: self.new_tally(in_request, loans), policy)
        # A span that only gives pieces grows by its layout, which pays only if they come again.
        if not removal or not (removal.saved or removal.tally.has_seen_before or budget.may_grow):
            return Draft.of(span)

        described = Layout(hint.ABSENT, False, [])
        removal.describe(described, len(span.events))
        event_order.record(described, span.events)
        carried = Carried(pieces={self.pool: removal.tally.given})
        self.note_loans(removal.tally.loans, described, carried)
        self.note_offers(removal.tally, carried)
        added = self.bookkeeping(described)
        attributes, events = changed_content(span.attributes, span.events, removal.changes)
        bounded = span.with_content(attributes | added, events)
        saved = removal.saved - attributes_size(added)
        return Draft(bounded, span_size(bounded), carried, saved, removal.tally.loans)

    def bookkeeping(self, described: Layout) -> dict[str, str | int]:
        """The attributes that restoring needs."""
        return {POOL: self.pool.id, LAYOUT: layout.encode(described, "", self.pool.id)}

    def setting(self, *, has_ledger: bool = False, is_fresh: bool = False) -> Setting:
        span = self.span
        is_root = is_local_root(span)
        has_viewed_tools = not span.attributes.keys().isdisjoint(texts.VIEWED_TOOLS)
        # Only sharing asks, so the reply is not searched otherwise.
        reply = span.attributes.get(SpanAttributes.OUTPUT_VALUE) if self.place.service else None
        repeats_tools = isinstance(reply, str) and _RESPONSES_REPLY.search(reply) is not None
        return Setting(self.place.kind, is_root, has_ledger, is_fresh, has_viewed_tools, repeats_tools)

    def new_tally(self, in_request: Carried, loans: Loans | None) -> Tally:
        """It adds to a copy of `loans`, since a tally may be thrown away."""
        request = self.pool.requests + 1 if self.sends_catch_ups else 0
        travelling = in_request.pieces.get(self.pool, {})
        return Tally(self.pool, request, travelling, self.span.trace_id, loans and loans.copy())

    def note_loans(self, loans: Loans | None, described: Layout, carried: Carried) -> None:
        """Name the holders in the layout. `draft` throws away a span whose loans are not worth it."""
        if loans and loans.holders and loans.are_worth_it:
            described.holders = loans.described()
            carried.holders[self.pool] = loans.holders

    def note_offers(self, tally: Tally | None, carried: Carried) -> Offering | None:
        """Offer the span's instructions and tools to other sessions. None if it cannot be a holder."""
        span, service, tenant = self.span, self.place.service, self.place.tenant
        if service is None or self.place.kind is not Kind.CALL:
            return None
        session, user = (
            None if name is None else digest_of(str(name)) for name in (tenant.session, tenant.user)
        )
        offering = Offering(Holder(service, span.trace_id, span.span_id, self.pool.id, session, user))
        for piece, level in tally.shareable.items() if tally else ():
            # A catch-up makes no holder, so that holders are the same with catch-ups and without.
            if not piece.delivery.first[level]:
                offering.offers[piece.digest] = Offer(offering.holder, piece.number, level)
        carried.offerings[self.pool] = [offering]
        return offering
