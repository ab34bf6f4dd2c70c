"""Each live span under its parent.

It follows span parents, never threads or context variables. This runs on the application's threads for
every span, so it takes no lock and does little.
"""

import weakref
from collections.abc import Callable, Hashable
from itertools import count
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import SpanContext

from freshspan.conventions.kinds import Facts, facts_of
from freshspan.engine.owners.marks import Times
from freshspan.sdk import private
from freshspan.sdk.plain import plain_name, plain_value
from freshspan.spans.ancestry import MAX_DEPTH, Lineage, tenant_of

_next_serial: Callable[[], int] = count().__next__
#: By the identity of the span's context, because programs that seed `random` repeat ids, and by ids for a
#: parent whose context was rebuilt.
_scopes: "dict[Hashable, Scope]" = {}


class Scope(Struct, eq=False):
    """What a span's descendants need to know of it. It holds no content, and does not keep the span alive."""

    span: weakref.ref[ReadableSpan]
    serial: int
    parent: "Scope | None" = None
    depth: int = 0
    #: The parent, unless it was finished before this span began.
    waiting: "Scope | None" = None
    #: True if it has a local parent that was never seen.
    is_orphan: bool = False
    ended: bool = False
    #: Nonzero while this span or any span below it is open: one for itself, and one for each such child.
    unfinished: int = 1
    #: What the span said of itself when it was last read. Most spans without children never are.
    facts: Facts | None = None
    #: As it was when the span was first read. It only tells agents apart, so a later name is ignored.
    name: str = ""
    #: Whether it has a mark or a GenAI event, and the times of the marks on it.
    has_notable_event: bool = False
    marks: Times = ()
    #: For an agent, what releases its ledgers in each pipeline if its end is never exported.
    releases: dict[int, Any] | None = None

    def read_facts(self) -> Facts:
        if not (self.ended and self.facts) and (span := self.span()) is not None:
            self.name = self.name or plain_name(span.name)
            self.facts = _with_plain_tenant(facts_of(self.name, private.attributes_of(span)))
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


def _with_plain_tenant(facts: Facts) -> Facts:
    """A session or user that is an enum member must be the same one as its plain value."""
    session, user = plain_value(facts.session), plain_value(facts.user)
    if session is facts.session and user is facts.user:
        return facts
    return replace(facts, session=session, user=user)


class _SpanReference(weakref.ref[ReadableSpan]):
    """A weak reference that knows its two keys in `_scopes`."""

    __slots__ = ("identity", "ids")
    identity: int
    ids: Hashable


def start(span: Any) -> Scope:
    """Note one of the SDK's spans under its parent. It is forgotten when the span object is."""
    context, above = span._context, span._parent
    entry = _SpanReference(span, _forget)
    entry.identity = id(context)
    entry.ids = _ids_of(context)
    if above and (parent := find(above)):
        if parent.facts is None:
            # In case it is abandoned before this span ends.
            parent.read_facts()
        if parent.depth == MAX_DEPTH:
            parent = _summary_of(parent, entry)
        scope = Scope(entry, _next_serial(), parent, parent.depth + 1)
        if parent.unfinished:
            parent.unfinished += 1
            scope.waiting = parent
    else:
        scope = Scope(entry, _next_serial())
        scope.is_orphan = bool(above) and not above.is_remote
    _scopes[entry.identity] = _scopes[entry.ids] = scope
    return scope


def find(context: SpanContext) -> Scope | None:
    return _scopes.get(id(context)) or _scopes.get(_ids_of(context))


def _ids_of(context: SpanContext) -> Hashable:
    """The trace id and the span id. A context is a tuple that begins with them."""
    return context[:2]


def _forget(entry: _SpanReference, scopes: dict[Hashable, Scope] = _scopes) -> None:
    # `scopes` is bound here, since spans are also collected while the interpreter clears this module.
    if scopes.pop(entry.identity, None) is scopes.get(entry.ids):
        scopes.pop(entry.ids, None)


def _summary_of(parent: Scope, child: _SpanReference) -> Scope:
    """A new top for a chain that has grown too long. It passes on the session and the user alone."""
    lineage = parent.lineage()
    facts, is_orphan = tenant_of(lineage.facts), not lineage.is_whole
    return Scope(child, _next_serial(), is_orphan=is_orphan, ended=True, unfinished=0, facts=facts)
