"""A call too large for one request sends its oldest messages ahead, in `freshspan.history` spans."""

import os
from collections import deque
from collections.abc import Sequence
from itertools import accumulate, islice, takewhile

from msgspec.structs import replace
from openinference.semconv.trace import OpenInferenceSpanKindValues, SpanAttributes

from freshspan.engine.drafting import Draft
from freshspan.engine.history import window
from freshspan.engine.history.calls import AdmittedCall, Selection
from freshspan.engine.history.ledger import NumberedList
from freshspan.engine.requests.carried import Carried
from freshspan.engine.store import Store
from freshspan.layout import Layout, ListLayout, event_order, hint
from freshspan.layout.attributes import HISTORY_SPAN
from freshspan.layout.lists import SpanBuilder, SpanList, find_lists
from freshspan.layout.runs import pack_numbers
from freshspan.spans import Span
from freshspan.spans.sizes import span_size


def with_every_list(call: AdmittedCall, store: Store) -> AdmittedCall:
    """The call with its tools and instructions numbered too, so that they can be sent ahead."""
    recall = store.recall(call.place.owner)
    reading = find_lists(call.span.attributes, call.span.events, call.place.kind, recall=recall)
    return replace(call, reading=reading, admission=store.extend(call.admission, reading.lists))


class Oversized:
    """A call that does not fit in `room` bytes, divided into what it keeps and what goes ahead.

    Dividing reads the whole call, so it is done once for all the spans that go ahead.
    """

    def __init__(self, call: AdmittedCall, room: int) -> None:
        self.call = call
        due = [set(listed.due_positions({})) for listed in call.admission.lists]
        self._kept = _shrink(call, due, room)
        #: For each list, the positions that may still have to go ahead.
        self._ahead = [
            (listed, deque(sorted(owed.difference(kept))))
            for listed, owed, kept in zip(call.admission.lists, due, self._kept, strict=True)
        ]

    def has_more_ahead_than(self, room: int) -> bool:
        """While it has, the call cannot fit."""
        self._forget_delivered()
        sizes = (listed.found.outline.sizes[at] for listed, positions in self._ahead for at in positions)
        return any(total > room for total in accumulate(sizes))

    def next_draft(self, room: int) -> Draft:
        """The next span to send ahead or, if there is none, the call itself."""
        for listed, positions in self._ahead:
            if positions:
                return _oldest_that_fit(self.call, listed, positions, room)
        return self.call.build(self._kept, self._kept)

    def _forget_delivered(self) -> None:
        for listed, positions in self._ahead:
            due = listed.numbering.due()
            while positions and listed.numbers[positions[0]] not in due:
                positions.popleft()


def _shrink(call: AdmittedCall, due: list[set[int]], room: int) -> Selection:
    """As much as fits of the call's window and then of what is due, shared evenly between its lists."""
    lists, windows = call.reading.lists, call.windows()
    nothing: Selection = [()] * len(lists)
    bare = call.build(nothing, nothing).size
    # If the rest of the span is too large by itself, leaving out its input too would not save it.
    hopeless = bare > room
    budget = (room if hopeless else room - bare) // len(lists)
    while True:
        kept: Selection = [_newest(*each, budget) for each in zip(lists, windows, due, strict=True)]
        if hopeless or not budget or call.build(kept, kept).size <= room:
            return kept
        budget //= 2


def _newest(found: SpanList, shown: set[int], due: set[int], budget: int) -> list[int]:
    roles = found.outline.roles
    lead = window.leading_instructions(roles)
    steps = [*window.steps_backwards(roles, lead), range(lead)]
    kept: list[int] = []
    for step in sorted(steps, key=shown.isdisjoint):
        size = sum(found.outline.sizes[step.start : step.stop])
        if size <= budget and not (shown.isdisjoint(step) and due.isdisjoint(step)):
            kept += step
            budget -= size
    return sorted(kept)


def _oldest_that_fit(call: AdmittedCall, listed: NumberedList, positions: deque[int], room: int) -> Draft:
    """A span that is still too large holds a single message."""
    totals = accumulate(map(listed.found.outline.sizes.__getitem__, positions))
    oldest = list(islice(positions, len(list(takewhile(room.__ge__, totals))) or 1))
    while (draft := _history_span(call, listed, oldest)).size > room and len(oldest) > 1:
        del oldest[len(oldest) * 3 // 4 :]
    return draft


def _history_span(call: AdmittedCall, listed: NumberedList, positions: Sequence[int]) -> Draft:
    body, numbers = SpanBuilder(), [listed.numbers[position] for position in positions]
    listed.found.keep_alone(body, positions)
    entry = ListLayout(*listed.found.address, pack_numbers(numbers), [len(numbers)])
    described = Layout(hint.ABSENT, True, [entry])
    event_order.record(described, body.events)
    parent, tenant = call.span, call.place.tenant
    whose = {tenant.session_key: tenant.session, SpanAttributes.USER_ID: tenant.user}
    attributes = {
        # Without a kind of its own, a backend would infer a model call from the messages.
        SpanAttributes.OPENINFERENCE_SPAN_KIND: OpenInferenceSpanKindValues.CHAIN.value,
        **{key: value for key, value in whose.items() if key and value is not None},
        **body.spliced(),
        **call.bookkeeping(described),
    }
    span_id, time = int.from_bytes(os.urandom(8), "big") or 1, parent.start_time
    span = Span(
        HISTORY_SPAN,
        parent.trace_id,
        span_id,
        parent.span_id,
        time,
        time,
        attributes,
        body.events,
        parent.origin,
    )
    size = span_size(span)
    # The call's own span counts these bytes as saved.
    return Draft(
        span, size, Carried({call.admission.ledger}, {listed.numbering: set(numbers)}, is_ahead=True), -size
    )
