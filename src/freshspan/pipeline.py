"""The way of a span: noted at its start, placed at its end, and bounded as it is exported.

Rewriting comes after any queue, so a span that is unsampled or dropped is never referred to. Nothing
here lets an exception reach the application: a span that we fail on goes out as it came.
"""

import os
import time
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from freshspan import _sdk, layout, metrics, oversize
from freshspan.attributes import FRESHNESS, LAYOUT, MISSING
from freshspan.call import Call
from freshspan.codecs import Reading, find_lists
from freshspan.frameworks import Part
from freshspan.kinds import Kind
from freshspan.options import Options
from freshspan.outbox import Outbox, Parcel, RequestLimit
from freshspan.places import MARKS_SHARE
from freshspan.problems import Problems
from freshspan.scopes import Place
from freshspan.store import Clock, Store
from freshspan.tracker import Tracker

_live: "set[weakref.ref[Pipeline]]" = set()

#: The lists that a window may shorten. The others are not even read.
_PARTS = {
    "turn": frozenset({Part.HISTORY, Part.COPY}),
    "delta": frozenset(Part),
    "lossy": frozenset({Part.HISTORY}),
}


class Pipeline:
    """All of freshspan's state for one exporter. `on_start` and `on_end` are optional: they add agents."""

    def __init__(self, exporter: SpanExporter, options: Options, clock: Clock = time.monotonic) -> None:
        self.exporter, self.options, self._clock = exporter, options, clock
        self.problems = Problems()
        self.tracker = Tracker(options, self.problems)
        # Not methods of this class, to spare the application's thread a call.
        self.on_start, self.on_end = self.tracker.on_start, self.tracker.on_end
        self._limit = RequestLimit(options.max_request_bytes, self.problems, clock)
        self.forget()
        _live.add(weakref.ref(self, _live.discard))
        metrics.publish(_ledgers_held)

    def forget(self) -> None:
        """Start with no ledgers, as a forked child must: it cannot know what its parent delivers."""
        self.store = Store(int(self.options.max_state_bytes * (1 - MARKS_SHARE)), self._clock)
        self._pid = os.getpid()

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        """Safe to call from several threads at once, as a Simple processor does."""
        # Servers that fork in C, such as uWSGI, may not run Python's fork hooks.
        if self._pid != os.getpid():
            self.forget()
        if not self.tracker.has_processor:
            # All of them first: the span that holds a mark ends after the calls that it reaches.
            for span in spans:
                self.on_end(span)
        outbox = Outbox(self.exporter, self._limit, self.problems, self._clock)
        for span in spans:
            try:
                self._post(span, outbox)
            except Exception as error:
                self.problems.unexpected("a span was exported unchanged", error)
                metrics.totals.unread += 1
                outbox.send()
                outbox.add(Parcel(span, None))
        outbox.send()
        self.store.tidy()
        return SpanExportResult.FAILURE if outbox.failed else SpanExportResult.SUCCESS

    def _post(self, span: ReadableSpan, outbox: Outbox) -> None:
        place, finished_agents = self.tracker.take_note(span)
        if outbox.given_up:
            self.problems.warn("the exporter kept failing, so the rest of a batch was dropped")
        else:
            self._bound(span, place, outbox)
        for agent in finished_agents:
            self.store.release(agent)

    def _bound(self, span: ReadableSpan, place: Place | None, outbox: Outbox) -> None:
        call = self._admit(span, place) if place else None
        parcel = call.draft(outbox.carried) if call else Parcel.of(span)
        if outbox.has_room(parcel):
            outbox.add(parcel)
            return
        if not outbox.send() and call:
            # The draft relied on the request that has just failed.
            parcel = call.draft(outbox.carried)
        ready: Parcel | None = parcel
        if call and self.options.window != "lossy" and outbox.is_too_large(parcel):
            ready = oversize.send_ahead(self._with_every_list(call), outbox, self.problems)
        if ready:
            outbox.add(ready)

    def _admit(self, span: ReadableSpan, place: Place) -> Call | None:
        attributes, window = _sdk.attributes_of(span), self.options.window
        # A layout for a span that lacks messages would pass it off as whole.
        if window == "full" or FRESHNESS in attributes or LAYOUT in attributes or MISSING in attributes:
            return None
        kind = place.kind
        if kind is not Kind.CALL:
            # State has ledgers of its own, so that model calls restore from model calls alone.
            place = replace(place, owner=place.owner + b"state")
        reading = self._read(span, attributes, kind, place, _PARTS[window])
        histories = reading.histories
        if not histories:
            return None
        if sum(map(len, reading.lists)) > layout.MAX_ITEMS:
            self.problems.warn(f"a span with over {layout.MAX_ITEMS:,} messages is exported as it came")
            metrics.totals.unread += 1
            return None
        judged = histories[0] if kind is Kind.CALL else max(histories, key=len)
        if kind is not Kind.CALL and len(judged) == 1:
            # A lone message is a node's input or update, not the conversation.
            return None
        history = None if window == "lossy" else judged.outline
        admission = self.store.admit(place, span.start_time or 0, history, reading.lists)
        if admission.call == 1:
            metrics.totals.fresh += 1
        else:
            metrics.totals.stale += 1
        return Call(span, kind, place, reading, admission, self.options)

    def _read(
        self,
        span: ReadableSpan,
        attributes: Mapping[str, Any],
        kind: Kind,
        place: Place,
        parts: frozenset[Part],
    ) -> Reading:
        reading = find_lists(attributes, _sdk.events_of(span), kind, parts, self.store.recall(place.owner))
        metrics.totals.unread += bool(reading.unreadable)
        for attribute, cause in reading.unreadable.items():
            self.problems.warn(f"{attribute} is exported as it came, because {cause}")
        return reading

    def _with_every_list(self, call: Call) -> Call:
        """The call with its tools and instructions numbered too, so that they can be sent ahead."""
        reading = find_lists(_sdk.attributes_of(call.span), _sdk.events_of(call.span), call.kind)
        return replace(call, reading=reading, admission=self.store.extend(call.admission, reading.lists))


def all_pipelines() -> list[Pipeline]:
    # One may be added on another thread meanwhile, and copying the references is one step.
    return [pipeline for reference in list(_live) if (pipeline := reference())]


def _ledgers_held() -> int:
    return sum(len(pipeline.store) for pipeline in all_pipelines())


def _after_fork() -> None:
    for pipeline in all_pipelines():
        pipeline.forget()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
