"""The engine: all the state behind one exporter, proxy or command."""

import time
from collections.abc import Callable, Hashable, Sequence

from msgspec.structs import replace

from freshspan.conventions.kinds import Kind, is_genai
from freshspan.conventions.lists import ListKind
from freshspan.conventions.roles import ASSISTANT
from freshspan.engine.budget import Budget
from freshspan.engine.counters import totals
from freshspan.engine.drafting import Admitted, Draft
from freshspan.engine.history.calls import AdmittedCall
from freshspan.engine.options import Options
from freshspan.engine.owners.marks import ALWAYS
from freshspan.engine.owners.places import MARKS_SHARE, Place, Places
from freshspan.engine.problems import Problems
from freshspan.engine.repeats.candidates import long_texts
from freshspan.engine.requests.batch import Batch
from freshspan.engine.requests.carried import NOTHING
from freshspan.engine.store import Clock, Store
from freshspan.layout import hint
from freshspan.layout.attributes import BOOKKEEPING, MISSING
from freshspan.layout.lists import find_lists, may_have_history
from freshspan.layout.runs import MAX_ITEMS
from freshspan.spans import Span
from freshspan.spans.ancestry import Family, Lineage

#: The lists that a window may shorten. The others are not even read.
_LIST_KINDS = {
    "turn": frozenset({ListKind.HISTORY}),
    "delta": frozenset(ListKind),
    "lossy": frozenset({ListKind.HISTORY}),
}
#: A span with one of these was bounded before, or lacks messages. A layout would pass it off as whole.
_OURS = (*BOOKKEEPING, MISSING)
#: How many ended spans are remembered as possible ancestors, where the driver knows of none.
_FAMILY_CAPACITY = 4096


class Engine:
    """Safe to use from several threads, with any number of batches under way.

    Args:
        across_instances: Whether the workers of one service share the ledgers of a session.
        first_hand: Whether spans come straight from the application. Others may have been bounded
            before and have lost freshspan's attributes since.
    """

    def __init__(
        self,
        options: Options,
        clock: Clock = time.monotonic,
        *,
        across_instances: bool = False,
        first_hand: bool = False,
    ) -> None:
        self.options, self._clock, self._first_hand = options, clock, first_hand
        self.problems, self._budget = Problems(), Budget()
        self.places = Places(options, across_instances)
        self.forget()

    def forget(self) -> None:
        """Start with no ledgers, as a forked child must: it cannot know what its parent delivers."""
        self.store = Store(int(self.options.max_state_bytes * (1 - MARKS_SHARE)), self._clock)
        self._family = Family(capacity=_FAMILY_CAPACITY)

    def batch(
        self,
        spans: Sequence[Span],
        lineages: Sequence[Lineage | None] | None = None,
        *,
        credential: bytes = b"",
        hurry: Callable[[], bool] | None = None,
        may_be_retry: bool = False,
    ) -> Batch:
        """Begin to bound these spans, in this order.

        Args:
            lineages: Each span's ancestors, from a driver that follows spans and tells `places` of their
                marks. A span with none goes by the ancestors that came through this engine.
            credential: Spans that came with different ones share nothing.
            hurry: Tells whether a queue is backing up. Spans that would gain little then go as they came.
            may_be_retry: Whether another engine may have delivered these spans before. A backend that
                keeps the first span of an id then ignores ours. So where a conversation is joined midway,
                its first request settles nothing.
        """
        self.store.tidy()
        known = list(lineages or [None] * len(spans))
        unplaced = [span for span, lineage in zip(spans, known, strict=True) if lineage is None]
        if unplaced and self.options.window != "full":
            self._observe(unplaced, credential)

        def admit(at: int) -> Admitted | Draft:
            span = spans[at]
            admitted: Admitted | Draft | None = None
            if (size := self._budget.passes(span, bool(hurry and hurry()))) is not None:
                admitted = Draft(span, size, NOTHING)
            if not admitted and self.options.window != "full" and self._can_bound(span):
                lineage = known[at] or self._lineage(span, credential)
                admitted = self._admit(span, lineage, credential, may_be_retry)
            if not span.parent_id or span.has_remote_parent:
                self.store.end_trace(span.trace_id)
            return admitted or Draft.of(span)

        return Batch(spans, admit, self.store, self._budget, self.options, self.problems)

    def release(self, agent: Hashable) -> None:
        """Forget the ledgers of an agent, by its id in lineages. Call it once all its spans are exported."""
        self.store.release(agent)
        self.places.release(agent)

    def _can_bound(self, span: Span) -> bool:
        attributes = span.attributes
        if not (is_genai(attributes) or any(event.name.startswith("gen_ai.") for event in span.events)):
            return False
        return attributes.keys().isdisjoint(_OURS) and (self._first_hand or not hint.left_over(span))

    def _observe(self, spans: Sequence[Span], credential: bytes) -> None:
        try:
            with self.store.lock:
                for span in spans:
                    self._family.add(_of_tenant(span, credential))
            # Before any is bounded: the span that holds a mark ends after the calls that it reaches.
            for span in spans:
                if span.events:
                    self.places.note_marks(span, self._lineage(span, credential), credential)
        except Exception as error:
            self.problems.unexpected("a span's place among its ancestors is unknown", error)

    def _lineage(self, span: Span, credential: bytes) -> Lineage:
        """An agent's span arrives after some of its calls, so to go by it would split their ledger."""
        with self.store.lock:
            lineage = self._family.lineage(_of_tenant(span, credential))
        for at, facts in enumerate(lineage.facts):
            if facts.agent is not None:
                lineage.facts[at], lineage.is_whole = replace(facts, agent=None), False
        return lineage

    def _admit(self, span: Span, lineage: Lineage, credential: bytes, may_be_retry: bool) -> Admitted | None:
        place, window = None, self.options.window
        if may_have_history(span.attributes, span.events, lineage.facts[0].kind):
            place = self.places.place(span, lineage, credential)
            if call := self._admit_to_ledger(span, place):
                if may_be_retry and call.is_fresh and place.epoch == ALWAYS:
                    call.is_doubted = ASSISTANT in call.reading.histories[0].outline.roles
                return call
        if window == "lossy" or not (texts := long_texts(span.attributes, span.events, window)):
            return None
        place = place or self.places.place(span, lineage, credential)
        return Admitted(span, place, self.store.join_pool(place, span.start_time), self.options, texts)

    def _admit_to_ledger(self, span: Span, place: Place) -> AdmittedCall | None:
        kind, window = place.kind, self.options.window
        if kind is not Kind.CALL:
            # Other spans have ledgers of their own, so that model calls restore from model calls alone.
            place = replace(place, owner=place.owner + b"other")
        found = find_lists(
            span.attributes, span.events, kind, _LIST_KINDS[window], self.store.recall(place.owner)
        )
        totals.unread += bool(found.unreadable)
        for attribute, cause in found.unreadable.items():
            self.problems.warn(f"{attribute} is exported as it came, because {cause}")
        histories = found.histories
        if not histories:
            return None
        if sum(map(len, found.lists)) > MAX_ITEMS:
            self.problems.warn(f"a span with over {MAX_ITEMS:,} messages is exported as it came")
            totals.unread += 1
            return None
        judged = histories[0] if kind is Kind.CALL else max(histories, key=len)
        if kind is not Kind.CALL and len(judged) == 1:
            # A lone message is a node's input or update, not the conversation.
            return None
        history = None if window == "lossy" else judged.outline
        admission = self.store.admit(place, span.start_time, history, found.lists)
        if admission.call == 1:
            totals.fresh += 1
        else:
            totals.stale += 1
        return AdmittedCall(
            span, place, admission.ledger.pool, self.options, reading=found, admission=admission
        )


def _of_tenant(span: Span, credential: bytes) -> Span:
    """For looking up ancestors: the span under a trace id that no other credential has."""
    return (
        replace(span, trace_id=int.from_bytes(credential, "big") << 128 | span.trace_id)
        if credential
        else span
    )
