"""Where ended spans stand among each other, and what each inherits from its ancestors."""

from bisect import bisect, insort
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator
from itertools import islice
from operator import attrgetter
from typing import Any

from msgspec import Struct

from freshspan.conventions.kinds import Facts, facts_of
from freshspan.spans import Span

#: Trace id, span id and start time: a program that seeds `random` repeats its ids on every run.
SpanKey = tuple[int, int, int]

#: A task that schedules itself makes each span a child of the last, without end. Ancestors beyond this
#: many pass on their session and user, and nothing else.
MAX_DEPTH = 200
#: Of the spans that share one id, this many are checked for a duplicate, and kept under a capacity.
_RECENT_NAMESAKES = 8

_start_time = attrgetter("start_time")


def key_of(span: "Span | Relative") -> SpanKey:
    return span.trace_id, span.span_id, span.start_time


class Lineage(Struct):
    """A span and its ancestors, nearest first."""

    #: Any values that tell spans apart.
    ids: list[Hashable]
    facts: list[Facts]
    #: False if the last one has a local parent that was never seen, which might name a session or a user.
    is_whole: bool = True


def tenant_of(line: Iterable[Facts]) -> Facts:
    """The nearest session and the nearest user."""
    session_key = session = None
    user: Any = None
    for facts in line:
        if session is None:
            session_key, session = facts.session_key, facts.session
        if user is None:
            user = facts.user
    return Facts(session_key=session_key, session=session, user=user)


class Relative(Struct, gc=False):
    """What is kept of a span for its descendants. It holds no content."""

    trace_id: int
    span_id: int
    parent_id: int
    start_time: int
    has_remote_parent: bool
    facts: Facts

    @classmethod
    def of(cls, span: Span) -> "Relative":
        facts = facts_of(span.name, span.attributes)
        return cls(
            span.trace_id, span.span_id, span.parent_id, span.start_time, span.has_remote_parent, facts
        )


class Family:
    """Spans by id, added in any order. With a `capacity`, the ones added first are forgotten."""

    def __init__(self, spans: Iterable[Span] = (), capacity: int | None = None) -> None:
        self._capacity = capacity
        self._by_id: OrderedDict[tuple[int, int], list[Relative]] = OrderedDict()
        self._inherited: dict[SpanKey, tuple[Facts, bool]] = {}
        for span in spans:
            self.add(span)

    def add(self, span: Span) -> Relative:
        relative = Relative.of(span)
        namesakes = self._by_id.setdefault((span.trace_id, span.span_id), [])
        if relative not in namesakes[-_RECENT_NAMESAKES:]:
            insort(namesakes, relative, key=_start_time)
        self._inherited.clear()
        if self._capacity:
            del namesakes[:-_RECENT_NAMESAKES]
            if len(self._by_id) > self._capacity:
                self._by_id.popitem(last=False)
        return relative

    def parent(self, span: Span | Relative) -> Relative | None:
        """Of several spans with the parent's id, the one that began last before this span."""
        namesakes = self._by_id.get((span.trace_id, span.parent_id))
        if not namesakes:
            return None
        return namesakes[max(bisect(namesakes, span.start_time, key=_start_time) - 1, 0)]

    def ancestors(self, span: Span | Relative) -> Iterator[Relative]:
        """The nearest first. Stored ids may form a loop."""
        seen = {key_of(span)}
        while (parent := self.parent(span)) and (key := key_of(parent)) not in seen:
            seen.add(key)
            yield parent
            span = parent

    def inherited(self, span: Span | Relative) -> Facts:
        """The span's session and user: its own, else its nearest ancestor's."""
        return self._inherit(span if isinstance(span, Relative) else Relative.of(span))[0]

    def lineage(self, span: Span | Relative) -> Lineage:
        line = [span if isinstance(span, Relative) else Relative.of(span)]
        line += islice(self.ancestors(span), MAX_DEPTH)
        lineage = Lineage(list(map(key_of, line)), [each.facts for each in line], is_local_root(line[-1]))
        if len(line) > MAX_DEPTH:
            lineage.facts[-1], lineage.is_whole = self._inherit(line[-1])
        return lineage

    def _inherit(self, span: Relative) -> tuple[Facts, bool]:
        """Also whether all ancestors were seen. Answers are kept, so that a long chain is walked once."""
        line = [span]
        for ancestor in self.ancestors(span):
            if known := self._inherited.get(key_of(ancestor)):
                break
            line.append(ancestor)
        else:
            known = Facts(), is_local_root(line[-1])
        for each in reversed(line):
            above, is_whole = known
            known = tenant_of((each.facts, above)), is_whole
            self._inherited[key_of(each)] = known
        return known


def is_local_root(span: Span | Relative) -> bool:
    """Whether it has no parent in its own process."""
    return not span.parent_id or span.has_remote_parent
