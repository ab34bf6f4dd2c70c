"""Each live span under its parent.

It follows span parents, never threads or context variables. This runs on the application's threads for
every span, so it takes no lock and does little.
"""

import weakref
from collections.abc import Callable, Hashable
from itertools import count
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import SpanContext

from freshspan.conventions.kinds import Facts, facts_of
from freshspan.engine.marks import Times
from freshspan.sdk import private
from freshspan.spans.ancestry import MAX_DEPTH, Lineage, tenant_of

_next_serial: Callable[[], int] = count().__next__


class Scope(weakref.ref[ReadableSpan]):
    """A weak reference to a span, with what its descendants need to know of it. It holds no content.

    Most spans leave most of this as it is, so the defaults are the class's.
    """

    #: Its two keys in `Scopes`.
    identity: int
    ids: tuple[int, int]
    serial: int
    parent: "Scope | None" = None
    depth = 0
    ended = False
    #: What the span said of itself when it was last read. Most spans without children never are.
    facts: Facts | None = None
    #: As it was when the span was first read. It only tells agents apart, so a later name is ignored.
    name = ""
    #: Nonzero while this span or any span below it is open: one for itself, and one for each such child.
    unfinished = 1
    #: The parent, unless it was finished before this span began.
    waiting: "Scope | None" = None
    #: The marks made on this span.
    marks: Times = ()
    #: True if it has a local parent that was never seen.
    is_orphan = False
    #: For an agent that has ledgers, what releases them if its end is never exported.
    on_collected: Any = None

    def read_facts(self) -> Facts:
        if not self.ended and (span := self()) is not None:
            self.name = self.name or span.name
            self.facts = facts_of(self.name, private.attributes_of(span))
        return self.facts or Facts()

    def lineage(self) -> Lineage:
        """The span and its ancestors as they are now. Open ones may yet change their kind or session."""
        ids: list[Hashable] = [self.serial]
        facts, scope = [self.read_facts()], self
        while scope.parent:
            scope = scope.parent
            ids.append(scope.serial)
            facts.append(scope.read_facts())
        return Lineage(ids, facts, not scope.is_orphan)

    def end(self) -> tuple["Scope", ...]:
        """Note that the span has ended. Return the agents of which it was the last open span."""
        self.ended = True
        agents: tuple[Scope, ...] = ()
        closing: Scope | None = self
        while closing:
            closing.unfinished -= 1
            if closing.unfinished:
                break
            if closing.facts and closing.facts.agent is not None:
                agents += (closing,)
            closing = closing.waiting
        return agents


class Scopes:
    def __init__(self) -> None:
        # By the identity of the span's context, because programs that seed `random` repeat ids, and by
        # ids for a parent whose context was rebuilt.
        self._scopes: dict[Hashable, Scope] = {}
        self._on_collected = self._forget

    def __len__(self) -> int:
        return len(set(map(id, list(self._scopes.values()))))

    def start(self, span: ReadableSpan) -> Scope:
        """Note a span under its parent. It is forgotten when the span object is."""
        scope, context = Scope(span, self._on_collected), span.context
        scope.serial = _next_serial()
        scope.identity = identity = id(context)
        # The trace id and span id, which are far quicker to read so than by name.
        scope.ids = ids = context[:2]
        self._scopes[identity] = self._scopes[ids] = scope
        if (above := span.parent) and (parent := self.find(above)):
            if parent.facts is None:
                # In case it is abandoned before this span ends.
                parent.read_facts()
            if parent.depth == MAX_DEPTH:
                parent = _summary_of(parent, span)
            scope.parent, scope.depth = parent, parent.depth + 1
            if parent.unfinished:
                parent.unfinished += 1
                scope.waiting = parent
        elif above and not above.is_remote:
            scope.is_orphan = True
        return scope

    def find(self, context: SpanContext) -> Scope | None:
        return self._scopes.get(id(context)) or self._scopes.get(context[:2])

    def _forget(self, scope: Scope) -> None:
        self._scopes.pop(scope.identity, None)
        if self._scopes.get(scope.ids) is scope:
            self._scopes.pop(scope.ids, None)


def _summary_of(parent: Scope, child: ReadableSpan) -> Scope:
    """A new top for a chain that has grown too long. It passes on the session and the user alone."""
    lineage, scope = parent.lineage(), Scope(child)
    scope.facts, scope.ended, scope.unfinished = tenant_of(lineage.facts), True, 0
    scope.serial, scope.is_orphan = _next_serial(), not lineage.is_whole
    return scope
