"""Copy spans under new ids. A backend that already has a span ignores a second one with its id."""

import os
from collections.abc import Collection
from functools import lru_cache
from hashlib import blake2b

from openinference.semconv.resource import ResourceAttributes
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import Link, SpanContext

from freshspan import _sdk
from freshspan.sources.selection import Ids


class Copier:
    def __init__(self, copied: Collection[Ids], project: str | None = None) -> None:
        """`copied` has the ids of all the spans that will be copied."""
        self._copied, self._project = copied, project
        self._salt = os.urandom(16)

    def copy(self, span: ReadableSpan) -> ReadableSpan:
        """A parent that is not copied is cut off, and a link to such a span still leads to the original."""
        links = [
            Link(self._renamed(link.context), link.attributes) if self._is_copied(link.context) else link
            for link in span.links
        ]
        return ReadableSpan(
            span.name,
            self._renamed(span.context),
            self._renamed(span.parent) if span.parent and self._is_copied(span.parent) else None,
            _in_project(span.resource, self._project) if self._project else span.resource,
            _sdk.with_dropped_attributes(dict(_sdk.attributes_of(span)), span.dropped_attributes),
            _sdk.with_dropped_items(span.events, span.dropped_events),
            _sdk.with_dropped_items(links, span.dropped_links),
            span.kind,
            status=span.status,
            start_time=span.start_time,
            end_time=span.end_time,
            instrumentation_scope=span.instrumentation_scope,
        )

    def _is_copied(self, context: SpanContext) -> bool:
        return (context.trace_id, context.span_id) in self._copied

    def _renamed(self, context: SpanContext) -> SpanContext:
        trace_id, span_id = self._id(16, context.trace_id), self._id(8, context.trace_id, context.span_id)
        return SpanContext(trace_id, span_id, context.is_remote, context.trace_flags, context.trace_state)

    def _id(self, size: int, *old: int) -> int:
        digest = blake2b(repr(old).encode(), digest_size=size, salt=self._salt).digest()
        return int.from_bytes(digest, "big")


@lru_cache(64)
def _in_project(resource: Resource, project: str) -> Resource:
    return resource.merge(Resource({ResourceAttributes.PROJECT_NAME: project}))
