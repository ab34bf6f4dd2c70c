"""What the application's threads do: follow spans and marks, and leave a note on the spans that matter.

Nothing here lets an exception reach the application. A span with no note is exported as it came.
"""

import weakref

from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.trace import SpanContext

from freshspan import _sdk, scopes
from freshspan.codecs import may_hold_history
from freshspan.kinds import Kind, kind_of
from freshspan.options import Options
from freshspan.places import Places, is_mark
from freshspan.problems import Problems
from freshspan.scopes import Lineage, Place, Scope, Scopes

#: A span's scope, its lineage if it may hold a history, and the agents that were finished with it.
_Note = tuple[Scope, Lineage | None, tuple[Scope, ...]]


class Tracker:
    def __init__(self, options: Options, problems: Problems) -> None:
        self._lift_limits, self._problems = options.lift_limits, problems
        self.scopes, self._places = Scopes(), Places(options)
        # Beside the queue and not in it, so that a stock processor can be used, and given back, as it is.
        self._notes: dict[weakref.ref[ReadableSpan], _Note] = {}
        self._drop_note = self._notes.pop
        #: Whether a processor tells of spans as they end. An exporter alone does so as it gets them.
        self.has_processor = False

    def on_start(self, span: ReadableSpan) -> None:
        self.has_processor = True
        try:
            if self._lift_limits:
                _sdk.lift_limits(span)
            scope = self.scopes.start(span)
            _sdk.watch_events(span, self._on_event)
            if _sdk.has_events(span):
                self._note_marks(scope, span)
        except Exception as error:
            self._problems.unexpected("a span's place among its ancestors is unknown", error)

    def on_end(self, span: ReadableSpan) -> None:
        try:
            scope = self.scopes.find(span.context)
            if scope is None:
                scope = self.scopes.unseen(span)
                self._note_marks(scope, span)
            finished = scopes.end(scope)
            if scope.own_marks:
                # Only now may it be known whose they are.
                self._places.apply_marks(scope, span)
            if may_hold_history(span) or ((held := _sdk.attributes_of(span)) and kind_of(held) is Kind.CALL):
                self._notes[weakref.ref(span, self._drop_note)] = (scope, scopes.lineage_of(scope), finished)
            elif finished:
                self._notes[weakref.ref(span, self._drop_note)] = (scope, None, finished)
        except Exception as error:
            self._problems.unexpected("a span was exported unchanged", error)

    def take_note(self, span: ReadableSpan) -> tuple[Place | None, tuple[Scope, ...]]:
        """An ended span's place if it may hold a history, and the agents that were finished with it."""
        if (note := self._notes.pop(weakref.ref(span), None)) is None:
            return None, ()
        scope, lineage, finished = note
        if lineage is None or (kind := kind_of(_sdk.attributes_of(span))) is Kind.UNTOUCHED:
            return None, finished
        place = self._places.place(scope, span, lineage)
        place.kind = kind
        return place, (scope, *finished) if place.agent is scope and not scope.unfinished else finished

    def mark(self, current: object, session: object, ambient_session: object, time: int) -> None:
        """Mark `session`, or else the owner of the current span, which may be absent, unsampled or over."""
        try:
            if session is None and isinstance(current, ReadableSpan):
                scope = self.scopes.find(current.context) or self.scopes.unseen(current)
                if not self._places.mark_span(scope, current, time).is_root:
                    return
            self._places.mark_session(ambient_session if session is None else session, time)
        except Exception as error:
            self._problems.unexpected("a compaction mark was lost", error)

    def _on_event(self, context: SpanContext, event: Event) -> None:
        try:
            if is_mark(event) and (scope := self.scopes.find(context)) and (span := scope()):
                self._places.note_mark(scope, span, event)
        except Exception as error:
            self._problems.unexpected("a compaction mark was lost", error)

    def _note_marks(self, scope: Scope, span: ReadableSpan) -> None:
        for event in filter(is_mark, _sdk.events_of(span)):
            self._places.note_mark(scope, span, event)
