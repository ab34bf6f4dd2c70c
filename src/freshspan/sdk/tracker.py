"""What the application's threads do: follow spans and marks, and leave a note on the spans that matter.

Nothing here lets an exception reach the application.
"""

import weakref
from collections import deque
from collections.abc import Sequence

from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.trace import SpanContext

from freshspan.conventions.kinds import is_genai
from freshspan.engine import Engine
from freshspan.engine.marks import merged
from freshspan.engine.places import Place, is_mark
from freshspan.sdk import private, scopes
from freshspan.sdk.scopes import Scope, Scopes, Snapshot
from freshspan.sdk.spans import view
from freshspan.spans.ancestry import Lineage

#: A span's scope, its ancestors if it may be bounded, and the agents that were finished with it.
_Note = tuple[Scope, Snapshot | None, tuple[Scope, ...]]


class Tracker:
    def __init__(self, engine: Engine) -> None:
        self._lift_limits, self._problems = engine.options.lift_limits, engine.problems
        self.scopes, self._places = Scopes(), engine.places
        # Beside the queue and not in it, so that a stock processor can be used, and given back, as it is.
        self._notes: dict[weakref.ref[ReadableSpan], _Note] = {}
        self._drop_note = self._notes.pop
        #: Agents that were never exported: they did not end, or fell out of a full queue.
        self._lost_agents: deque[int] = deque()

    def on_start(self, span: ReadableSpan) -> None:
        try:
            if self._lift_limits:
                private.lift_limits(span)
            self.scopes.start(span)
            private.watch_events(span, self._on_event)
            for event in private.events_of(span):
                self._on_event(span.context, event)
        except Exception as error:
            self._problems.unexpected("a span's place among its ancestors is unknown", error)

    def on_end(self, span: ReadableSpan) -> None:
        try:
            if (scope := self.scopes.find(span.context)) is None:
                return
            finished = scopes.end(scope)
            if scope.marks:
                # Only now may it be known whose they are.
                self._apply_marks(scope, span)
            if is_genai(private.attributes_of(span)) or private.has_events(span):
                self._notes[weakref.ref(span, self._drop_note)] = (scope, scopes.snapshot_of(scope), finished)
            elif finished:
                self._notes[weakref.ref(span, self._drop_note)] = (scope, None, finished)
        except Exception as error:
            self._problems.unexpected("a span's place among its ancestors is unknown", error)

    def take_notes(self, spans: Sequence[ReadableSpan]) -> tuple[list[Lineage | None], list[int]]:
        """Each span's lineage if it was followed, and the agents that are over once these are exported."""
        lineages: list[Lineage | None] = []
        agents = [self._lost_agents.popleft() for _ in range(len(self._lost_agents))]
        for span in spans:
            if (note := self._notes.pop(weakref.ref(span), None)) is None:
                lineages.append(None)
                continue
            scope, snapshot, finished = note
            agents += (each.serial for each in finished)
            lineages.append(None if snapshot is None else scopes.lineage_of(scope, span, snapshot))
            if lineage := lineages[-1]:
                if lineage.facts[0].agent is not None and not scope.unfinished:
                    agents.append(scope.serial)
                self._watch_nearest_agent(scope, lineage)
        return lineages, agents

    def mark(self, current: object, session: object, ambient_session: object, time: int) -> None:
        """Mark `session`, or else the owner of the current span, which may be absent, unsampled or over."""
        try:
            if session is None and isinstance(current, ReadableSpan):
                scope = self.scopes.find(current.context) or self.scopes.start(current)
                scope.marks = merged(scope.marks, (time,))
                if not self._apply_marks(scope, current).is_root:
                    return
            self._places.mark_session(ambient_session if session is None else session, time)
        except Exception as error:
            self._problems.unexpected("a compaction mark was lost", error)

    def _on_event(self, context: SpanContext, event: Event) -> None:
        try:
            if is_mark(event.name) and (scope := self.scopes.find(context)) and (span := scope()):
                if (session := (event.attributes or {}).get("session.id")) is not None:
                    self._places.mark_session(session, event.timestamp)
                else:
                    scope.marks = merged(scope.marks, (event.timestamp,))
                    self._apply_marks(scope, span)
        except Exception as error:
            self._problems.unexpected("a compaction mark was lost", error)

    def _apply_marks(self, scope: Scope, span: ReadableSpan) -> Place:
        lineage = scopes.lineage_of(scope, span, scopes.snapshot_of(scope))
        return self._places.mark_span(view(span), lineage, scope.marks)

    def _watch_nearest_agent(self, scope: Scope, lineage: Lineage) -> None:
        for facts in lineage.facts:
            if facts.agent is not None:
                if not scope.is_watched:
                    scope.is_watched = True
                    weakref.finalize(scope, self._lost_agents.append, scope.serial).atexit = False
                return
            scope = scope.parent or scope
