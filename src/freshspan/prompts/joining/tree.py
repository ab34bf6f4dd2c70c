"""Who made a model call: for which tenant, as which agent, and on whose behalf."""

from functools import lru_cache
from itertools import islice
from sys import intern
from typing import NamedTuple

from opentelemetry.sdk.trace import ReadableSpan

from freshspan.conventions import calls as keys
from freshspan.conventions.kinds import INSTANCE_KEYS, Kind
from freshspan.prompts.values import unquoted, word
from freshspan.sdk.spans import view
from freshspan.spans import Origin, Span
from freshspan.spans.ancestry import MAX_DEPTH, Family, Relative, SpanKey, key_of, tenant_of


class Tenant(NamedTuple):
    """Nothing that one tenant's calls hold may show in another's."""

    #: The workers of one service share a session, so with a session this does not name the instance.
    resource: str
    user: str | None
    session: str | None
    #: Set if there is no session and an ancestor is absent, which might have named one.
    trace_id: int | None


class CallSite(NamedTuple):
    tenant: Tenant
    #: The span inside which another conversation waits for this one: a tool's, a call's or an agent's.
    delegator: SpanKey | None
    #: The nearest agent span, and its name.
    agent: SpanKey | None
    agent_name: str | None
    #: The attribute that named the tenant's session.
    session_key: str | None


class Tree:
    """Add every span before asking. It keeps no content."""

    def __init__(self) -> None:
        self._family = Family()
        self._calls: list[Relative] = []
        self._calling_agents: set[SpanKey | None] = set()
        #: For each tool's span, the id and the name of the tool call that it carries out.
        self.tool_calls: dict[SpanKey, tuple[str, str]] = {}

    def add(self, span: Span) -> Relative:
        relative = self._family.add(span)
        if relative.facts.kind is Kind.CALL:
            self._calls.append(relative)
        elif relative.facts.kind is Kind.TOOL:
            name = word(span.attributes, *keys.TOOL_NAMES) or span.name
            self.tool_calls[key_of(span)] = word(span.attributes, *keys.TOOL_CALL_IDS), name
        return relative

    def ancestors(self, span: Span | Relative) -> list[Relative]:
        return list(islice(self._family.ancestors(span), MAX_DEPTH)) if span.parent_id else []

    def place(self, span: ReadableSpan | Span) -> CallSite:
        span = view(span)
        return self.caller(Relative.of(span), resource_names(span.origin))

    def caller(self, span: Relative, resource: tuple[str, str]) -> CallSite:
        while self._calls:
            self._calling_agents.add(_nearest_agent(self.ancestors(self._calls.pop()))[0])
        ancestors, lineage = self.ancestors(span), self._family.lineage(span)
        facts = tenant_of(lineage.facts)
        user, session = [
            None if each is None else unquoted(str(each)) for each in (facts.user, facts.session)
        ]
        trace_id = None if session or lineage.is_whole else span.trace_id
        tenant = Tenant(resource[bool(session)], user, session, trace_id)
        return CallSite(tenant, self._delegator(ancestors), *_nearest_agent(ancestors), facts.session_key)

    def _delegator(self, ancestors: list[Relative]) -> SpanKey | None:
        agent = None
        for each in ancestors:
            kind = each.facts.kind
            if kind is Kind.TOOL or (kind is Kind.CALL and agent):
                return key_of(each)
            if kind is Kind.AGENT:
                # A workflow that only hands over from agent to agent has no conversation of its own.
                if agent and key_of(each) in self._calling_agents:
                    return agent
                agent = key_of(each)
        return None


@lru_cache(maxsize=256)
def resource_names(origin: Origin) -> tuple[str, str]:
    """A resource as text: all of it, and without the attributes that name an instance."""
    pairs = sorted(origin.resource.items())
    shared = [(key, value) for key, value in pairs if not key.startswith(INSTANCE_KEYS)]
    return intern(repr(pairs)), intern(repr(shared))


def _nearest_agent(ancestors: list[Relative]) -> tuple[SpanKey | None, str | None]:
    for each in ancestors:
        if each.facts.kind is Kind.AGENT:
            return key_of(each), each.facts.agent
    return None, None
