"""What the application's threads do: follow spans and marks, and leave a note on the spans that matter.

Nothing here lets an exception reach the application.
"""

import weakref
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from openinference.semconv.trace import SpanAttributes
from opentelemetry.sdk.trace import Event, ReadableSpan

from freshspan.conventions.kinds import facts_of, is_genai
from freshspan.engine import Engine
from freshspan.engine.marks import merged
from freshspan.engine.places import Place, is_mark
from freshspan.sdk.scopes import Scope, Scopes
from freshspan.sdk.spans import view
from freshspan.spans import Span
from freshspan.spans.ancestry import Lineage, tenant_of

_UNPLACED = "a span's place among its ancestors is unknown"

#: Keys that were seen on spans that are not GenAI. Looking them up is ten times quicker than judging them.
_ordinary_keys: set[str] = set()
_MAX_ORDINARY_KEYS = 2000


class _Note(Struct):
    """What is known of a span as it ends. It travels on the span's context, which copies of a span share."""

    scope: Scope
    ended_span: weakref.ref[ReadableSpan]
    #: None for a span that cannot be bounded.
    lineage: Lineage | None
    finished_agents: tuple[Scope, ...]

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Applications pickle and copy contexts."""
        return tuple, ()


class _Release:
    """Held by an agent's scope alone, so that it reports when that is collected."""

    def __init__(self, queue: deque[int] | None, serial: int) -> None:
        self.queue, self.serial = queue, serial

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
    def __init__(self, engine: Engine) -> None:
        self.scopes, self._places, self._problems = Scopes(), engine.places, engine.problems
        self._note_key = f"_freshspan_{id(self)}"
        #: Agents that were never exported: they did not end, or fell out of a full queue.
        self._lost_agents: deque[int] = deque()

    def on_start(self, span: ReadableSpan) -> None:
        try:
            self.scopes.start(span)
        except Exception as error:
            self._problems.unexpected(_UNPLACED, error)

    def on_end(self, span: Any) -> None:
        try:
            if (scope := self.scopes.find(span._context)) is None or scope.ended:
                return
            lineage, attributes = None, getattr(span._attributes, "_dict", span._attributes)
            if scope.has_notable_event or not (
                _ordinary_keys.issuperset(attributes) or _is_ordinary(attributes)
            ):
                lineage = scope.lineage()
            elif scope.facts:
                scope.read_facts()
            finished = scope.end()
            if scope.marks:
                # Only now may it be known whose they are.
                self._apply_marks(scope, span)
            if lineage or finished:
                vars(span.context)[self._note_key] = _Note(scope, weakref.ref(span), lineage, finished)
        except Exception as error:
            self._problems.unexpected(_UNPLACED, error)

    def on_notable_event(self, span: ReadableSpan, event: Event) -> None:
        try:
            if scope := self.scopes.find(span.context):
                scope.has_notable_event = True
            if not is_mark(event.name):
                return
            if (session := (event.attributes or {}).get(SpanAttributes.SESSION_ID)) is not None:
                self._places.mark_session(session, event.timestamp)
            elif scope:
                scope.marks = merged(scope.marks, (event.timestamp,))
                self._apply_marks(scope, span)
        except Exception as error:
            self._problems.unexpected("a compaction mark was lost", error)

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

    def take_notes(self, spans: Sequence[Span]) -> Notes:
        notes = Notes()
        with suppress(IndexError):
            while self._lost_agents:
                notes.finished_agents.add(self._lost_agents.popleft())
        for span in spans:
            note = getattr(span.original.context, "__dict__", {}).pop(self._note_key, None)
            notes.lineages.append(note.lineage if note else None)
            if not note:
                continue
            if lineage := note.lineage:
                if _take_in_changes(lineage, note.scope, span) or note.ended_span() is not span.original:
                    notes.rewritten.add(span.span_id)
                if agent := _nearest_agent(note.scope, lineage):
                    # A call may begin after its agent has ended.
                    notes.finished_agents.discard(agent.serial)
                    agent.on_collected = agent.on_collected or _Release(self._lost_agents, agent.serial)
            for agent in note.finished_agents:
                notes.finished_agents.add(agent.serial)
                if release := agent.on_collected:
                    release.queue = agent.on_collected = None
        return notes

    def _apply_marks(self, scope: Scope, span: ReadableSpan) -> Place:
        return self._places.mark_span(view(span), scope.lineage(), scope.marks)


def is_notable(event: Event) -> bool:
    name = str(event.name)
    return name.startswith("gen_ai.") or is_mark(name)


def _is_ordinary(attributes: Mapping[str, Any]) -> bool:
    if is_genai(attributes):
        return False
    if len(_ordinary_keys) > _MAX_ORDINARY_KEYS:
        _ordinary_keys.clear()
    _ordinary_keys.update(attributes)
    return True


def _nearest_agent(scope: Scope, lineage: Lineage) -> Scope | None:
    for facts in lineage.facts:
        if facts.agent is not None:
            return scope
        scope = scope.parent or scope
    return None


def _take_in_changes(lineage: Lineage, scope: Scope, span: Span) -> bool:
    """Go by the span as it is exported. But a session or user that was masked still keeps tenants apart."""
    then, now = lineage.facts[0], facts_of(scope.name, span.attributes)
    if now == then:
        return False
    lineage.facts[0] = replace(tenant_of((then, now)), kind=now.kind, agent=now.agent)
    return True
