"""Which spans are GenAI, and which of them are model calls.

The tables in `conventions` decide first. A span that they do not know is a model call if it plainly holds a
conversation. No other span is ever changed.
"""

from collections.abc import Mapping
from typing import Any

from freshspan.conventions.kinds import EVENT_NAMESPACE, NAMESPACES, Kind, named_kind
from freshspan.layout.attributes import FRESHNESS
from freshspan.layout.lists.conversations import conversations_in, may_hold_conversation
from freshspan.layout.lists.events import MESSAGE_EVENTS
from freshspan.spans import Span

#: Keys that have been found to be in no namespace. Looking them up is ten times quicker than judging them.
_ordinary_keys: set[str] = set()
_MAX_ORDINARY_KEYS = 2000


def may_be_genai(attributes: Mapping[str, Any]) -> bool:
    """A quick test of a span's attributes. It reads no text, so the application's threads can afford it."""
    return _has_namespace(attributes) or may_hold_conversation(attributes)


def may_be_genai_event(name: str, attributes: Mapping[str, Any]) -> bool:
    """The same for one of its events."""
    return name.startswith(EVENT_NAMESPACE) or may_hold_conversation(attributes)


def genai_kind(span: Span) -> Kind | None:
    """What a GenAI span is, bounded or not. None for any other span."""
    attributes, events = span.attributes, span.events
    is_known = _has_namespace(attributes)
    if events and not is_known:
        is_known = any(event.name.startswith(EVENT_NAMESPACE) for event in events)
    if is_known and (kind := named_kind(attributes)):
        return kind
    # What is left of a history after bounding may be too little to know it by.
    if FRESHNESS in attributes or _holds_conversation(span):
        return Kind.CALL
    return Kind.OTHER if is_known else None


def kind_of_span(span: Span) -> Kind:
    """As `conventions.kinds.kind_of`, but also for a model call that is known only by its conversation."""
    return named_kind(span.attributes) or genai_kind(span) or Kind.OTHER


def _has_namespace(attributes: Mapping[str, Any]) -> bool:
    if _ordinary_keys.issuperset(attributes):
        return False
    if any(key.startswith(NAMESPACES) for key in attributes):
        return True
    if len(_ordinary_keys) > _MAX_ORDINARY_KEYS:
        _ordinary_keys.clear()
    _ordinary_keys.update(attributes)
    return False


def _holds_conversation(span: Span) -> bool:
    is_worth_a_search = may_hold_conversation(span.attributes)
    for event in span.events:
        if event.name in MESSAGE_EVENTS:
            return True
        is_worth_a_search = is_worth_a_search or may_hold_conversation(event.attributes)
    return is_worth_a_search and bool(conversations_in(span.attributes, span.events))
