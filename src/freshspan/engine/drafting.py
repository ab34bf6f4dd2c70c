"""Build the bounded span of a call that a ledger has admitted."""

from collections.abc import Sequence
from itertools import compress, count

from msgspec import Struct

from freshspan import layout
from freshspan.conventions.kinds import Kind
from freshspan.conventions.lists import ListKind
from freshspan.engine import window
from freshspan.engine.ledger import Admission, Ledger, NumberedList, Numbering
from freshspan.engine.options import Options
from freshspan.engine.places import Place
from freshspan.layout import Layout, ListLayout, hint
from freshspan.layout.attributes import CALL, FRESH, FRESHNESS, LAYOUT, LEDGER, OMITTED, STALE
from freshspan.layout.lists import SplitSpan
from freshspan.spans import Span
from freshspan.spans.sizes import span_size

#: For each list of a call, ascending positions.
Selection = Sequence[Sequence[int]]


class Draft(Struct):
    """A span as it would go into one request."""

    span: Span
    size: int
    ledger: Ledger | None = None
    #: The numbers that it carries, of those that were due.
    numbers: Sequence[tuple[Numbering, Sequence[int]]] = ()
    #: About how many bytes it leaves out.
    saved: int = 0
    #: Whether it only carries messages ahead of a call.
    is_ahead: bool = False

    @classmethod
    def of(cls, span: Span) -> "Draft":
        return cls(span, span_size(span))

    @property
    def travels_alone(self) -> bool:
        """A lone surrogate in a name makes the encoder fail the whole request that the span is in."""
        span = self.span
        if span.name.isascii() and not span.events and not span.error:
            return False
        names = "".join([span.name, span.error or "", *(event.name for event in span.events)])
        return names.encode(errors="ignore") != names.encode(errors="replace")


class Carried:
    """What one request carries."""

    def __init__(self) -> None:
        self.ledgers: set[Ledger] = set()
        self.numbers: dict[Numbering, set[int]] = {}
        self.is_ahead = False

    def add(self, draft: Draft) -> None:
        self.is_ahead = draft.is_ahead
        if draft.ledger:
            self.ledgers.add(draft.ledger)
        for numbering, numbers in draft.numbers:
            self.numbers.setdefault(numbering, set()).update(numbers)


class Admitted(Struct):
    """A span whose lists have their numbers. It can be drafted any number of times."""

    span: Span
    place: Place
    reading: SplitSpan
    admission: Admission
    options: Options

    @property
    def is_fresh(self) -> bool:
        return self.admission.call == 1

    def draft(self, carried: Carried) -> Draft:
        """The span for a request that already carries `carried`."""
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
        windows = []
        for found in self.reading.lists:
            if found.kind is ListKind.HISTORY:
                windows.append(next(of_histories))
            elif found.kind is ListKind.SHOWN and options.window == "turn":
                windows.append(set(range(len(found))))
            else:
                windows.append(set())
        return windows

    def build(self, kept: Selection, due: Selection) -> Draft:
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
            if found.kind is ListKind.HISTORY:
                omissions.append(len(sizes) - len(positions))
            if not is_lossy:
                numbers = layout.pack_numbers(self.admission.lists[index].numbers)
                entries.append(ListLayout(*found.address, numbers, presence))
                found.describe(entries[-1])
        omitted = omissions[0] or max(omissions)

        attributes = body.spliced()
        hinted = hint.add(attributes, omitted) if omitted and self.place.kind is Kind.CALL else hint.ABSENT
        attributes[FRESHNESS] = FRESH if is_fresh else STALE
        attributes[OMITTED] = omitted
        if not is_lossy:
            attributes |= self.ledger_attributes(Layout(hinted, False, entries))
        span = self.span.with_content(attributes, body.events)
        numbers_carried = [carrying(*pair) for pair in zip(self.admission.lists, due, strict=True) if pair[1]]
        return Draft(span, span_size(span), self.admission.ledger, numbers_carried, saved)

    def ledger_attributes(self, lists: Layout) -> dict[str, str | int]:
        ledger = self.admission.ledger.id
        return {LEDGER: ledger, CALL: self.admission.call, LAYOUT: layout.encode(lists, ledger)}


def due_positions(listed: NumberedList, carried: Carried) -> Sequence[int]:
    """The items that are owed or up for a catch-up, and not on their way in this request."""
    numbering, numbers = listed.numbering, listed.numbers
    due = numbering.due().difference(carried.numbers.get(numbering, ()))
    if not due:
        return ()
    if len(due) <= len(numbers) and due.issubset(numbers[-len(due) :]):
        return range(len(numbers) - len(due), len(numbers))
    return list(compress(count(), map(due.__contains__, numbers)))


def carrying(listed: NumberedList, positions: Sequence[int]) -> tuple[Numbering, list[int]]:
    return listed.numbering, list(map(listed.numbers.__getitem__, positions))
