"""The scope stack: each span under its parent.

It follows span parents, never threads or context variables. This runs on the application's threads for
every span, so it takes no lock, and leaves whatever can wait to the thread that exports.
"""

import weakref
from collections.abc import Callable, Hashable, Mapping
from itertools import count
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import SpanContext

from freshspan.conventions.kinds import Facts, facts_of
from freshspan.engine.marks import Times
from freshspan.sdk import private
from freshspan.spans.ancestry import MAX_DEPTH, Lineage, tenant_of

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
    #: The marks made on this span.
    marks: Times = ()
    #: False if it has a local parent that was never seen.
    is_linked = True
    #: Whether the engine is to be told when this agent is collected.
    is_watched = False

    def read_facts(self) -> None:
        if (span := self()) is not None:
            self.name = self.name or span.name
            self.facts = facts_of(self.name, private.attributes_of(span))


#: For each ancestor of a span, nearest first, its facts or else the attributes that give them.
Snapshot = list[Facts | Mapping[str, Any] | None]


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
            if parent.depth == MAX_DEPTH:
                parent = _stand_in(parent, span)
            scope.parent, scope.depth = parent, parent.depth + 1
            if parent.unfinished:
                parent.unfinished += 1
                scope.waiting = parent
        elif above and not above.is_remote:
            scope.is_linked = False
        return scope

    def find(self, context: SpanContext) -> Scope | None:
        return self._scopes.get(id(context)) or self._scopes.get((context.trace_id, context.span_id))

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


def snapshot_of(scope: Scope) -> Snapshot:
    """The ancestors as they are now. The open ones may yet change their kind or session."""
    snapshot: Snapshot = []
    while scope := scope.parent:  # type: ignore[assignment]
        if scope.ended or (span := scope()) is None:
            snapshot.append(scope.facts)
        elif len(attributes := private.attributes_of(span)) <= _FEW_ATTRIBUTES:
            snapshot.append({**attributes})
        else:
            snapshot.append(facts_of(scope.name, attributes))
    return snapshot


def lineage_of(scope: Scope, span: ReadableSpan, snapshot: Snapshot) -> Lineage:
    own = scope.facts if scope.ended else None
    lineage = Lineage([scope.serial], [own or facts_of(scope.name or span.name, private.attributes_of(span))])
    for known in snapshot:
        scope = scope.parent or scope
        lineage.ids.append(scope.serial)
        lineage.facts.append(known if isinstance(known, Facts) else facts_of(scope.name, known or {}))
    lineage.is_whole = scope.is_linked
    return lineage


def _stand_in(parent: Scope, child: ReadableSpan) -> Scope:
    """A new top for a chain that has grown too long. It passes on the session and the user alone."""
    lineage, scope = lineage_of(parent, parent() or child, snapshot_of(parent)), Scope(child)
    scope.facts, scope.ended, scope.unfinished = tenant_of(lineage.facts), True, 0
    scope.serial, scope.is_linked = _next_serial(), lineage.is_whole
    return scope
