"""Copy spans under new ids, apart from the originals.

A backend ignores a second span with one id. In the project or the session of its original, a copy's
tokens would count twice, and a session in Phoenix takes in the spans of every project.
"""

import os
from collections.abc import Collection
from functools import lru_cache
from hashlib import blake2b

from openinference.semconv.resource import ResourceAttributes
from opentelemetry.proto.trace.v1.trace_pb2 import Span as SpanMessage

from freshspan.conventions.kinds import SESSION_KEYS
from freshspan.otlp import spans as otlp
from freshspan.otlp.attributes import write_attributes
from freshspan.sources.selection import Ids
from freshspan.spans import Origin, Span

_PROJECT = ResourceAttributes.PROJECT_NAME
_SUFFIX = "-restored"


class Copier:
    def __init__(self, copied: Collection[Ids], project: str | None = None) -> None:
        """`copied` has the ids of all the spans that will be copied."""
        self._copied, self._project = copied, project
        self._salt = os.urandom(16)
        #: The Phoenix projects of the copies made so far.
        self.projects: set[str] = set()

    def copy(self, span: Span) -> Span:
        """A parent that is not copied is cut off, and a link to such a span still leads to the original."""
        message = SpanMessage()
        message.CopyFrom(otlp.message_of(span.with_content({}, ())))
        message.trace_id, message.span_id = self._new_ids(span.trace_id, span.span_id)
        has_parent = (span.trace_id, span.parent_id) in self._copied
        message.parent_span_id = self._new_ids(span.trace_id, span.parent_id)[1] if has_parent else b""
        for link in message.links:
            ids = int.from_bytes(link.trace_id, "big"), int.from_bytes(link.span_id, "big")
            if ids in self._copied:
                link.trace_id, link.span_id = self._new_ids(*ids)
        attributes = dict(span.attributes)
        for key in SESSION_KEYS:
            if attributes.get(key) not in (None, ""):
                attributes[key] = f"{attributes[key]}{_SUFFIX}"
        project = self._project or f"{span.origin.resource.get(_PROJECT) or 'default'}{_SUFFIX}"
        self.projects.add(project)
        return otlp.view(message, _in_project(span.origin, project)).with_content(attributes, span.events)

    def _new_ids(self, trace_id: int, span_id: int) -> tuple[bytes, bytes]:
        return self._digest(otlp.TRACE_ID_BYTES, trace_id), self._digest(
            otlp.SPAN_ID_BYTES, trace_id, span_id
        )

    def _digest(self, size: int, *old: int) -> bytes:
        return blake2b(repr(old).encode(), digest_size=size, salt=self._salt).digest()


@lru_cache(64)
def _in_project(origin: Origin, project: str) -> Origin:
    group = otlp.envelope_of(origin)
    scoped = group.scope_spans.pop()
    group.resource.ClearField("attributes")
    write_attributes(group.resource.attributes, {**origin.resource, _PROJECT: project})
    return otlp.origin_of(group, scoped)
