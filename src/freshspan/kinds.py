"""Tell from its attributes what a span is, and whose."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import Any

from msgspec import Struct
from openinference.semconv.trace import SpanAttributes

from freshspan import frameworks


class Kind(Enum):
    CALL = auto()
    AGENT = auto()
    #: Tool, retriever and embedding spans.
    UNTOUCHED = auto()
    OTHER = auto()


_KINDS = {
    **dict.fromkeys(frameworks.CALL_KINDS, Kind.CALL),
    **dict.fromkeys(frameworks.AGENT_KINDS, Kind.AGENT),
    **dict.fromkeys(frameworks.UNTOUCHED_KINDS, Kind.UNTOUCHED),
}
_TELLING_KEYS = frozenset(
    (*frameworks.KIND_KEYS, *frameworks.CALL_SIGNS, *frameworks.SESSION_KEYS, SpanAttributes.USER_ID)
)


class Facts(Struct, frozen=True):
    """What a span says about itself that decides the owner of a call."""

    kind: Kind = Kind.OTHER
    #: The span's name as an agent, if it is one.
    agent: str | None = None
    session_key: str | None = None
    session: Any = None
    user: Any = None


_NO_FACTS = Facts()


def kind_of(attributes: Mapping[str, Any]) -> Kind:
    named = False
    for key in frameworks.KIND_KEYS:
        value = attributes.get(key)
        if isinstance(value, str):
            if value in _KINDS:
                return _KINDS[value]
            named = True
    if not named and not attributes.keys().isdisjoint(frameworks.CALL_SIGNS):
        return Kind.CALL
    return Kind.OTHER


def facts_of(name: str, attributes: Mapping[str, Any]) -> Facts:
    if attributes.keys().isdisjoint(_TELLING_KEYS):
        return _NO_FACTS
    kind, agent = kind_of(attributes), None
    if kind is Kind.AGENT:
        agent = str(next(filter(None, map(attributes.get, frameworks.AGENT_NAME_KEYS)), name))
    user = attributes.get(SpanAttributes.USER_ID)
    for key in frameworks.SESSION_KEYS:
        if attributes.get(key) not in (None, ""):
            return Facts(kind, agent, key, attributes[key], user)
    return Facts(kind, agent, user=user)
