"""The way of a span: noted at its start, placed at its end, and bounded as it is exported.

Rewriting comes after any queue, so a span that is unsampled or dropped is never referred to. Nothing
here lets an exception reach the application: a span that we fail on goes out as it came.
"""

import os
import time
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from freshspan import _sdk, layout, metrics, oversize
from freshspan.attributes import FRESHNESS, LAYOUT
from freshspan.call import Call
from freshspan.codecs import Reading, find_lists, may_hold_history
from freshspan.frameworks import Part
from freshspan.kinds import Kind, kind_of
from freshspan.options import Options
from freshspan.outbox import Outbox, Parcel
from freshspan.problems import Problems
from freshspan.scopes import MARKS_SHARE, Place, Scope, Scopes
from freshspan.store import Clock, Store

#: Every pipeline of the process, for `mark_compaction`.
live: "set[weakref.ref[Pipeline]]" = set()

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
        self.scopes = Scopes(options)
        self.problems = Problems()
        self._has_processor = False
        # Beside the queue and not in it, so that a stock processor can be used, and given back, as it is.
        self._finished_agents: weakref.WeakKeyDictionary[ReadableSpan, Scope] = weakref.WeakKeyDictionary()
        self._places: weakref.WeakKeyDictionary[ReadableSpan, Place] = weakref.WeakKeyDictionary()
        self.forget()
        live.add(weakref.ref(self, live.discard))
        metrics.publish()

    def forget(self) -> None:
        """Start with no ledgers, as a forked child must: it cannot know what its parent delivers."""
        self.store = Store(int(self.options.max_state_bytes * (1 - MARKS_SHARE)), self._clock)
        self._pid = os.getpid()
        metrics.stores.add(self.store)

    def on_start(self, span: ReadableSpan) -> None:
        try:
            if self.options.lift_limits:
                _sdk.lift_limits(span)
            self.scopes.start(span)
        except Exception as error:
            self.problems.unexpected("a span's place among its ancestors is unknown", error)

    def on_end(self, span: ReadableSpan) -> None:
        self._has_processor = True
        self._note_ends((span,))

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        if self._pid != os.getpid():
            self.forget()
        if not self._has_processor:
            self._note_ends(spans)
        outbox = Outbox(self.exporter, self.options.max_request_bytes, self.problems, self._clock)
        for span in spans:
            if outbox.given_up:
                self.problems.warn("the exporter kept failing, so the rest of a batch was dropped")
                break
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

    def _note_ends(self, spans: Sequence[ReadableSpan]) -> None:
        try:
            # Every mark first: the span that holds one ends after the calls that it reaches.
            for span, scope in [(span, self.scopes.end(span)) for span in spans]:
                kind = scope.facts.kind
                if kind is Kind.CALL or (kind is not Kind.UNTOUCHED and may_hold_history(span)):
                    self._places[span] = self.scopes.place(scope, span)
                if scope.is_owner and not scope.open_children:
                    self._finished_agents[span] = scope
        except Exception as error:
            self.problems.unexpected("a span was exported unchanged", error)

    def _post(self, span: ReadableSpan, outbox: Outbox) -> None:
        place = self._places.pop(span, None)
        call = self._admit(span, place) if place else None
        parcel = call.draft(outbox.carried) if call else Parcel.of(span)
        if not outbox.make_room(parcel) and call:
            # The draft relied on the request that has just failed.
            parcel = call.draft(outbox.carried)
        ready: Parcel | None = parcel
        if call and self.options.window != "lossy" and outbox.is_too_large(parcel):
            ready = oversize.send_ahead(self._with_every_list(call), outbox, self.problems)
        if ready:
            outbox.add(ready)
        if agent := self._finished_agents.pop(span, None):
            self.store.release(agent)

    def _admit(self, span: ReadableSpan, place: Place) -> Call | None:
        attributes, window = _sdk.attributes_of(span), self.options.window
        if window == "full" or FRESHNESS in attributes or LAYOUT in attributes:
            return None
        kind = kind_of(attributes)
        if kind is not Kind.CALL:
            # State has ledgers of its own, so that model calls restore from model calls alone.
            place = replace(place, owner=place.owner + b"state")
        reading = self._read(span, attributes, kind, place, _PARTS[window])
        histories = reading.histories
        if not histories or sum(map(len, reading.lists)) > layout.MAX_ITEMS:
            return None
        judged = histories[0] if kind is Kind.CALL else max(histories, key=len)
        if kind is not Kind.CALL and len(judged) == 1:
            # A lone message is a node's input or update, not the conversation.
            return None
        began = span.start_time or 0
        if window == "lossy":
            admission = self.store.admit(place, began, None, ())
        else:
            admission = self.store.admit(place, began, judged.outline, reading.lists)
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
