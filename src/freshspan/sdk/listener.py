"""Hear of a provider's spans directly, before any of its processors.

A processor is told too little. By `on_start` the SDK has cut the attributes given at the start, nobody is
told of events, and layers in front of a processor may delay spans or replace them with copies. So four
methods of the SDK's `Span` are wrapped, and a span whose provider has freshspan reports to a `Listener`.
"""

import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from operator import length_hint
from typing import Any

from opentelemetry.attributes import BoundedAttributes
from opentelemetry.context import Context
from opentelemetry.sdk.trace import Event, ReadableSpan, Span, SpanProcessor

from freshspan.engine.problems import Problems
from freshspan.sdk import tracker
from freshspan.sdk.limits import SDK_LIMIT, Exemption
from freshspan.sdk.parts import parts_behind
from freshspan.sdk.pipeline import Pipeline
from freshspan.sdk.tracker import Tracker

#: Given a provider's root processor and all that is behind it, the pipelines that `instrument` adds.
Instrumenter = Callable[[SpanProcessor, list[object]], Iterable[Pipeline]]
Method = Callable[..., None]

_instrumenter: Instrumenter | None = None
#: Rises whenever the pipelines of any provider may have changed.
_version = 0
#: Taken by the first call to `install`, and never given back.
_installed = threading.Lock()

#: For faults where there may be no listener. The wrappers run in the application, and must never raise.
_problems = Problems()
_NOT_FOLLOWED = "a span's place among its ancestors is unknown"


class Listener:
    """Stands between a provider's spans and its root processor, which calls those that were added."""

    def __init__(self, root: SpanProcessor) -> None:
        self.root = root
        self.problems = Problems()
        self.trackers: tuple[Tracker, ...] = ()
        self.exemption: Exemption | None = None
        #: Parts that spans have reached, which `parts_behind` may be unable to find.
        self.adopted: tuple[weakref.ref[Any], ...] = ()
        #: What the trackers were found from.
        self.added: object = ()
        self.version = -1
        # Whatever else this version of the SDK calls on a processor goes straight to the root.
        for name in vars(SpanProcessor).keys() - vars(Listener).keys():
            if not name.startswith("__") and hasattr(root, name):
                setattr(self, name, getattr(root, name))

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        tracker.on_start(span, self.problems)
        self.root.on_start(span, parent_context=parent_context)

    def on_end(self, span: ReadableSpan) -> None:
        tracker.on_end(span, self.trackers, self.problems)
        self.root.on_end(span)

    def find_pipelines(self) -> None:
        # Set first, since a warning may be logged below, and a log handler may start a span.
        self.added = vars(self.root).get("_span_processors")
        self.version = _version
        try:
            parts = parts_behind((self.root, *(part() for part in self.adopted)))
            pipelines = [part for part in parts if type(part) is Pipeline and part.has_processor]
            if _instrumenter:
                pipelines += _instrumenter(self.root, parts)
            self.exemption = Exemption() if any(each.options.lift_limits for each in pipelines) else None
            self.trackers = tuple(dict.fromkeys(each.tracker for each in pipelines))
        except Exception as error:
            self.problems.unexpected("a provider's spans are not followed", error)


def listener_of(root: Any) -> Listener | None:
    """The listener for a provider's root processor, brought up to date."""
    if (held := getattr(root, "__dict__", None)) is None:
        return None
    listener: Listener = held.get("_freshspan") or held.setdefault("_freshspan", Listener(root))
    if listener.added is not held.get("_span_processors") or listener.version != _version:
        listener.find_pipelines()
    return listener


def adopt(span: Any, part: object) -> None:
    """Note that a starting span has reached a pipeline or a stock processor, by whatever way."""
    try:
        _adopt(span, part)
    except Exception as error:
        _problems.unexpected(_NOT_FOLLOWED, error)


def _adopt(span: Any, part: object) -> None:
    current = getattr(span, "_span_processor", None)
    listener = current if type(current) is Listener else listener_of(current)
    if listener is None or weakref.ref(part) in listener.adopted:
        return
    listener.adopted = (*(each for each in listener.adopted if each() is not None), weakref.ref(part))
    listener.find_pipelines()
    if listener.trackers and current is not listener:
        span._span_processor = listener
        tracker.on_start(span, listener.problems)


def set_instrumenter(instrumenter: Instrumenter | None) -> None:
    """Each provider is looked at again when its next span starts."""
    global _instrumenter, _version
    _instrumenter = instrumenter
    _version += 1


def install() -> None:
    """The wrappers stay for good. They change nothing for a provider without freshspan."""
    if not _installed.acquire(blocking=False):
        return
    for name, wrap in _WRAPPERS.items():
        method = getattr(Span, name)
        setattr(Span, name, wraps(method)(wrap(method)))


def _wrap_init(sdk_init: Method) -> Method:
    def init(span: Span, *args: Any, **kwargs: Any) -> None:
        withheld = None
        try:
            listener = listener_of(kwargs.get("span_processor"))
            if listener and listener.trackers:
                kwargs["span_processor"] = listener
                # The SDK would cut these at once. Set afterwards, they pass through the exemption.
                if listener.exemption and len(kwargs.get("attributes") or ()) > SDK_LIMIT:
                    withheld = kwargs.pop("attributes")
        except Exception as error:
            _problems.unexpected(_NOT_FOLLOWED, error)
        sdk_init(span, *args, **kwargs)
        if withheld:
            span.set_attributes(withheld)

    return init


def _wrap_set_attribute(sdk_set_attribute: Method) -> Method:
    def set_attribute(self: Any, key: str, value: Any) -> None:
        attributes = self._attributes
        if type(attributes) is BoundedAttributes and len(attributes._dict) >= SDK_LIMIT:
            _exempt_attributes(self)
        sdk_set_attribute(self, key, value)

    return set_attribute


def _wrap_set_attributes(sdk_set_attributes: Method) -> Method:
    def set_attributes(self: Any, attributes: Mapping[str, Any]) -> None:
        held = self._attributes
        if type(held) is BoundedAttributes and len(held._dict) + length_hint(attributes) > SDK_LIMIT:
            _exempt_attributes(self)
        sdk_set_attributes(self, attributes)

    return set_attributes


def _exempt_attributes(span: Any) -> None:
    listener = span._span_processor
    if type(listener) is Listener and listener.exemption:
        try:
            with span._lock:
                listener.exemption.before_attributes(span)
        except Exception as error:
            listener.problems.unexpected("a span's messages counted against the SDK's limit", error)


def _wrap_add_event(sdk_add_event: Method) -> Method:
    def add_event(span: Any, event: Event) -> None:
        listener = span._span_processor
        if type(listener) is Listener:
            try:
                _note_event(span, event, listener)
            except Exception as error:
                listener.problems.unexpected("an event was recorded as an ordinary one", error)
        sdk_add_event(span, event)

    return add_event


def _note_event(span: Any, event: Event, listener: Listener) -> None:
    if not (tracker.is_notable(event) and span.is_recording()):
        return
    if exemption := listener.exemption:
        with span._lock:
            exemption.before_event(span, event)
    tracker.on_notable_event(span, event, listener.trackers, listener.problems)


_WRAPPERS = {
    "__init__": _wrap_init,
    "set_attribute": _wrap_set_attribute,
    "set_attributes": _wrap_set_attributes,
    "_add_event": _wrap_add_event,
}
