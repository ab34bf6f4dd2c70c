"""A call too large for one request sends its oldest messages ahead, in `freshspan.history` spans."""

import os
from collections.abc import Iterator, Sequence

from openinference.semconv.trace import OpenInferenceSpanKindValues, SpanAttributes
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import SpanContext

from freshspan import hint, layout, window, wire
from freshspan.attributes import HISTORY_SPAN
from freshspan.call import Call, Selection, carrying, due_positions
from freshspan.codecs import Body, Found
from freshspan.layout import Layout, ListLayout
from freshspan.outbox import Outbox, Parcel
from freshspan.problems import Problems
from freshspan.store import Numbered


def send_ahead(call: Call, outbox: Outbox, problems: Problems) -> Parcel | None:
    """Deliver what the call cannot carry, and return the call; None if it could not be restored.

    The outbox must be empty. What did get through stays delivered, so the next call has less to send.
    """
    room = outbox.room_for(call.span)
    due = [set(due_positions(listed, {})) for listed in call.admission.lists]
    kept = _shrink(call, due, room)
    for listed, owed, positions in zip(call.admission.lists, due, kept, strict=True):
        for parcel in _history_parcels(call, listed, sorted(owed.difference(positions)), room):
            outbox.add(parcel)
            if outbox.send():
                continue
            if not outbox.is_past_hope(parcel):
                return None
            problems.warn("a message larger than max_request_bytes was refused; restore will report a gap")
            for numbering, numbers in parcel.carries:
                numbering.settle(numbers)
    return call.build(kept, kept)


def _shrink(call: Call, due: list[set[int]], room: int) -> Selection:
    """As much as fits of the call's window and then of what is due, shared evenly between its lists."""
    lists, windows = call.reading.lists, call.windows()
    nothing: Selection = [()] * len(lists)
    bare = call.build(nothing, nothing).size or 0
    # If the rest of the span is too large by itself, leaving out its input too would not save it.
    hopeless = bare > room
    budget = (room if hopeless else room - bare) // len(lists)
    while True:
        kept: Selection = [_newest(*each, budget) for each in zip(lists, windows, due, strict=True)]
        if hopeless or not budget or (call.build(kept, nothing).size or 0) <= room:
            return kept
        budget //= 2


def _newest(found: Found, shown: set[int], due: set[int], budget: int) -> list[int]:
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


def _history_parcels(call: Call, listed: Numbered, positions: list[int], room: int) -> Iterator[Parcel]:
    """Spans that each fit in a request, oldest messages first. One that does not holds a single message."""
    sizes = listed.found.outline.sizes
    if len(positions) == 1 or 0 < sum(map(sizes.__getitem__, positions)) <= room:
        parcel = _history_parcel(call, listed, positions)
        if len(positions) == 1 or (parcel.size or 0) <= room:
            yield parcel
            return
    if positions:
        half = len(positions) // 2
        yield from _history_parcels(call, listed, positions[:half], room)
        yield from _history_parcels(call, listed, positions[half:], room)


def _history_parcel(call: Call, listed: Numbered, positions: Sequence[int]) -> Parcel:
    body, (numbering, numbers) = Body(), carrying(listed, positions)
    listed.found.keep_alone(body, positions)
    entry = ListLayout(*listed.found.address, layout.pack_numbers(numbers), [len(numbers)])
    attributes = {
        # Without a kind of its own, a backend would infer a model call from the messages.
        SpanAttributes.OPENINFERENCE_SPAN_KIND: OpenInferenceSpanKindValues.CHAIN.value,
        **call.place.tenant,
        **body.spliced(),
        **call.ledger_attributes(Layout(hint.ABSENT, True, [entry])),
    }
    parent = call.span.context
    span_id = int.from_bytes(os.urandom(8), "big") or 1
    span = ReadableSpan(
        HISTORY_SPAN,
        SpanContext(parent.trace_id, span_id, False, parent.trace_flags, parent.trace_state),
        parent,
        call.span.resource,
        attributes,
        body.events,
        start_time=call.span.start_time,
        end_time=call.span.start_time,
        instrumentation_scope=call.span.instrumentation_scope,
    )
    size = wire.span_size(span)
    # The call's own span counts these bytes as saved.
    return Parcel(span, size, [(numbering, numbers)], -(size or 0))
