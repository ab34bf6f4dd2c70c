"""Draft a span that has a history: cut its lists to their windows, and then leave out its repeats."""

from collections.abc import Mapping, Sequence
from typing import Any

from freshspan import layout
from freshspan.conventions.kinds import Kind
from freshspan.conventions.lists import ListKind
from freshspan.engine.budget import Budget
from freshspan.engine.drafting import Admitted, Draft
from freshspan.engine.history import window
from freshspan.engine.history.ledger import Admission, Ledger
from freshspan.engine.history.list_places import places_of
from freshspan.engine.repeats.candidates import candidates_of, long_texts
from freshspan.engine.repeats.pool import Pool
from freshspan.engine.repeats.removal import Removal, remove_repeats
from freshspan.engine.requests.carried import NOTHING, Carried
from freshspan.engine.sharing import tools
from freshspan.engine.sharing.loans import Loans
from freshspan.layout import Address, Layout, ListLayout, event_order, hint
from freshspan.layout.attributes import CALL, FRESH, FRESHNESS, LAYOUT, LEDGER, OMITTED, POOL, STALE
from freshspan.layout.lists import SpanBuilder, SplitSpan, flat
from freshspan.layout.runs import pack_numbers, pack_presence, runs_of
from freshspan.spans import Event, changed_content
from freshspan.spans.sizes import span_size

#: For each list of a call, ascending positions.
Selection = Sequence[Sequence[int]]

#: About what freshspan's attributes add to a call, besides the layout, and what its hints add.
_OWN_BYTES, _HINT_BYTES = 190, 100
_LABELLED = Address(flat.CODEC, hint.LABELLED_LIST)


class AdmittedCall(Admitted, kw_only=True):
    """A span with a history, whose lists have their numbers in a ledger."""

    reading: SplitSpan
    admission: Admission
    #: Whether the backend may already hold this span as another proxy bounded it, and so ignore it.
    may_be_duplicate: bool = False

    @property
    def is_fresh(self) -> bool:
        return self.admission.call == 1

    def draft_with(self, loans: Loans | None, in_request: Carried, budget: Budget) -> Draft:
        due = [listed.due_positions(in_request.numbers) for listed in self.admission.lists]
        kept = self._window_plus_due_steps(due)
        if loans:
            for index, listed in enumerate(self.admission.lists):
                kept[index] -= tools.borrow_items(listed, index, due[index], loans)
        draft = self.build([sorted(positions) for positions in kept], due, in_request, loans)
        if self.is_fresh and budget.skips_first_call(draft.saved, draft.size):
            # If the conversation goes on after all, its next call carries everything.
            return Draft.of(self.span)
        return draft

    def _window_plus_due_steps(self, due: Selection) -> list[set[int]]:
        """Of each list, the window and the steps that hold an item that is due. A fresh call keeps all."""
        if self.is_fresh:
            return [set(range(len(found))) for found in self.reading.lists]
        kept = self.windows()
        if self.options.policy.is_restorable:
            for found, positions, owed in zip(self.reading.lists, kept, due, strict=True):
                if not positions.issuperset(owed):
                    positions.update(window.whole_steps(found.outline.roles, owed))
        return kept

    def windows(self) -> list[set[int]]:
        """What each list keeps even if all of it has been delivered."""
        policy = self.options.policy
        limits = window.TurnLimits(self.options.turns, self.options.max_turn_bytes)
        histories = iter(policy.history_windows([each.outline for each in self.reading.histories], limits))
        windows = []
        for found in self.reading.lists:
            if found.kind is ListKind.HISTORY:
                windows.append(next(histories))
            else:
                windows.append(set() if policy.omits_instructions_and_tools else set(range(len(found))))
        return windows

    def build(
        self, kept: Selection, due: Selection, in_request: Carried = NOTHING, loans: Loans | None = None
    ) -> Draft:
        """The span with the items at `kept`. Those at `due` must be among them, or in `loans`."""
        body, described = self.reading.body(), Layout(hint.ABSENT, False, [])
        self._cut_lists(kept, body, described)
        attributes, events = body.spliced(), body.events
        carried, saved = self._carrying(due), self._bytes_left_out(kept)

        tally = None
        if removal := self._remove_repeats(attributes, events, kept, carried, in_request, loans):
            tally = removal.tally
            loans, carried.pieces[self.pool] = tally.loans, tally.given
            attributes, events = changed_content(attributes, events, removal.changes)
            removal.describe(described, len(events))
            saved += removal.saved
        self.note_loans(loans, described, carried)
        if offering := self.note_offers(tally, carried):
            for listed, positions in zip(self.admission.lists, kept, strict=True):
                tools.offer_items(listed, positions, tally, offering)

        omitted = self._messages_left_out(kept)
        if omitted and self.place.kind is Kind.CALL:
            described.hint = hint.add(attributes, omitted)
            saved -= _HINT_BYTES
        attributes[FRESHNESS] = FRESH if self.is_fresh else STALE
        attributes[OMITTED] = omitted
        if self.options.policy.is_restorable:
            event_order.record(described, events)
            attributes |= self.bookkeeping(described)
        saved -= _OWN_BYTES + len(attributes.get(LAYOUT, ""))
        span = self.span.with_content(attributes, events)
        return Draft(span, span_size(span), carried, saved, loans)

    def bookkeeping(self, described: Layout) -> dict[str, str | int]:
        ledger, pool = self.admission.ledger.id, self.pool.id
        return {
            LEDGER: ledger,
            CALL: self.admission.call,
            POOL: pool,
            LAYOUT: layout.encode(described, ledger, pool),
        }

    def _cut_lists(self, kept: Selection, body: SpanBuilder, described: Layout) -> None:
        """Write what each list keeps into `body`, and what restoring needs to know into `described`."""
        is_restorable = self.options.policy.is_restorable
        for index, (found, positions) in enumerate(zip(self.reading.lists, kept, strict=True)):
            runs, left_out = runs_of(positions), len(found) - len(positions)
            if not left_out and (self.is_fresh or not is_restorable):
                found.leave(body)
            else:
                found.keep(body, runs)
            if not is_restorable:
                continue
            numbers = pack_numbers(self.admission.lists[index].numbers)
            entry = ListLayout(*found.address, numbers, pack_presence(runs, len(found)))
            found.describe(entry)
            described.lists.append(entry)
            if left_out and self.place.kind is Kind.CALL and found.address == _LABELLED:
                described.label = hint.add_label(body.attributes, runs, left_out)

    def _bytes_left_out(self, kept: Selection) -> int:
        total = 0
        for found, positions in zip(self.reading.lists, kept, strict=True):
            sizes = found.outline.sizes
            total += sum(sizes) - sum(sizes[position] for position in positions)
        return total

    def _messages_left_out(self, kept: Selection) -> int:
        """In the first form of the history, which viewers show, unless only another form lacks any."""
        counts = [
            len(found) - len(positions)
            for found, positions in zip(self.reading.lists, kept, strict=True)
            if found.kind is ListKind.HISTORY
        ]
        return counts[0] or max(counts)

    def _carrying(self, due: Selection) -> Carried:
        ledger = self.admission.ledger
        numbers = {
            listed.numbering: {listed.numbers[position] for position in positions}
            for listed, positions in zip(self.admission.lists, due, strict=True)
        }
        maybe_duplicated: set[Ledger | Pool] = {ledger, self.pool} if self.may_be_duplicate else set()
        return Carried({ledger}, numbers, {self.pool: {}}, maybe_duplicated=maybe_duplicated)

    def _remove_repeats(
        self,
        attributes: Mapping[str, Any],
        events: Sequence[Event],
        kept: Selection,
        carried: Carried,
        in_request: Carried,
        loans: Loans | None,
    ) -> Removal | None:
        """From the span's content after its lists were cut."""
        policy = self.options.policy.repeats
        if policy is None or not (long := long_texts(attributes, events, policy)):
            return None
        setting = self.setting(has_ledger=True, is_fresh=self.is_fresh)
        candidates = candidates_of(
            long, attributes, events, policy, setting, places_of(self.reading.lists, kept)
        )
        is_catch_up = any(not each.again.isdisjoint(numbers) for each, numbers in carried.numbers.items())
        return remove_repeats(
            candidates,
            lambda: self.new_tally(in_request, loans),
            policy,
            is_stale=not self.is_fresh,
            is_catch_up=is_catch_up,
        )
