"""Build the bounded span of a call that a ledger has admitted."""

from collections.abc import Sequence
from itertools import compress, count

from msgspec import Struct
from opentelemetry.sdk.trace import ReadableSpan

from freshspan import _sdk, hint, layout, window, wire
from freshspan.attributes import CALL, FRESH, FRESHNESS, LAYOUT, LEDGER, OMITTED, STALE
from freshspan.codecs import Reading
from freshspan.frameworks import Part
from freshspan.kinds import Kind
from freshspan.layout import Layout, ListLayout
from freshspan.ledger import Numbering
from freshspan.options import Options
from freshspan.outbox import Carried, Parcel
from freshspan.scopes import Place
from freshspan.store import Admission, Numbered

#: For each list of a call, ascending positions.
Selection = Sequence[Sequence[int]]


class Call(Struct):
    span: ReadableSpan
    kind: Kind
    place: Place
    reading: Reading
    admission: Admission
    options: Options

    @property
    def is_fresh(self) -> bool:
        return self.admission.call == 1

    def draft(self, carried: Carried) -> Parcel:
        """The span for a request that already carries `carried`. Drafting changes nothing."""
        due = [due_positions(listed, carried) for listed in self.admission.lists]
        if self.is_fresh:
            return self.build([range(len(found)) for found in self.reading.lists], due)
        windows = self.windows()
        if self.options.window != "lossy":
            for found, wanted, owed in zip(self.reading.lists, windows, due, strict=True):
                if not wanted.issuperset(owed):
                    wanted.update(window.whole_steps(found.outline.roles, owed))
        return self.build(list(map(sorted, windows)), due)

    def windows(self) -> list[set[int]]:
        """What each list keeps even if all of it has been delivered."""
        options, forms = self.options, [found.outline for found in self.reading.histories]
        if options.window == "turn":
            of_histories = iter(window.turn_windows(forms, options.turns, options.max_turn_bytes))
        elif options.window == "lossy":
            of_histories = iter(window.lossy_windows(forms))
        else:
            of_histories = (window.delta_window(form.roles) for form in forms)
        shown = Part.SHOWN if options.window == "turn" else None
        return [
            next(of_histories)
            if found.part is Part.HISTORY
            else set(range(len(found) * (found.part is shown)))
            for found in self.reading.lists
        ]

    def build(self, kept: Selection, due: Selection) -> Parcel:
        """The span with the items at `kept`, which must include those at `due`."""
        body, saved, omissions, entries = self.reading.body(), 0, [], []
        is_fresh, is_lossy = self.is_fresh, self.options.window == "lossy"
        for index, (found, positions) in enumerate(zip(self.reading.lists, kept, strict=True)):
            sizes = found.outline.sizes
            runs, presence = layout.pack_presence(tuple(positions), len(sizes))
            if len(positions) == len(sizes) and (is_fresh or is_lossy):
                found.leave(body)
            else:
                found.keep(body, runs)
                saved += sum(sizes) - sum(map(sizes.__getitem__, positions))
            if found.part is Part.HISTORY:
                omissions.append(len(sizes) - len(positions))
            if not is_lossy:
                numbers = layout.pack_numbers(self.admission.lists[index].numbers)
                entries.append(ListLayout(*found.address, numbers, presence))
                found.describe(entries[-1])
        omitted = omissions[0] or max(omissions)

        attributes = body.spliced()
        hinted = hint.add(attributes, omitted) if omitted and self.kind is Kind.CALL else hint.ABSENT
        attributes[FRESHNESS] = FRESH if is_fresh else STALE
        attributes[OMITTED] = omitted
        if not is_lossy:
            attributes |= self.ledger_attributes(Layout(hinted, False, entries))
        span = _sdk.copy_with(self.span, attributes, body.events)
        carries = [carrying(*pair) for pair in zip(self.admission.lists, due, strict=True) if pair[1]]
        return Parcel(span, wire.span_size(span), carries, saved)

    def ledger_attributes(self, lists: Layout) -> dict[str, str | int]:
        ledger = self.admission.ledger.id
        return {LEDGER: ledger, CALL: self.admission.call, LAYOUT: layout.encode(lists, ledger)}


def due_positions(listed: Numbered, carried: Carried) -> Sequence[int]:
    """The items that are neither delivered nor on their way in this request."""
    numbering, numbers = listed.numbering, listed.numbers
    due = numbering.owed.difference(carried.get(numbering, ()))
    if not due:
        return ()
    if len(due) <= len(numbers) and due.issubset(numbers[-len(due) :]):
        return range(len(numbers) - len(due), len(numbers))
    return list(compress(count(), map(due.__contains__, numbers)))


def carrying(listed: Numbered, positions: Sequence[int]) -> tuple[Numbering, list[int]]:
    return listed.numbering, list(map(listed.numbers.__getitem__, positions))
