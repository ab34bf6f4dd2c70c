"""Whose conversation a span belongs to, and which marks reach it.

Marks are noted on the application's threads and spans are placed on the one that exports, with no lock.
"""

from collections import OrderedDict
from collections.abc import Hashable
from functools import lru_cache
from hashlib import blake2b
from typing import Any

from msgspec import Struct
from openinference.semconv.trace import SpanAttributes

from freshspan.conventions.kinds import INSTANCE_KEYS, MARK_EVENTS, Facts, Kind
from freshspan.engine.options import Options
from freshspan.engine.owners.marks import ALWAYS, Epoch, MarkTable, Times, epoch_of
from freshspan.spans import Origin, Span
from freshspan.spans.ancestry import Lineage, tenant_of

#: The share of `max_state_bytes` that marks may take.
MARKS_SHARE = 1 / 16

_ROOT = b"root"
_MAX_AGENTS, _MAX_OWNERS_PER_AGENT = 1024, 64


class Place(Struct):
    """Where a span stood when it ended."""

    kind: Kind
    #: Whose ledgers it may continue, and whose pools it may use.
    owner: bytes
    pool_owner: bytes
    #: The trace within which its pools stay, or None if they are a session's.
    pool_trace: int | None
    #: Its session and user, its own or inherited.
    tenant: Facts
    #: The id of the agent whose end is the owner's end, if there is one.
    agent: Hashable | None
    #: Under the implicit root, strangers share one owner.
    is_root: bool
    #: With whose spans it may share instructions and tools, if it may.
    service: bytes | None
    epoch: Epoch = ALWAYS


def is_mark(event_name: object) -> bool:
    return str(event_name).lower() in MARK_EVENTS


class Places:
    def __init__(self, options: Options, across_instances: bool) -> None:
        self._per_trace = options.share_within == "trace"
        self._ledgers_end_with_agent = options.policy.ledgers_end_with_agent
        self._across_instances = across_instances
        self._shares_across_sessions = options.shares_across_sessions
        #: By owner, by session, and by the id of an agent or another span with calls below it.
        self._marks = MarkTable(int(options.max_state_bytes * MARKS_SHARE))
        #: For each agent, the owners of its calls that outlive it. A mark on the agent must reach them.
        self._owners_under: OrderedDict[Hashable, tuple[bytes, ...]] = OrderedDict()

    def place(self, span: Span, lineage: Lineage, credential: bytes) -> Place:
        """The owner of an ended span, and the epoch in which the span began."""
        place, agent_at = self._place(span.origin, span.trace_id, lineage, credential)
        if agent_at is not None and place.agent is None:
            self._note_owner(lineage.ids[agent_at], place.owner)
        if self._marks:
            nearby = lineage.ids if agent_at is None else lineage.ids[: agent_at + 1]
            place.epoch = epoch_of(span.start_time, self._marks_reaching(place, nearby))
        return place

    def _marks_reaching(self, place: Place, nearby: list[Hashable]) -> list[Times]:
        """Those on the span and its ancestors up to its agent, on its owner, and on its session."""
        marks = [self._marks.get(span_id) for span_id in nearby]
        if place.agent is None:
            # The owner outlives those spans, and must remember their marks.
            for times in marks:
                self._marks.add(place.owner, times)
        marks.append(self._marks.get(place.owner))
        if place.tenant.session is not None or place.agent is None:
            marks.append(self._marks.get(_session_target(place.tenant.session)))
        return marks

    def note_marks(self, span: Span, lineage: Lineage, credential: bytes = b"") -> None:
        """Note the marks among a span's events."""
        for event in span.events:
            if not is_mark(event.name):
                continue
            if (session := event.attributes.get(SpanAttributes.SESSION_ID)) is not None:
                self.mark_session(session, event.timestamp)
            else:
                self.mark_span(span.origin, span.trace_id, lineage, (event.timestamp,), credential)

    def mark_session(self, session: object, time: int) -> None:
        """Mark every owner of a session or, given None, the calls with neither session nor agent."""
        self._marks.add(_session_target(session), (time,))

    def mark_span(
        self, origin: Origin, trace_id: int, lineage: Lineage, times: Times, credential: bytes = b""
    ) -> Place:
        """Mark the span's owner, as far as that is known by now."""
        place, agent_at = self._place(origin, trace_id, lineage, credential)
        if place.agent is None:
            self._marks.add(place.owner, times)
        # The calls nearby may have a session that the marked span lacks.
        if agent_at is not None or place.tenant.session is None:
            home = lineage.ids[agent_at or 0]
            for target in (home, *self._owners_under.get(home, ())):
                self._marks.add(target, times)
        return place

    def release(self, agent: Hashable) -> None:
        self._owners_under.pop(agent, None)
        self._marks.discard(agent)

    def _note_owner(self, agent: Hashable, owner: bytes) -> None:
        known = self._owners_under.get(agent, ())
        if owner not in known:
            self._owners_under[agent] = (*known[1 - _MAX_OWNERS_PER_AGENT :], owner)
            if len(self._owners_under) > _MAX_AGENTS:
                self._owners_under.popitem(last=False)

    def _place(
        self, origin: Origin, trace_id: int, lineage: Lineage, credential: bytes
    ) -> tuple[Place, int | None]:
        """Also where in the lineage the nearest agent is."""
        tenant = tenant_of(lineage.facts)
        agents = {at: facts.agent for at, facts in enumerate(lineage.facts) if facts.agent is not None}
        agent_at = next(iter(agents), None)
        has_session = tenant.session is not None
        # Without a session, the nearest agent's span owns the ledgers, and they end with it.
        agent = None
        if agent_at is not None and (self._ledgers_end_with_agent or not has_session):
            agent = lineage.ids[agent_at]

        resource = _resource_key(origin, self._across_instances and has_session)
        whose = digest_of((credential, resource, tenant.user, tenant.session))
        # A pool is a session's, or else a trace's.
        pool_trace = None if has_session and not self._per_trace else trace_id
        pool_owner = whose if pool_trace is None else b"%s%x" % (whose, pool_trace)
        # An ancestor that was never seen might name a session or a user, which must not be crossed.
        stays_in_trace = self._per_trace or not (has_session or lineage.is_whole)
        owner = pool_owner if stays_in_trace else whose
        if agent is not None:
            owner = digest_of((owner, agent))
        elif agents:
            # In a session, agents go by their names, so that each continues from one run to the next.
            owner = digest_of((owner, None, tuple(agents.values())))

        is_root = agent is None and not has_session and lineage.is_whole
        service = (
            digest_of((credential, _resource_key(origin, True))) if self._shares_across_sessions else None
        )
        kind = lineage.facts[0].kind
        return Place(kind, owner, pool_owner, pool_trace, tenant, agent, is_root, service), agent_at


@lru_cache(maxsize=256)
def _resource_key(origin: Origin, without_instance: bool) -> int:
    skipped = INSTANCE_KEYS if without_instance else ()
    attributes = sorted((key, value) for key, value in origin.resource.items() if not key.startswith(skipped))
    return int.from_bytes(digest_of(attributes), "big")


def _session_target(session: object) -> bytes:
    return _ROOT if session is None else digest_of(str(session))


def digest_of(value: Any) -> bytes:
    """Ids of any length as 16 bytes. This keeps tenants apart, so the hash is a cryptographic one."""
    return blake2b(repr(value).encode(), digest_size=16).digest()
