"""Follow spans and marks on the application's threads, and leave a note on the spans that matter.

Spans are followed once, however many pipelines export them. Nothing here lets an exception reach the
application.
"""

import weakref
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from openinference.semconv.trace import SpanAttributes
from opentelemetry.sdk.trace import Event, ReadableSpan

from freshspan.conventions.kinds import facts_of
from freshspan.engine import Engine
from freshspan.engine.owners.marks import merged
from freshspan.engine.owners.places import Place, is_mark
from freshspan.engine.problems import Problems
from freshspan.layout.recognising import may_be_genai, may_be_genai_event
from freshspan.sdk import scopes
from freshspan.sdk.plain import plain_name, plain_value
from freshspan.sdk.scopes import Scope
from freshspan.sdk.spans import origin_of
from freshspan.spans import Span
from freshspan.spans.ancestry import Lineage, tenant_of

_NOTE = "_freshspan"
_UNPLACED = "a span's place among its ancestors is unknown"
_UNMARKED = "a compaction mark was lost"


class _Note(Struct):
    """What is known of a span as it ends. It travels on the span's context, which copies of a span share."""

    #: Those that have yet to take it.
    trackers: tuple["Tracker", ...]
    scope: Scope
    ended_span: weakref.ref[ReadableSpan]
    #: None for a span that cannot be bounded.
    lineage: Lineage | None
    finished_agents: tuple[Scope, ...]

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Applications pickle and copy contexts."""
        return tuple, ()


@dataclass
class _Release:
    """Held by an agent's scope alone, so that it reports when that is collected."""

    queue: deque[int] | None
    serial: int

    def __del__(self) -> None:
        if self.queue is not None:
            self.queue.append(self.serial)


class Notes(Struct):
    """What was noted of one batch."""

    #: For each span, if it was followed and may be bounded.
    lineages: list[Lineage | None] = []
    #: The agents that are over once the batch is exported.
    finished_agents: set[int] = set()
    #: The ids of spans that some layer has copied or changed, and so perhaps masked, since they ended.
    rewritten: set[int] = set()


class Tracker:
    """Passes marks and notes on to one engine."""

    def __init__(self, engine: Engine) -> None:
        self.places, self._problems = engine.places, engine.problems
        #: Agents that were never exported: they did not end, or fell out of a full queue.
        self._lost_agents: deque[int] = deque()

    def mark(self, current: object, session: object, ambient_session: object, time: int) -> None:
        """Mark `session`, or else the owner of the current span, which may be absent, unsampled or over."""
        try:
            if session is None and isinstance(current, ReadableSpan):
                scope = scopes.find(current.context) or scopes.start(current)
                scope.marks = merged(scope.marks, (time,))
                if not self.apply_marks(scope, current).is_root:
                    return
            self.places.mark_session(plain_value(ambient_session if session is None else session), time)
        except Exception as error:
            self._problems.unexpected(_UNMARKED, error)

    def apply_marks(self, scope: Scope, span: ReadableSpan) -> Place:
        trace_id = span.context.trace_id if span.context else 0
        return self.places.mark_span(origin_of(span), trace_id, scope.lineage(), scope.marks)

    def take_notes(self, spans: Sequence[Span]) -> Notes:
        notes = Notes()
        while self._lost_agents:
            # Another thread may take the last one first.
            with suppress(IndexError):
                notes.finished_agents.add(self._lost_agents.popleft())
        for span in spans:
            note = self._take_note(span)
            lineage = _as_exported(note.lineage, note.scope, span) if note and note.lineage else None
            notes.lineages.append(lineage)
            if not note:
                continue
            if lineage is not note.lineage or note.ended_span() is not span.original:
                notes.rewritten.add(span.span_id)
            if lineage and (agent := _nearest_agent(note.scope, lineage)):
                # A call may begin after its agent has ended.
                notes.finished_agents.discard(agent.serial)
                releases = agent.releases = agent.releases or {}
                if id(self) not in releases:
                    releases[id(self)] = _Release(self._lost_agents, agent.serial)
            for agent in note.finished_agents:
                notes.finished_agents.add(agent.serial)
                if agent.releases and (release := agent.releases.pop(id(self), None)):
                    release.queue = None
        return notes

    def _take_note(self, span: Span) -> _Note | None:
        held = getattr(span.original.context, "__dict__", {})
        note = held.get(_NOTE)
        if type(note) is not _Note or self not in note.trackers:
            return None
        if len(note.trackers) == 1:
            held.pop(_NOTE, None)
        else:
            note.trackers = tuple(other for other in note.trackers if other is not self)
        return note


def on_start(span: ReadableSpan, problems: Problems) -> None:
    try:
        scopes.start(span)
    except Exception as error:
        problems.unexpected(_UNPLACED, error)


def on_end(span: Any, trackers: tuple[Tracker, ...], problems: Problems) -> None:
    try:
        if (scope := scopes.find(span._context)) is None or scope.ended:
            return
        lineage, attributes = None, getattr(span._attributes, "_dict", span._attributes)
        if scope.has_notable_event or may_be_genai(attributes):
            lineage = scope.lineage()
        elif scope.facts:
            scope.read_facts()
        finished = scope.end()
        if scope.marks:
            # Only now may it be known whose they are.
            for tracker in trackers:
                tracker.apply_marks(scope, span)
        if lineage or finished:
            vars(span._context)[_NOTE] = _Note(trackers, scope, weakref.ref(span), lineage, finished)
    except Exception as error:
        problems.unexpected(_UNPLACED, error)


def is_notable(event: Event) -> bool:
    name = plain_name(event.name)
    # The SDK's own mapping copies itself to be iterated over.
    attributes = getattr(event._attributes, "_dict", event._attributes) or {}
    return may_be_genai_event(name, attributes) or is_mark(name)


def on_notable_event(span: Any, event: Event, trackers: tuple[Tracker, ...], problems: Problems) -> None:
    try:
        if scope := scopes.find(span.context):
            scope.has_notable_event = True
        if not is_mark(plain_name(event.name)):
            return
        if (session := (event.attributes or {}).get(SpanAttributes.SESSION_ID)) is not None:
            for tracker in trackers:
                tracker.places.mark_session(plain_value(session), event.timestamp)
        elif scope:
            scope.marks = merged(scope.marks, (event.timestamp,))
            for tracker in trackers:
                tracker.apply_marks(scope, span)
    except Exception as error:
        problems.unexpected(_UNMARKED, error)


def _nearest_agent(scope: Scope, lineage: Lineage) -> Scope | None:
    for facts in lineage.facts:
        if facts.agent is not None:
            return scope
        scope = scope.parent or scope
    return None


def _as_exported(lineage: Lineage, scope: Scope, span: Span) -> Lineage:
    """Go by the span as it is now. But a session or user that was masked still keeps tenants apart."""
    then, now = lineage.facts[0], facts_of(scope.name, span.attributes)
    if now == then:
        return lineage
    own = replace(tenant_of((then, now)), kind=now.kind, agent=now.agent)
    return replace(lineage, facts=[own, *lineage.facts[1:]])
