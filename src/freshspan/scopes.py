"""The scope stack: whose conversation a span belongs to, and which marks reach it.

It follows span parents, never threads or context variables. A scope refers to its span weakly and
holds none of its content. This runs on the application's threads, and takes no lock.
"""

import weakref
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import partial
from hashlib import blake2b
from itertools import count
from typing import Any

from openinference.semconv.trace import SpanAttributes
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.trace import SpanContext

from freshspan import _sdk
from freshspan.frameworks import MARK_EVENTS
from freshspan.kinds import Facts, facts_of
from freshspan.marks import Epoch, MarkTable, Times, epoch_of, merged
from freshspan.options import Options

#: The share of `max_state_bytes` that marks may take.
MARKS_SHARE = 1 / 16

_ROOT = "root"
_MAX_OWNERS_PER_AGENT = 64


@dataclass(eq=False)
class Scope:
    """What is known of one span, for as long as it or a descendant may need it."""

    parent: "Scope | None"
    facts: Facts
    #: Set while the span is open, when its facts may still change.
    span: "weakref.ref[ReadableSpan] | None" = None
    serial: int = field(default_factory=count().__next__)

    # Most spans never set these, so they are left out of `__init__`.
    open_children = 0
    #: Whether ledgers were opened that end with this agent.
    is_owner = False
    #: The marks among the span's events, and those that apply to the calls below it.
    own_marks: Times = field(default=(), init=False)
    marks: Times = field(default=(), init=False)
    #: For an agent, the latest owners of its calls that outlive it.
    owners: tuple[bytes, ...] = field(default=(), init=False)

    def current_facts(self) -> Facts:
        span = self.span() if self.span else None
        if span is not None:
            self.facts = facts_of(span.name, _sdk.attributes_of(span))
        return self.facts


@dataclass(slots=True)
class Place:
    """Where a span stood when it ended."""

    owner: bytes
    #: The session and `user.id`, as attributes.
    tenant: dict[str, Any]
    #: The agent whose life bounds the owner's, if there is one.
    agent: Scope | None
    #: Under the implicit root, strangers share one owner.
    is_root: bool
    epoch: Epoch = field(default_factory=Epoch)


@dataclass(slots=True)
class _Ancestry:
    session_key: str | None = None
    session: Any = None
    user: Any = None
    agent: Scope | None = None
    agent_names: tuple[str, ...] = ()
    #: The marks on the way up to the nearest agent.
    marks: Times = ()


class Scopes:
    def __init__(self, options: Options) -> None:
        self._per_trace = options.share_within == "trace"
        self._agent_first = options.window == "lossy"
        self._marks = MarkTable(int(options.max_state_bytes * MARKS_SHARE))
        # By the identity of the span's context, because programs that seed `random` repeat ids, and by
        # ids for a parent whose context was rebuilt.
        self._scopes: dict[Hashable, Scope] = {}
        self._watches: dict[int, weakref.ref[ReadableSpan]] = {}
        self._resource: tuple[Resource | None, str] = (None, "")

    def start(self, span: ReadableSpan) -> None:
        """Note a span under its parent. It is forgotten when the span object is."""
        context, watch = span.context, weakref.ref(span, partial(self._forget, span.context))
        scope = Scope(self._find(span.parent), facts_of(span.name, _sdk.attributes_of(span)), watch)
        if scope.parent:
            scope.parent.open_children += 1
        self._scopes[id(context)] = self._scopes[context.trace_id, context.span_id] = scope
        self._watches[id(context)] = watch
        _sdk.watch_events(span, self._on_event)
        self._note_marks(scope, span)

    def end(self, span: ReadableSpan) -> Scope:
        """Read a span's final facts and marks. It need not have been seen to start."""
        scope = self._find(span.context)
        if scope is None:
            scope = self._unseen(span)
            self._note_marks(scope, span)
            return scope
        if scope.span and scope.parent:
            scope.parent.open_children -= 1
        scope.span, scope.facts = None, facts_of(span.name, _sdk.attributes_of(span))
        if scope.own_marks:
            # Only now may it be known whose they are.
            self._apply_marks(scope, span)
        return scope

    def place(self, scope: Scope, span: ReadableSpan) -> Place:
        """The owner of an ended span, and the epoch in which the span began."""
        ancestry = _ancestry(scope)
        place = self._place(ancestry, span)
        marks = [ancestry.marks]
        if place.agent:
            place.agent.is_owner = True
        else:
            if ancestry.marks:
                self._marks.add(place.owner, ancestry.marks)
            if (agent := ancestry.agent) and place.owner not in agent.owners:
                agent.owners = (*agent.owners[1 - _MAX_OWNERS_PER_AGENT :], place.owner)
            marks.append(self._marks.get(place.owner))
        if ancestry.session is not None:
            marks.append(self._marks.get(_session_target(ancestry.session)))
        elif place.is_root:
            marks.append(self._marks.get(_ROOT))
        place.epoch = epoch_of(span.start_time or 0, marks)
        return place

    def mark_session(self, session: object, time: int) -> None:
        self._marks.add(_session_target(session), (time,))

    def mark_current(self, span: object, ambient_session: object, time: int) -> None:
        """Mark the owner of the current span, which may be absent, unsampled or over."""
        if isinstance(span, ReadableSpan):
            scope = self._find(span.context) or self._unseen(span)
            scope.own_marks = merged(scope.own_marks, (time,))
            ancestry = self._apply_marks(scope, span)
            if ancestry.session is not None or ancestry.agent:
                return
        self._marks.add(_ROOT if ambient_session is None else _session_target(ambient_session), (time,))

    def _unseen(self, span: ReadableSpan) -> Scope:
        """For a span whose start was not seen. Its calls do not know of it, so it cannot be their agent."""
        return Scope(
            self._find(span.parent), facts_of(span.name, _sdk.attributes_of(span))._replace(agent=None)
        )

    def _find(self, context: SpanContext | None) -> Scope | None:
        if context is None:
            return None
        return self._scopes.get(id(context)) or self._scopes.get((context.trace_id, context.span_id))

    def _forget(self, context: SpanContext, _watch: object) -> None:
        self._watches.pop(id(context), None)
        scope, ids = self._scopes.pop(id(context), None), (context.trace_id, context.span_id)
        if self._scopes.get(ids) is scope:
            self._scopes.pop(ids, None)

    def _on_event(self, context: SpanContext, event: Event) -> None:
        if _is_mark(event) and (scope := self._find(context)) and scope.span and (span := scope.span()):
            self._note_mark(scope, span, event)

    def _note_marks(self, scope: Scope, span: ReadableSpan) -> None:
        for event in filter(_is_mark, _sdk.events_of(span)):
            self._note_mark(scope, span, event)

    def _note_mark(self, scope: Scope, span: ReadableSpan, event: Event) -> None:
        session = (event.attributes or {}).get(SpanAttributes.SESSION_ID)
        if session is not None:
            self.mark_session(session, event.timestamp)
        else:
            scope.own_marks = merged(scope.own_marks, (event.timestamp,))
            self._apply_marks(scope, span)

    def _apply_marks(self, scope: Scope, span: ReadableSpan) -> _Ancestry:
        ancestry = _ancestry(scope)
        place = self._place(ancestry, span)
        if place.agent is None:
            self._marks.add(place.owner, scope.own_marks)
        # The calls nearby may have a session that the marked span lacks.
        if home := ancestry.agent or (scope if place.is_root else None):
            home.marks = merged(home.marks, scope.own_marks)
            for owner in home.owners:
                self._marks.add(owner, scope.own_marks)
        return ancestry

    def _place(self, ancestry: _Ancestry, span: ReadableSpan) -> Place:
        tenant = {} if ancestry.user is None else {SpanAttributes.USER_ID: ancestry.user}
        agent = ancestry.agent
        if ancestry.session_key:
            tenant[ancestry.session_key] = ancestry.session
            agent = agent if self._agent_first else None
        parts = (
            self._resource_key(span.resource),
            ancestry.user,
            ancestry.session,
            agent.serial if agent else ancestry.agent_names,
            span.context.trace_id if self._per_trace else None,
        )
        return Place(_digest(parts), tenant, agent, agent is None and ancestry.session is None)

    def _resource_key(self, resource: Resource) -> str:
        known, key = self._resource
        if known is not resource:
            key = _digest((sorted(resource.attributes.items()), resource.schema_url)).hex()
            self._resource = (resource, key)
        return key


def _ancestry(start: Scope) -> _Ancestry:
    found = _Ancestry()
    scope: Scope | None = start
    while scope:
        facts = scope.current_facts()
        if found.session is None:
            found.session_key, found.session = facts.session_key, facts.session
        if found.user is None:
            found.user = facts.user
        if scope.marks and found.agent is None:
            found.marks = merged(found.marks, scope.marks)
        if facts.agent is not None:
            found.agent = found.agent or scope
            found.agent_names += (facts.agent,)
        scope = scope.parent
    return found


def _is_mark(event: Event) -> bool:
    return str(event.name).lower() in MARK_EVENTS


def _session_target(session: object) -> bytes:
    return _digest(str(session))


def _digest(value: object) -> bytes:
    """Ids of any length as 16 bytes. This keeps tenants apart, so the hash is a cryptographic one."""
    return blake2b(repr(value).encode(), digest_size=16).digest()
