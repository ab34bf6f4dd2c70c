"""Draft a span for one request: cut its lists to their windows, leave out its repeats, add its layout."""

from collections.abc import Mapping, Sequence
from itertools import compress, count
from typing import Any

from msgspec import Struct

from freshspan import layout
from freshspan.conventions import texts
from freshspan.conventions.kinds import Kind
from freshspan.conventions.lists import ListKind
from freshspan.engine import window
from freshspan.engine.carried import NOTHING, Carried
from freshspan.engine.ledger import Admission, NumberedList
from freshspan.engine.options import Options
from freshspan.engine.places import Place
from freshspan.engine.pool import Pool
from freshspan.engine.protection import ListPlace, Setting
from freshspan.engine.repeats import Removal, has_long_text, remove_repeats
from freshspan.layout import Layout, ListLayout, hint
from freshspan.layout.attributes import CALL, FRESH, FRESHNESS, LAYOUT, LEDGER, OMITTED, POOL, STALE
from freshspan.layout.lists import SplitSpan, in_event, json_text
from freshspan.layout.runs import pack_numbers, pack_presence
from freshspan.spans import Event, Span
from freshspan.spans.sizes import span_size

#: For each list of a call, ascending positions.
Selection = Sequence[Sequence[int]]


class Draft(Struct):
    """A span as it would go into one request."""

    span: Span
    size: int
    carried: Carried
    #: About how many bytes it leaves out, less those of freshspan's own attributes if it only gives.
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
    #: Whether it proved too large for a request, and so has no room for the pool's catch-ups.
    is_too_large: bool = False

    def draft(self, in_request: Carried, may_grow: bool) -> Draft:
        """The span for a request that already carries `in_request`.

        Unless it `may_grow`, a span whose pieces are all new goes as it came: they may never be seen again.
        """
        span = self.span
        removal = self._remove_repeats(span.attributes, span.events, in_request, None, {}, False)
        if not removal or not (removal.saved or removal.has_seen_before or may_grow):
            return Draft.of(span)
        added = self.bookkeeping(_with_texts(Layout(hint.ABSENT, False, []), removal))
        span = span.with_content({**removal.attributes, **added}, removal.events)
        cost = sum(len(key) + len(str(value)) + 8 for key, value in added.items())
        return Draft(span, span_size(span), Carried(pieces={self.pool: removal.given}), removal.saved - cost)

    def bookkeeping(self, described: Layout) -> dict[str, str | int]:
        return {POOL: self.pool.id, LAYOUT: layout.encode(described, "", self.pool.id)}

    def _remove_repeats(
        self,
        attributes: Mapping[str, Any],
        events: Sequence[Event],
        in_request: Carried,
        is_fresh: bool | None,
        lists: Mapping[str, tuple[ListPlace, ...]],
        is_catch_up: bool,
    ) -> Removal | None:
        span, kind = self.span, self.place.kind
        setting = Setting(
            is_delta=self.options.window == "delta",
            kind=kind,
            is_summary=kind is Kind.AGENT or not span.parent_id or span.has_remote_parent,
            has_ledger=is_fresh is not None,
            is_fresh=bool(is_fresh),
            has_viewed_tools=not span.attributes.keys().isdisjoint(texts.VIEWED_TOOLS),
        )
        request = 0 if self.is_too_large else self.pool.requests + 1
        at_hand = in_request.pieces.get(self.pool, {})
        return remove_repeats(
            span.with_content(attributes, events), self.pool, at_hand, setting, lists, is_catch_up, request
        )


class AdmittedCall(Admitted, kw_only=True):
    """A span with a history, whose lists have their numbers in a ledger."""

    reading: SplitSpan
    admission: Admission
    #: Whether the backend may already hold this span as another proxy bounded it, and so ignore it.
    is_doubted: bool = False

    @property
    def is_fresh(self) -> bool:
        return self.admission.call == 1

    def draft(self, in_request: Carried, may_grow: bool) -> Draft:
        due = [due_positions(listed, in_request) for listed in self.admission.lists]
        if self.is_fresh:
            return self.build([range(len(found)) for found in self.reading.lists], due, in_request)
        windows = self.windows()
        if self.options.window != "lossy":
            for found, wanted, owed in zip(self.reading.lists, windows, due, strict=True):
                if not wanted.issuperset(owed):
                    wanted.update(window.whole_steps(found.outline.roles, owed))
        return self.build(list(map(sorted, windows)), due, in_request)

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

    def build(self, kept: Selection, due: Selection, in_request: Carried = NOTHING) -> Draft:
        """The span with the items at `kept`, which must include those at `due`."""
        body, saved, omissions = self.reading.body(), 0, []
        is_fresh, is_lossy, is_call = (
            self.is_fresh,
            self.options.window == "lossy",
            self.place.kind is Kind.CALL,
        )
        described, carried = Layout(hint.ABSENT, False, []), Carried({self.admission.ledger})
        for index, (found, positions) in enumerate(zip(self.reading.lists, kept, strict=True)):
            sizes = found.outline.sizes
            runs, presence = pack_presence(tuple(positions), len(sizes))
            if left_out := len(sizes) - len(positions):
                saved += sum(sizes) - sum(map(sizes.__getitem__, positions))
            if left_out or not (is_fresh or is_lossy):
                found.keep(body, runs)
            else:
                found.leave(body)
            if found.kind is ListKind.HISTORY:
                omissions.append(left_out)
            if is_lossy:
                continue
            listed = self.admission.lists[index]
            described.lists.append(ListLayout(*found.address, pack_numbers(listed.numbers), presence))
            found.describe(described.lists[-1])
            carried.numbers[listed.numbering] = set(map(listed.numbers.__getitem__, due[index]))
            if left_out and is_call and found.address == _LABELLED:
                described.label = hint.add_label(body.attributes, runs, left_out)
        omitted = omissions[0] or max(omissions)

        attributes, events = body.spliced(), body.events
        carried.pieces[self.pool] = {}
        if not is_lossy and has_long_text(attributes, events, self.options.window):
            is_catch_up = any(not each.again.isdisjoint(numbers) for each, numbers in carried.numbers.items())
            lists = self._list_places(kept)
            removal = self._remove_repeats(attributes, events, in_request, is_fresh, lists, is_catch_up)
            if removal:
                carried.pieces[self.pool] = removal.given
                attributes, events, saved = removal.attributes, removal.events, saved + removal.saved
                _with_texts(described, removal)
        if omitted and is_call:
            described.hint = hint.add(attributes, omitted)
        attributes[FRESHNESS] = FRESH if is_fresh else STALE
        attributes[OMITTED] = omitted
        if not is_lossy:
            attributes |= self.bookkeeping(described)
        if self.is_doubted:
            carried.doubted = {self.admission.ledger, self.pool}
        span = self.span.with_content(attributes, events)
        return Draft(span, span_size(span), carried, saved)

    def bookkeeping(self, described: Layout) -> dict[str, str | int]:
        ledger, pool = self.admission.ledger.id, self.pool.id
        return {
            LEDGER: ledger,
            CALL: self.admission.call,
            POOL: pool,
            LAYOUT: layout.encode(described, ledger, pool),
        }

    def _list_places(self, kept: Selection) -> dict[str, tuple[ListPlace, ...]]:
        """Where in JSON text the ledger's lists are, by attribute."""
        places: dict[str, tuple[ListPlace, ...]] = {}
        roles = ""
        for found, positions in zip(self.reading.lists, kept, strict=True):
            if not window.is_opaque(found.outline.roles):
                # A list without roles is taken to end as the form before it does.
                roles = "".join(map(found.outline.roles.__getitem__, positions))
            codec, attribute, path = found.address
            if codec in (json_text.CODEC, json_text.SINGLE_CODEC) or codec.startswith(in_event.PREFIX):
                place = ListPlace(
                    () if codec.startswith(in_event.PREFIX) else path, window.questions_and_last(roles)
                )
                places[attribute] = (*places.get(attribute, ()), place)
        return places


_LABELLED = ("flat", hint.LABELLED_LIST, ())


def _with_texts(described: Layout, removal: Removal) -> Layout:
    described.texts, described.pieces = removal.texts, pack_numbers(removal.numbers)
    if any(text.event >= 0 for text in removal.texts):
        described.events = len(removal.events)
    return described


def due_positions(listed: NumberedList, carried: Carried) -> Sequence[int]:
    """The items that are owed or up for a catch-up, and not on their way in this request."""
    numbering, numbers = listed.numbering, listed.numbers
    due = numbering.due().difference(carried.numbers.get(numbering, ()))
    if not due:
        return ()
    if len(due) <= len(numbers) and due.issubset(numbers[-len(due) :]):
        return range(len(numbers) - len(due), len(numbers))
    return list(compress(count(), map(due.__contains__, numbers)))
