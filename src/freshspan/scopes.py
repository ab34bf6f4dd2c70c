"""The scope stack: each span under its parent.

It follows span parents, never threads or context variables. This runs on the application's threads for
every span, so it takes no lock, and leaves whatever can wait to the thread that exports.
"""

import weakref
from collections.abc import Callable, Hashable, Mapping
from itertools import count
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import SpanContext

from freshspan import _sdk
from freshspan.kinds import Facts, Kind, facts_of
from freshspan.marks import ALWAYS, Epoch, Times

#: A task that schedules itself makes each span a child of the last, without end.
_MAX_DEPTH = 200
#: Up to this many attributes are quicker to copy than to interpret.
_FEW_ATTRIBUTES = 64

_next_serial: Callable[[], int] = count().__next__


class Scope(weakref.ref[ReadableSpan]):
    """A weak reference to a span, with what its descendants need to know of it. It holds no content.

    Most spans leave most of this as it is, so the defaults are the class's.
    """

    #: Held, so that its `id` is not used again.
    context: SpanContext
    ids: tuple[int, int]
    serial: int
    parent: "Scope | None" = None
    depth = 0
    ended = False
    #: Read only for a span that has children.
    facts: Facts | None = None
    #: As it was when the first child began. It only tells agents apart, so it is not read again.
    name = ""
    #: 1 for the span until it ends, and 1 for each child of which this is not yet 0.
    unfinished = 1
    #: The parent, unless it was finished before this span began.
    waiting: "Scope | None" = None
    #: The marks among the span's events, and those that apply to the calls below it.
    own_marks: Times = ()
    marks: Times = ()
    #: For an agent, the latest owners of its calls that outlive it.
    owners: tuple[bytes, ...] = ()

    def read_facts(self) -> None:
        if (span := self()) is not None:
            self.name = self.name or span.name
            self.facts = facts_of(self.name, _sdk.attributes_of(span))


#: For each ancestor of a span, nearest first, its facts or else the attributes that give them.
Lineage = list[Facts | Mapping[str, Any] | None]


class Ancestry(Struct):
    """What a span says of itself, or else inherits."""

    tenant: Facts
    agent: Scope | None
    agent_names: tuple[str, ...]
    #: The marks on the way up to the nearest agent.
    marks: list[Times]


class Place(Struct):
    """Where a span stood when it ended."""

    owner: bytes
    #: The session and `user.id`, as attributes.
    tenant: dict[str, Any]
    #: The agent whose life bounds the owner's, if there is one.
    agent: Scope | None
    #: Under the implicit root, strangers share one owner.
    is_root: bool
    epoch: Epoch = ALWAYS
    kind: Kind = Kind.OTHER


class Scopes:
    def __init__(self) -> None:
        # By the identity of the span's context, because programs that seed `random` repeat ids, and by
        # ids for a parent whose context was rebuilt.
        self._scopes: dict[Hashable, Scope] = {}

    def __len__(self) -> int:
        return len(set(map(id, list(self._scopes.values()))))

    def start(self, span: ReadableSpan) -> Scope:
        """Note a span under its parent. It is forgotten when the span object is."""
        scope = Scope(span, self._forget)
        scope.context = context = span.context
        scope.serial = _next_serial()
        scope.ids = ids = (context.trace_id, context.span_id)
        self._scopes[id(context)] = self._scopes[ids] = scope
        if (above := span.parent) and (parent := self.find(above)):
            if parent.facts is None:
                # In case it is abandoned before this span ends.
                parent.read_facts()
            if parent.depth == _MAX_DEPTH:
                parent = _stand_in(parent, span)
            scope.parent, scope.depth = parent, parent.depth + 1
            if parent.unfinished:
                parent.unfinished += 1
                scope.waiting = parent
        return scope

    def find(self, context: SpanContext) -> Scope | None:
        return self._scopes.get(id(context)) or self._scopes.get((context.trace_id, context.span_id))

    def unseen(self, span: ReadableSpan) -> Scope:
        """For a span whose start was not seen. Its calls do not know of it, so it cannot be their agent."""
        scope = _finished(span, replace(facts_of(span.name, _sdk.attributes_of(span)), agent=None))
        scope.parent = self.find(span.parent) if span.parent else None
        return scope

    def _forget(self, scope: Scope) -> None:
        self._scopes.pop(id(scope.context), None)
        if self._scopes.get(scope.ids) is scope:
            self._scopes.pop(scope.ids, None)


def end(scope: Scope) -> tuple[Scope, ...]:
    """Note that a span has ended. Return the agents with children of which it was the last open span."""
    if scope.ended:
        return ()
    if scope.facts is not None:
        scope.read_facts()
    scope.ended = True
    agents: tuple[Scope, ...] = ()
    closing: Scope | None = scope
    while closing:
        closing.unfinished -= 1
        if closing.unfinished:
            break
        if closing.facts and closing.facts.agent is not None:
            agents += (closing,)
        closing = closing.waiting
    return agents


def lineage_of(scope: Scope) -> Lineage:
    """The ancestors as they are now. The open ones may yet change their kind or session."""
    lineage: Lineage = []
    while scope := scope.parent:  # type: ignore[assignment]
        if scope.ended or (span := scope()) is None:
            lineage.append(scope.facts)
        elif len(attributes := _sdk.attributes_of(span)) <= _FEW_ATTRIBUTES:
            lineage.append({**attributes})
        else:
            lineage.append(facts_of(scope.name, attributes))
    return lineage


def ancestry_of(scope: Scope, span: ReadableSpan, lineage: Lineage) -> Ancestry:
    own = (scope.facts if scope.ended else None) or facts_of(
        scope.name or span.name, _sdk.attributes_of(span)
    )
    session_key = session = user = agent = None
    names: tuple[str, ...] = ()
    marks = []
    for known in (own, *lineage):
        facts = known if isinstance(known, Facts) else facts_of(scope.name, known or {})
        if session is None:
            session_key, session = facts.session_key, facts.session
        if user is None:
            user = facts.user
        if scope.marks and agent is None:
            marks.append(scope.marks)
        if facts.agent is not None:
            agent = agent or scope
            names += (facts.agent,)
        scope = scope.parent or scope
    return Ancestry(Facts(session_key=session_key, session=session, user=user), agent, names, marks)


def _stand_in(parent: Scope, child: ReadableSpan) -> Scope:
    """A new top for a chain that has grown too long. It passes on the session and the user alone."""
    return _finished(child, ancestry_of(parent, parent() or child, lineage_of(parent)).tenant)


def _finished(span: ReadableSpan, facts: Facts) -> Scope:
    scope = Scope(span)
    scope.facts, scope.ended, scope.unfinished = facts, True, 0
    return scope
