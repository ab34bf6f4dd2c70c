"""Which spans a user asked for, and which others it takes to restore them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from opentelemetry.sdk.trace import ReadableSpan

from freshspan.conventions.kinds import facts_of
from freshspan.layout.attributes import LEDGER
from freshspan.sdk import private
from freshspan.sdk.spans import view
from freshspan.sources import fields
from freshspan.sources.errors import SourceError
from freshspan.spans import Span

#: A trace id and a span id.
Ids = tuple[int, int]


def ids_of(span: ReadableSpan | Span) -> Ids:
    span = view(span)
    return span.trace_id, span.span_id


def ledger_of(span: ReadableSpan) -> str | None:
    ledger = view(span).attributes.get(LEDGER)
    return None if ledger is None else str(ledger)


def distinct(spans: Iterable[ReadableSpan]) -> Iterator[ReadableSpan]:
    """Each span once. Programs that seed `random` repeat their ids, so the start time counts too."""
    seen = set()
    for span in spans:
        if (identity := (*ids_of(span), span.start_time)) not in seen:
            seen.add(identity)
            yield span


@dataclass
class Picked:
    """The spans that a selection matched, their ledgers, and the ancestors that name their agent."""

    keys: set[Ids] = field(default_factory=set)
    ledgers: set[str] = field(default_factory=set)
    ancestors: set[Ids] = field(default_factory=set)

    def needs(self, span: ReadableSpan) -> bool:
        key = ids_of(span)
        return key in self.keys or key in self.ancestors or ledger_of(span) in self.ledgers


@dataclass(frozen=True)
class Selection:
    """A span matches if it has one of the values of each field that has any. An empty one is false."""

    span_ids: frozenset[int] = frozenset()
    trace_ids: frozenset[int] = frozenset()
    sessions: frozenset[str] = frozenset()

    @classmethod
    def of(
        cls,
        span: str | Iterable[str] = (),
        trace: str | Iterable[str] = (),
        session: str | Iterable[str] = (),
    ) -> "Selection":
        """From ids in hexadecimal. Raises ValueError for one that is not."""
        return cls(
            frozenset(fields.parse_id(each.strip(), fields.SPAN_ID_BYTES) for each in _several(span)),
            frozenset(fields.parse_id(each.strip(), fields.TRACE_ID_BYTES) for each in _several(trace)),
            frozenset(map(str, _several(session))),
        )

    def __bool__(self) -> bool:
        return bool(self.span_ids or self.trace_ids or self.sessions)

    def pick(self, spans: Iterable[ReadableSpan], where: str) -> Picked:
        """Go through `spans` once, keeping none. Raises `SourceError` if a value matches no span."""
        family: dict[Ids, tuple[int, str | None]] = {}
        candidates: list[tuple[Ids, str | None]] = []
        for span in spans:
            trace_id, span_id = key = ids_of(span)
            if self.trace_ids and trace_id not in self.trace_ids:
                continue
            family[key] = _kin(span)
            if not self.span_ids or span_id in self.span_ids:
                candidates.append((key, ledger_of(span)))

        picked, sessions = Picked(), set()
        for key, ledger in candidates:
            session = _inherited_session(key, family) if self.sessions else None
            if not self.sessions or session in self.sessions:
                sessions.add(session)
                picked.keys.add(key)
                picked.ledgers.update([ledger] if ledger else [])
        for key in picked.keys:
            while key in family and (key := (key[0], family[key][0])) not in picked.ancestors:
                picked.ancestors.add(key)
        absent = [
            *(f"span {each:016x}" for each in self.span_ids.difference(key[1] for key in picked.keys)),
            *(f"trace {each:032x}" for each in self.trace_ids.difference(key[0] for key in picked.keys)),
            *(f"session {each}" for each in self.sessions - sessions),
        ]
        if absent:
            raise SourceError(f"found no {', '.join(sorted(absent))} in {where}")
        return picked


def sessions_of(spans: Sequence[ReadableSpan], others: Iterable[ReadableSpan]) -> frozenset[str]:
    """Each span's own session, else that of its nearest ancestor among `others`."""
    family = {ids_of(each): _kin(each) for each in (*others, *spans)}
    return frozenset(filter(None, (_inherited_session(ids_of(span), family) for span in spans)))


def _kin(span: ReadableSpan) -> tuple[int, str | None]:
    """The id of the span's parent, and its own session."""
    session = facts_of(span.name, private.attributes_of(span)).session
    return span.parent.span_id if span.parent else 0, None if session is None else str(session)


def _several(values: str | Iterable[str]) -> Iterable[str]:
    return [values] if isinstance(values, str) else values


def _inherited_session(key: Ids, family: dict[Ids, tuple[int, str | None]]) -> str | None:
    """The span's own session, else its nearest ancestor's.

    The answer is noted on each span on the way, an empty one for none, so that none is passed twice.
    """
    parents: dict[Ids, int] = {}
    session = None
    while session is None and key in family:
        parents[key], session = family.pop(key)
        key = (key[0], parents[key])
    family.update((each, (parent_id, session or "")) for each, parent_id in parents.items())
    return session or None
