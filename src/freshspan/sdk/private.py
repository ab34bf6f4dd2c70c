"""Every use of the OpenTelemetry SDK's private parts, and nothing else."""

import os
import sys
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import Any, cast

from opentelemetry.attributes import BoundedAttributes
from opentelemetry.sdk.trace import Event, ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor, SpanExporter
from opentelemetry.sdk.util import BoundedList
from opentelemetry.trace import Link, SpanContext

StockProcessor = BatchSpanProcessor | SimpleSpanProcessor

# Reading and copying spans


def attributes_of(span: ReadableSpan) -> Mapping[str, Any]:
    """The span's attributes, where possible as the SDK's own dict, which is far quicker to walk."""
    # A subclass or a proxy may mask content in its `attributes`, and must not be bypassed.
    if getattr(type(span), "attributes", None) is not ReadableSpan.attributes:
        return dict(span.attributes or {})
    held: Any = span._attributes
    return held._dict if type(held) is BoundedAttributes else held or {}


def has_events(span: ReadableSpan) -> bool:
    return bool(span._events if getattr(type(span), "events", None) is ReadableSpan.events else span.events)


def events_of(span: ReadableSpan) -> Sequence[Event]:
    """`span.events`, without its lock and copy where there are none."""
    return span.events if has_events(span) else ()


def links_of(span: ReadableSpan) -> Sequence[Link]:
    """As `events_of`."""
    return () if type(span) is ReadableSpan and not span._links else span.links


def copy_with(span: ReadableSpan, attributes: Mapping[str, Any], events: Sequence[Event]) -> ReadableSpan:
    """A new span that differs only in attributes and events. It keeps the counts of what was dropped."""
    copy = ReadableSpan(
        span.name,
        span.context,
        span.parent,
        span.resource,
        attributes=with_dropped_attributes(attributes, span.dropped_attributes),
        events=with_dropped_items(events, span.dropped_events),
        links=with_dropped_items(links_of(span), span.dropped_links),
        kind=span.kind,
        instrumentation_info=getattr(span, "_instrumentation_info", None),
        status=span.status,
        start_time=span.start_time,
        end_time=span.end_time,
        instrumentation_scope=span.instrumentation_scope,
    )
    if span_type := getattr(span, "_type_value", None):
        vars(copy)["_type_value"] = span_type
    return copy


def with_dropped_attributes(attributes: Mapping[str, Any], dropped: int) -> Mapping[str, Any]:
    """Attributes from which a span, event or link reports `dropped` as its count."""
    if not dropped:
        return attributes
    counted: Any = BoundedAttributes()
    counted._dict, counted.dropped = attributes, dropped
    return counted  # type: ignore[no-any-return]


def with_dropped_items(items: Sequence[Any], dropped: int) -> Sequence[Any]:
    """Events or links from which a span reports `dropped` as its count."""
    if not dropped:
        return tuple(items)
    counted = BoundedList.from_seq(None, items)
    counted.dropped = dropped
    return counted


# Hearing of events as they are added

EventWatcher = Callable[[SpanContext, Event], None]


class _WatchedEvents(BoundedList):  # type: ignore[type-arg]
    context: SpanContext
    watchers: tuple[EventWatcher, ...] = ()

    def append(self, item: Event) -> None:
        super().append(item)
        for watcher in self.watchers:
            watcher(self.context, item)


def watch_events(span: ReadableSpan, watcher: EventWatcher) -> None:
    """Call `watcher` for each event added to a live span. The SDK tells processors only at the end."""
    events: Any = span._events
    if type(events) is BoundedList:
        events.__class__ = _WatchedEvents
    if type(events) is _WatchedEvents:
        events.context = span.context
        events.watchers += (watcher,)


# Lifting the default limits

#: The SDK's default, and that of OpenInference's provider.
_DEFAULT_LIMITS = (128, 10_000)
_LIMIT_VARIABLES = {
    "max_span_attributes": ("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "OTEL_ATTRIBUTE_COUNT_LIMIT"),
    "max_event_attributes": ("OTEL_EVENT_ATTRIBUTE_COUNT_LIMIT", "OTEL_ATTRIBUTE_COUNT_LIMIT"),
    "max_link_attributes": ("OTEL_LINK_ATTRIBUTE_COUNT_LIMIT", "OTEL_ATTRIBUTE_COUNT_LIMIT"),
    "max_events": ("OTEL_SPAN_EVENT_COUNT_LIMIT",),
    "max_links": ("OTEL_SPAN_LINK_COUNT_LIMIT",),
}


def lift_limits(span: Any) -> None:
    """Lift the default count limits of a starting span, and of its provider for all later ones."""
    limits = span._limits
    if not getattr(limits, "_freshspan_lifted", False):
        for name, variables in _LIMIT_VARIABLES.items():
            if getattr(limits, name) in _DEFAULT_LIMITS and not any(map(os.environ.get, variables)):
                setattr(limits, name, None)
        limits._freshspan_lifted = True
    if limits.max_span_attributes is None and span._attributes.maxlen is not None:
        span._attributes.maxlen = None
        if span._attributes.dropped:
            _recover_start_attributes(span)
    if limits.max_events is None and span._events._dq.maxlen is not None:
        span._events._dq = deque(span._events._dq)
    if limits.max_links is None and span._links._dq.maxlen is not None:
        span._links._dq = deque(span._links._dq)


def _recover_start_attributes(span: Any) -> None:
    """Put back what the limit cut from a provider's very first span, before any processor heard of it.

    By now those attributes exist only in the `start_span` call that is further up this stack.
    """
    frame: FrameType | None = sys._getframe()
    while frame and not (frame.f_code.co_name == "start_span" and frame.f_locals.get("span") is span):
        frame = frame.f_back
    if frame:
        span._attributes.dropped = 0
        span.set_attributes(frame.f_locals["attributes"] or {})
        span.set_attributes(frame.f_locals["sampling_result"].attributes or {})


# The exporter inside a stock processor


def exporter_of(processor: StockProcessor) -> SpanExporter:
    if isinstance(processor, BatchSpanProcessor):
        return cast(SpanExporter, processor._batch_processor._exporter)
    return processor.span_exporter


def replace_exporter(processor: StockProcessor, exporter: SpanExporter) -> None:
    """Swap a stock processor's exporter. Spans in its queue go to the new one."""
    if isinstance(processor, BatchSpanProcessor):
        vars(processor._batch_processor)["_exporter"] = exporter
    else:
        processor.span_exporter = exporter


# The processors of a provider


def root_processor(provider: TracerProvider) -> SpanProcessor:
    """The one processor that a provider's spans report to. It calls those that were added."""
    return provider._active_span_processor


def root_processor_of(span: object) -> SpanProcessor | None:
    """The root processor of a live span's provider."""
    return getattr(span, "_span_processor", None)


def stock_processors_in(root: SpanProcessor | None) -> list[StockProcessor]:
    added = getattr(root, "_span_processors", (root,))
    return [processor for processor in added if isinstance(processor, StockProcessor)]
