"""Draft a span that has a history: cut its lists to their windows, and then leave out its repeats."""

from collections.abc import Sequence

from freshspan import layout
from freshspan.conventions.kinds import Kind
from freshspan.conventions.lists import ListKind
from freshspan.engine.budget import Budget
from freshspan.engine.drafting import Admitted, Draft
from freshspan.engine.history import window
from freshspan.engine.history.ledger import Admission
from freshspan.engine.repeats.candidates import candidates_of, long_texts
from freshspan.engine.repeats.protection import ListPlace
from freshspan.engine.repeats.removal import remove_repeats
from freshspan.engine.requests.carried import NOTHING, Carried
from freshspan.layout import Address, Layout, ListLayout, hint
from freshspan.layout.attributes import CALL, FRESH, FRESHNESS, LAYOUT, LEDGER, OMITTED, POOL, STALE
from freshspan.layout.lists import SpanBuilder, SplitSpan, flat, in_event, json_text
from freshspan.layout.runs import pack_numbers, pack_presence
from freshspan.spans import changed_content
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
    is_doubted: bool = False

    @property
    def is_fresh(self) -> bool:
        return self.admission.call == 1

    def draft(self, in_request: Carried, budget: Budget) -> Draft:
        due = [listed.due_positions(in_request.numbers) for listed in self.admission.lists]
        if self.is_fresh:
            draft = self.build([range(len(found)) for found in self.reading.lists], due, in_request)
            # If the conversation goes on after all, its next call carries everything.
            return Draft.of(self.span) if budget.skips_first_call(draft.saved, draft.size) else draft
        windows = self.windows()
        if self.options.policy.is_restorable:
            for found, wanted, owed in zip(self.reading.lists, windows, due, strict=True):
                if not wanted.issuperset(owed):
                    wanted.update(window.whole_steps(found.outline.roles, owed))
        return self.build(list(map(sorted, windows)), due, in_request)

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

    def build(self, kept: Selection, due: Selection, in_request: Carried = NOTHING) -> Draft:
        """The span with the items at `kept`, which must include those at `due`."""
        body, described = self.reading.body(), Layout(hint.ABSENT, False, [])
        omitted, saved = self._cut_lists(kept, body, described)
        attributes, events = body.spliced(), body.events
        carried, freshness = self._carrying(due), FRESH if self.is_fresh else STALE
        is_restorable = self.options.policy.is_restorable
        if is_restorable and (long := long_texts(attributes, events, self.options.window)):
            setting, dense = self.setting(freshness), _dense_flat_list(described)
            candidates = candidates_of(long, attributes, events, setting, self._list_places(kept), dense)
            is_catch_up = any(not each.again.isdisjoint(due) for each, due in carried.numbers.items())
            if removal := remove_repeats(candidates, self.tally(in_request), setting, is_catch_up):
                carried.pieces[self.pool] = removal.tally.given
                attributes, events = changed_content(attributes, events, removal.changes)
                saved += removal.saved
                removal.describe(described, len(events))
        if omitted and self.place.kind is Kind.CALL:
            described.hint, saved = hint.add(attributes, omitted), saved - _HINT_BYTES
        attributes[FRESHNESS], attributes[OMITTED] = freshness, omitted
        if is_restorable:
            attributes |= self.bookkeeping(described)
        span = self.span.with_content(attributes, events)
        return Draft(span, span_size(span), carried, saved - _OWN_BYTES - len(attributes.get(LAYOUT, "")))

    def bookkeeping(self, described: Layout) -> dict[str, str | int]:
        ledger, pool = self.admission.ledger.id, self.pool.id
        return {
            LEDGER: ledger,
            CALL: self.admission.call,
            POOL: pool,
            LAYOUT: layout.encode(described, ledger, pool),
        }

    def _cut_lists(self, kept: Selection, body: SpanBuilder, described: Layout) -> tuple[int, int]:
        """Write the lists into `body` and `described`. Return how many messages and bytes are left out."""
        is_lossy, saved, omissions = not self.options.policy.is_restorable, 0, []
        for index, (found, positions) in enumerate(zip(self.reading.lists, kept, strict=True)):
            sizes = found.outline.sizes
            runs, presence = pack_presence(tuple(positions), len(sizes))
            if left_out := len(sizes) - len(positions):
                saved += sum(sizes) - sum(map(sizes.__getitem__, positions))
            if left_out or not (self.is_fresh or is_lossy):
                found.keep(body, runs)
            else:
                found.leave(body)
            if found.kind is ListKind.HISTORY:
                omissions.append(left_out)
            if is_lossy:
                continue
            numbers = pack_numbers(self.admission.lists[index].numbers)
            described.lists.append(entry := ListLayout(*found.address, numbers, presence))
            found.describe(entry)
            if left_out and self.place.kind is Kind.CALL and found.address == _LABELLED:
                described.label = hint.add_label(body.attributes, runs, left_out)
        return omissions[0] or max(omissions), saved

    def _carrying(self, due: Selection) -> Carried:
        ledger = self.admission.ledger
        numbers = {
            listed.numbering: set(map(listed.numbers.__getitem__, positions))
            for listed, positions in zip(self.admission.lists, due, strict=True)
        }
        return Carried(
            {ledger}, numbers, {self.pool: {}}, doubted={ledger, self.pool} if self.is_doubted else set()
        )

    def _list_places(self, kept: Selection) -> dict[str, tuple[ListPlace, ...]]:
        """The lists that the ledger numbers in JSON text, by attribute."""
        places: dict[str, tuple[ListPlace, ...]] = {}
        roles = ""
        for found, positions in zip(self.reading.lists, kept, strict=True):
            if not window.is_opaque(found.outline.roles):
                # A list without roles is taken to end as the form before it does.
                roles = "".join(map(found.outline.roles.__getitem__, positions))
            codec, attribute, path = found.address
            is_in_event = codec.startswith(in_event.PREFIX)
            if is_in_event or codec in (json_text.CODEC, json_text.SINGLE_CODEC):
                place = ListPlace(() if is_in_event else path, window.questions_and_last(roles))
                places[attribute] = (*places.get(attribute, ()), place)
        return places


def _dense_flat_list(described: Layout) -> tuple[str, ...]:
    first = described.lists[0]
    return (f"{first.attribute}.",) if first.codec == flat.CODEC and not first.indices else ()
