"""Whose conversation a span belongs to, and which marks reach it.

Marks are noted on the application's threads and spans are placed on the one that exports, with no lock.
"""

from hashlib import blake2b

from openinference.semconv.trace import SpanAttributes
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan

from freshspan.frameworks import MARK_EVENTS
from freshspan.marks import MarkTable, epoch_of, merged
from freshspan.options import Options
from freshspan.scopes import Ancestry, Lineage, Place, Scope, ancestry_of, lineage_of

#: The share of `max_state_bytes` that marks may take.
MARKS_SHARE = 1 / 16

_ROOT = b"root"
_MAX_OWNERS_PER_AGENT = 64


def is_mark(event: Event) -> bool:
    return str(event.name).lower() in MARK_EVENTS


class Places:
    def __init__(self, options: Options) -> None:
        self._per_trace = options.share_within == "trace"
        self._agent_first = options.window == "lossy"
        self._marks = MarkTable(int(options.max_state_bytes * MARKS_SHARE))
        self._resource: tuple[Resource | None, bytes] = (None, b"")

    def place(self, scope: Scope, span: ReadableSpan, lineage: Lineage) -> Place:
        """The owner of an ended span, and the epoch in which the span began."""
        ancestry = ancestry_of(scope, span, lineage)
        place, marks = self._place(ancestry, span), ancestry.marks
        if place.agent is None:
            if (agent := ancestry.agent) and place.owner not in agent.owners:
                agent.owners = (*agent.owners[1 - _MAX_OWNERS_PER_AGENT :], place.owner)
                # One that was made just now went to the owners that the agent knew before.
                marks.append(agent.marks)
            for times in marks:
                self._marks.add(place.owner, times)
        if self._marks:
            marks.append(self._marks.get(place.owner))
            if ancestry.tenant.session is not None or place.is_root:
                marks.append(self._marks.get(_session_target(ancestry.tenant.session)))
        if any(marks):
            place.epoch = epoch_of(span.start_time or 0, marks)
        return place

    def note_mark(self, scope: Scope, span: ReadableSpan, event: Event) -> None:
        session = (event.attributes or {}).get(SpanAttributes.SESSION_ID)
        if session is not None:
            self.mark_session(session, event.timestamp)
        else:
            self.mark_span(scope, span, event.timestamp)

    def mark_session(self, session: object, time: int) -> None:
        """Mark every owner of a session or, given None, the implicit roots."""
        self._marks.add(_session_target(session), (time,))

    def mark_span(self, scope: Scope, span: ReadableSpan, time: int) -> Place:
        scope.own_marks = merged(scope.own_marks, (time,))
        return self.apply_marks(scope, span)

    def apply_marks(self, scope: Scope, span: ReadableSpan) -> Place:
        """Give a span's marks to its owner, as far as that is known by now."""
        ancestry = ancestry_of(scope, span, lineage_of(scope))
        place = self._place(ancestry, span)
        if place.agent is None:
            self._marks.add(place.owner, scope.own_marks)
        # The calls nearby may have a session that the marked span lacks.
        if home := ancestry.agent or (scope if place.is_root else None):
            home.marks = merged(home.marks, scope.own_marks)
            for owner in home.owners:
                self._marks.add(owner, scope.own_marks)
        return place

    def _place(self, ancestry: Ancestry, span: ReadableSpan) -> Place:
        facts, agent = ancestry.tenant, ancestry.agent
        tenant = {} if facts.user is None else {SpanAttributes.USER_ID: facts.user}
        if facts.session_key:
            tenant[facts.session_key] = facts.session
            agent = agent if self._agent_first else None
        parts = (
            self._resource_key(span.resource),
            facts.user,
            facts.session,
            agent.serial if agent else ancestry.agent_names,
            span.context.trace_id if self._per_trace else None,
        )
        return Place(_digest(parts), tenant, agent, agent is None and facts.session is None)

    def _resource_key(self, resource: Resource) -> bytes:
        known, key = self._resource
        if known is not resource:
            key = _digest((sorted(resource.attributes.items()), resource.schema_url))
            self._resource = (resource, key)
        return key


def _session_target(session: object) -> bytes:
    return _ROOT if session is None else _digest(str(session))


def _digest(value: object) -> bytes:
    """Ids of any length as 16 bytes. This keeps tenants apart, so the hash is a cryptographic one."""
    return blake2b(repr(value).encode(), digest_size=16).digest()
