"""The private parts of the SDK that are read or replaced. `limits` and `listener` extend a few more."""

import math
import threading
from collections.abc import Mapping, Sequence, Sized
from typing import Any, cast

from opentelemetry.attributes import BoundedAttributes
from opentelemetry.sdk._shared_internal import BatchProcessor
from opentelemetry.sdk.trace import Event, ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor, SpanExporter
from opentelemetry.sdk.util import BoundedList
from opentelemetry.trace import Link, SpanContext

from freshspan.sdk.limits import Attributes

StockProcessor = BatchSpanProcessor | SimpleSpanProcessor

#: The classes whose `_dict` is exactly what they show.
_PLAIN_ATTRIBUTES = {BoundedAttributes, Attributes}

# Reading and copying spans


def attributes_of(span: ReadableSpan) -> Mapping[str, Any]:
    """The span's attributes, where possible as the SDK's own dict, which is far quicker to walk."""
    # A subclass or a proxy may mask content in its `attributes`, and must not be bypassed.
    if getattr(type(span), "attributes", None) is not ReadableSpan.attributes:
        return dict(span.attributes or {})
    held: Any = span._attributes
    return held._dict if type(held) in _PLAIN_ATTRIBUTES else held or {}


def has_events(span: ReadableSpan) -> bool:
    return bool(span._events if getattr(type(span), "events", None) is ReadableSpan.events else span.events)


def links_of(span: ReadableSpan) -> Sequence[Link]:
    """`span.links`, without its lock and copy where there are none."""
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


def placed(span: ReadableSpan, context: SpanContext, parent: SpanContext) -> ReadableSpan:
    span._context, span._parent = context, parent
    return span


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


# The queue of a batch processor


class Backlog:
    """Long whenever a quarter of the queue is waiting, if it was made on a batch processor's own thread.

    That thread is the one link to the queue from an exporter, which may be behind any number of layers.
    """

    def __init__(self) -> None:
        owner: Any = getattr(getattr(threading.current_thread(), "_target", None), "__self__", None)
        # Once it is shutting down, no more spans come.
        is_running = isinstance(owner, BatchProcessor) and not owner._shutdown
        self._queue: Sized = owner._queue if is_running else ()
        self._capacity: int = owner._max_queue_size if is_running else 1
        self.batch_size: float = owner._max_export_batch_size if is_running else math.inf

    def is_long(self) -> bool:
        return len(self._queue) * 4 >= self._capacity
