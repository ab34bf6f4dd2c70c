"""Keep messages and tool definitions from counting against the SDK's default count limits.

A flat history passes 128 attributes at about the 15th call, and the span then loses its reply or its token
counts. Everything else on a span is counted, and dropped, as the SDK would.
"""

import os
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

from opentelemetry.attributes import BoundedAttributes
from opentelemetry.sdk.trace import Event
from opentelemetry.sdk.util import BoundedList

from freshspan.conventions.calls import CHOICE_EVENT
from freshspan.conventions.lists import FLAT_LISTS, FLAT_REPLIES
from freshspan.engine.problems import Problems
from freshspan.layout.lists.events import MESSAGE_EVENTS
from freshspan.sdk.plain import plain_name

#: How many are exempt on one span. Further attributes are dropped, and so are the oldest events.
MAX_MESSAGE_ATTRIBUTES = 100_000
MAX_MESSAGE_EVENTS = 10_000

SDK_LIMIT = 128
#: The second is that of OpenInference's provider. Any other limit is one that the user chose.
_DEFAULT_LIMITS = (SDK_LIMIT, 10_000)
_MESSAGE_PREFIXES = tuple(f"{name}." for name in (*FLAT_LISTS, *FLAT_REPLIES))
_MESSAGE_EVENTS = frozenset((*MESSAGE_EVENTS, CHOICE_EVENT))

_problems = Problems()


class Exemption:
    """For the spans of one provider. A limit that a variable sets is kept, whatever its value."""

    def __init__(self) -> None:
        variables = ("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "OTEL_ATTRIBUTE_COUNT_LIMIT")
        self._attribute_limits = () if any(map(os.environ.get, variables)) else _DEFAULT_LIMITS
        self._event_limits = () if os.environ.get("OTEL_SPAN_EVENT_COUNT_LIMIT") else _DEFAULT_LIMITS

    def before_attributes(self, span: Any) -> None:
        attributes = span._attributes
        if type(attributes) is BoundedAttributes and attributes.maxlen in self._attribute_limits:
            vars(attributes).update(limit=attributes.maxlen, maxlen=None)
            attributes.__class__ = Attributes

    def before_event(self, span: Any, event: Event) -> None:
        events = span._events
        is_default = type(events) is BoundedList and events._dq.maxlen in self._event_limits
        if is_default and plain_name(event.name) in _MESSAGE_EVENTS:
            vars(events).update(counted=events._dq, messages=deque(maxlen=MAX_MESSAGE_EVENTS))
            events._dq = deque(events._dq)
            events.__class__ = _Events


class Attributes(BoundedAttributes):
    """Takes any attribute, and then removes what the SDK would have dropped had there been no messages."""

    limit: int
    #: The keys that count, under the SDK's own limit: some versions drop the newest, and others the oldest.
    _counted: Any = None

    def __setitem__(self, key: str, value: Any) -> None:
        BoundedAttributes.__setitem__(self, key, value)
        if len(self._dict) > self.limit:
            self._count((key,))

    def _set_items(self, attributes: Mapping[str, Any]) -> None:
        """Newer SDKs call this for `set_attributes`."""
        if len(self._dict) + len(attributes) > MAX_MESSAGE_ATTRIBUTES:
            self.update(attributes)
            return
        BoundedAttributes._set_items(self, attributes)
        if len(self._dict) > self.limit:
            self._count(attributes)

    def __delitem__(self, key: str) -> None:
        super().__delitem__(key)
        self._counted = None

    def _count(self, keys: Iterable[str]) -> None:
        try:
            self._drop_excess(keys)
        except Exception as error:
            _problems.unexpected("a span kept more attributes than the SDK's limit", error)

    def _drop_excess(self, keys: Iterable[str]) -> None:
        """Offer each new key that is no message's to `_counted`, and drop whichever key that drops."""
        held, counted = self._dict, self._counted
        if counted is None:
            counted = self._counted = BoundedAttributes(self.limit, immutable=False)
            keys = list(held)
        excess = []
        for key in keys:
            if not (isinstance(key, str) and key in held):
                continue
            if not key.startswith(_MESSAGE_PREFIXES):
                oldest = next(iter(counted._dict), key)
                dropped_before = counted.dropped
                counted[key] = True
                if counted.dropped > dropped_before:
                    excess.append(oldest if key in counted._dict else key)
            elif len(held) - len(counted) > MAX_MESSAGE_ATTRIBUTES:
                excess.append(key)
        for key in excess:
            self.dropped += 1
            if key not in counted._dict:
                held.pop(key, None)


class _Events(BoundedList):  # type: ignore[type-arg]
    """Holds all events in order. Messages and other events each push out only their own kind."""

    counted: deque[Event]
    messages: deque[Event]

    def append(self, item: Event) -> None:
        try:
            alike = self.messages if plain_name(item.name) in _MESSAGE_EVENTS else self.counted
        except Exception as error:
            _problems.unexpected("an event counted against the SDK's limit", error)
            alike = self.counted
        with self._lock:
            if len(alike) == alike.maxlen:
                self._dq.remove(alike[0])
                self.dropped += 1
            alike.append(item)
            self._dq.append(item)
