"""Copy spans under new ids, apart from the originals.

A backend ignores a second span with one id. In the project or the session of its original, a copy's
tokens would count twice, and a session in Phoenix takes in the spans of every project.
"""

import os
from collections.abc import Collection
from functools import lru_cache
from hashlib import blake2b

from openinference.semconv.resource import ResourceAttributes
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import Link, SpanContext

from freshspan.conventions.kinds import SESSION_KEYS
from freshspan.sdk import private
from freshspan.sources.selection import Ids

_PROJECT = ResourceAttributes.PROJECT_NAME
_SUFFIX = "-restored"


class Copier:
    def __init__(self, copied: Collection[Ids], project: str | None = None) -> None:
        """`copied` has the ids of all the spans that will be copied."""
        self._copied, self._project = copied, project
        self._salt = os.urandom(16)
        #: The Phoenix projects of the copies made so far.
        self.projects: set[str] = set()

    def copy(self, span: ReadableSpan) -> ReadableSpan:
        """A parent that is not copied is cut off, and a link to such a span still leads to the original."""
        links = [
            Link(self._renamed(link.context), link.attributes) if self._is_copied(link.context) else link
            for link in span.links
        ]
        attributes = dict(private.attributes_of(span))
        for key in SESSION_KEYS:
            if attributes.get(key) not in (None, ""):
                attributes[key] = f"{attributes[key]}{_SUFFIX}"
        project = self._project or f"{span.resource.attributes.get(_PROJECT) or 'default'}{_SUFFIX}"
        self.projects.add(project)
        return ReadableSpan(
            span.name,
            self._renamed(span.context),
            self._renamed(span.parent) if span.parent and self._is_copied(span.parent) else None,
            _in_project(span.resource, project),
            private.with_dropped_attributes(attributes, span.dropped_attributes),
            private.with_dropped_items(span.events, span.dropped_events),
            private.with_dropped_items(links, span.dropped_links),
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
    return resource.merge(Resource({_PROJECT: project}))
