"""Where stored spans stand among each other: whose call this is, and who delegated it."""

from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from freshspan.conventions.kinds import Facts, Kind, facts_of
from freshspan.restoring import is_history_span
from freshspan.spans import Span

#: Trace id, span id and start time: a program that seeds `random` repeats its ids on every run.
Key = tuple[int, int, int]
#: Of a resource, what stays the same across the workers and restarts that one conversation outlasts.
_SERVICE_KEYS = ("service.name", "openinference.project.name")


def key_of(span: Span) -> Key:
    return span.trace_id, span.span_id, span.start_time


class Scope(NamedTuple):
    """Calls of different scopes never belong to one conversation."""

    service: tuple[str, ...]
    user: str | None
    session: str | None
    #: The span inside which another conversation waits for this one: a tool's, a call's or an agent's.
    delegator: Key | None


class Place(NamedTuple):
    scope: Scope
    #: The nearest agent span, and its name.
    agent: Key | None
    agent_name: str | None


class Tree:
    def __init__(self, spans: Iterable[Span]) -> None:
        self.spans = {key_of(span): span for span in spans if not is_history_span(span)}
        self._starts: dict[tuple[int, int], list[int]] = {}
        for trace_id, span_id, start in sorted(self.spans):
            self._starts.setdefault((trace_id, span_id), []).append(start)
        self._facts = {key: facts_of(span.name, span.attributes) for key, span in self.spans.items()}
        #: The model calls, in the order in which they started.
        self.calls = sorted(
            (span for key, span in self.spans.items() if self._facts[key].kind is Kind.CALL),
            key=lambda span: (span.start_time, span.end_time, key_of(span)),
        )
        self._calling_agents = {self._nearest_agent(key_of(span)) for span in self.calls}

    def ancestors(self, key: Key) -> Iterator[Key]:
        """The nearest first. Stored ids may form a loop."""
        seen = {key}
        while (parent := self.spans[key].parent_id) and (starts := self._starts.get((key[0], parent))):
            key = (key[0], parent, starts[max(bisect(starts, key[2]) - 1, 0)])
            if key in seen:
                return
            seen.add(key)
            yield key

    def enclosing_call(self, span: Span) -> Span | None:
        """The span's parent, if that is a model call too."""
        parent = next(self.ancestors(key_of(span)), None)
        return self.spans[parent] if parent and self._facts[parent].kind is Kind.CALL else None

    def place(self, span: Span) -> Place:
        key = key_of(span)
        line = [self._facts[each] for each in (key, *self.ancestors(key))]
        scope = Scope(
            tuple(str(span.origin.resource.get(name, "")) for name in _SERVICE_KEYS),
            _nearest(line, "user"),
            _nearest(line, "session"),
            self._delegator(key),
        )
        agent = self._nearest_agent(key)
        return Place(scope, agent, self._facts[agent].agent if agent else None)

    def _nearest_agent(self, key: Key) -> Key | None:
        return next((each for each in self.ancestors(key) if self._facts[each].kind is Kind.AGENT), None)

    def _delegator(self, key: Key) -> Key | None:
        agent = None
        for each in self.ancestors(key):
            kind = self._facts[each].kind
            if kind is Kind.TOOL or (kind is Kind.CALL and agent):
                return each
            if kind is Kind.AGENT:
                # A workflow that only hands over from agent to agent has no conversation of its own.
                if agent and each in self._calling_agents:
                    return agent
                agent = each
        return None


def _nearest(line: Sequence[Facts], fact: str) -> str | None:
    return next((str(value) for facts in line if (value := getattr(facts, fact)) is not None), None)
