"""Decide for each span of a batch whether it is bounded, and find its ledger and its pool."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from freshspan.conventions.kinds import Kind
from freshspan.conventions.roles import ASSISTANT
from freshspan.engine.counters import totals
from freshspan.engine.drafting import Admitted, Draft
from freshspan.engine.history.calls import AdmittedCall
from freshspan.engine.history.catch_ups import Resending
from freshspan.engine.owners.marks import ALWAYS
from freshspan.engine.owners.places import Place
from freshspan.engine.repeats.candidates import long_texts
from freshspan.engine.state import EngineState
from freshspan.layout import hint
from freshspan.layout.attributes import BOOKKEEPING, MISSING
from freshspan.layout.lists import SplitSpan, find_lists, may_have_history
from freshspan.layout.recognising import genai_kind
from freshspan.layout.runs import MAX_ITEMS
from freshspan.spans import Span
from freshspan.spans.ancestry import Lineage, is_local_root

#: A span with one of these was bounded before, or lacks messages. A layout would pass it off as whole.
_OUR_ATTRIBUTES = (*BOOKKEEPING, MISSING)


@dataclass
class Admitter:
    """For one batch. `Engine.batch` explains the fields."""

    state: EngineState
    spans: Sequence[Span]
    lineages: Sequence[Lineage | None]
    credential: bytes
    hurry: Callable[[], bool] | None
    may_be_retry: bool
    resending: Resending

    def note_ancestors(self) -> None:
        """Remember the spans whose driver gave no lineage, as possible ancestors, and note their marks.

        Call it before any is admitted: the span that holds a mark ends after the calls that it reaches.
        """
        state = self.state
        unplaced = [span for span, lineage in zip(self.spans, self.lineages, strict=True) if lineage is None]
        if not unplaced or not state.options.policy.bounds:
            return
        try:
            with state.store.lock:
                for span in unplaced:
                    state.family.add(self._apart_from_other_credentials(span))
            for span in unplaced:
                if span.events:
                    state.places.note_marks(span, self._lineage_among_seen(span), self.credential)
        except Exception as error:
            state.problems.unexpected("a span's place among its ancestors is unknown", error)

    def admit(self, position: int) -> Admitted | Draft:
        """The span at this position, ready to be drafted. One that goes as it came is a draft already."""
        span = self.spans[position]
        admitted: Admitted | Draft | None = None
        if self._is_not_worth_it(span):
            admitted = Draft.of(span)
            self.state.budget.note_skipped(admitted.size)
        elif kind := self._kind_if_boundable(span):
            lineage = self.lineages[position] or self._lineage_among_seen(span)
            if kind is not lineage.facts[0].kind:
                # A model call that no table knows is told by its content, which only the engine reads.
                lineage = replace(lineage, facts=[replace(lineage.facts[0], kind=kind), *lineage.facts[1:]])
            admitted = self._admit(span, lineage)
        if isinstance(admitted, Admitted):
            self.state.deliveries.mend(admitted.pool)
        if is_local_root(span):
            self.state.store.end_trace(span.trace_id)
        return admitted or Draft.of(span)

    @property
    def _sends_catch_ups(self) -> bool:
        return self.resending is Resending.ON

    def _is_not_worth_it(self, span: Span) -> bool:
        if self.hurry and self.hurry():
            return self.state.triage.skips_span(span)
        return self.state.budget.skips_span(span)

    def _kind_if_boundable(self, span: Span) -> Kind | None:
        if not self.state.options.policy.bounds or not span.attributes.keys().isdisjoint(_OUR_ATTRIBUTES):
            return None
        kind = genai_kind(span)
        # A collector may have removed our attributes from a bounded span, and left only the hint.
        if kind and not self.state.first_hand and hint.left_over(span):
            return None
        return kind

    def _admit(self, span: Span, lineage: Lineage) -> Admitted | None:
        state, place = self.state, None
        if may_have_history(span.attributes, span.events, lineage.facts[0].kind):
            place = state.places.place(span, lineage, self.credential)
            if call := self._admit_to_ledger(span, place):
                return call
        repeats = state.options.policy.repeats
        texts = long_texts(span.attributes, span.events, repeats) if repeats else None
        if not texts:
            return None
        place = place or state.places.place(span, lineage, self.credential)
        pool = state.store.join_pool(place, span.start_time)
        return Admitted(span, place, pool, state.options, state.store.holders, self._sends_catch_ups, texts)

    def _admit_to_ledger(self, span: Span, place: Place) -> AdmittedCall | None:
        """None if the span turns out to have no history."""
        options, is_call = self.state.options, place.kind is Kind.CALL
        if not is_call:
            # Other spans have ledgers of their own, so that model calls restore from model calls alone.
            place = replace(place, owner=place.owner + b"other")
        found = self._find_lists(span, place)
        if found is None:
            return None
        # Which ledger the span continues is judged by this one form of its history.
        judged = found.histories[0] if is_call else max(found.histories, key=len)
        if not is_call and len(judged) == 1:
            # A lone message is a node's input or update, not the conversation.
            return None

        history = judged.outline if options.policy.is_restorable else None
        admission = self.state.store.admit(place, span.start_time, history, found.lists)
        pool = admission.ledger.pool
        call = AdmittedCall(
            span,
            place,
            pool,
            options,
            self.state.store.holders,
            self._sends_catch_ups,
            reading=found,
            admission=admission,
        )
        if call.is_fresh:
            totals.fresh += 1
            is_joined_midway = place.epoch == ALWAYS and ASSISTANT in found.histories[0].outline.roles
            call.may_be_duplicate = self.may_be_retry and is_joined_midway
        else:
            totals.stale += 1
        return call

    def _find_lists(self, span: Span, place: Place) -> SplitSpan | None:
        state = self.state
        kinds, recall = state.options.policy.shortened_lists, state.store.recall(place.owner)
        found = find_lists(span.attributes, span.events, place.kind, kinds, recall)
        if found.unreadable:
            totals.unread += 1
        for attribute, cause in found.unreadable.items():
            state.problems.warn(f"{attribute} is exported as it came, because {cause}")
        if not found.histories:
            return None
        if sum(map(len, found.lists)) > MAX_ITEMS:
            state.problems.warn(f"a span with over {MAX_ITEMS:,} messages is exported as it came")
            totals.unread += 1
            return None
        return found

    def _lineage_among_seen(self, span: Span) -> Lineage:
        """The span's ancestors among the ended spans that came through this engine."""
        with self.state.store.lock:
            lineage = self.state.family.lineage(self._apart_from_other_credentials(span))
        # An agent's span arrives after some of its calls, so to go by it would split their ledger.
        for at, facts in enumerate(lineage.facts):
            if facts.agent is not None:
                lineage.facts[at] = replace(facts, agent=None)
                lineage.is_whole = False
        return lineage

    def _apart_from_other_credentials(self, span: Span) -> Span:
        """For looking up ancestors: the span under a trace id that no other credential has."""
        if not self.credential:
            return span
        return replace(span, trace_id=int.from_bytes(self.credential, "big") << 128 | span.trace_id)
