"""Spans as the Python SDK's `ConsoleSpanExporter` and `ReadableSpan.to_json` write them."""

import re
from collections.abc import Mapping
from typing import Any

from freshspan.sources import fields
from freshspan.spans import Span

#: The trace state is written as a `repr`: `['{key=vendor, value=1}']`.
_STATE_MEMBER = re.compile(r"\{key=([^,]+), value=([^,]*)\}")


def decode_span(span: Mapping[str, Any]) -> Span:
    context, status, resource = span["context"], span.get("status") or {}, span.get("resource") or {}
    members = _STATE_MEMBER.findall(str(context.get("trace_state")))
    # Older SDKs write only the resource's attributes.
    attributes = resource.get("attributes", resource)
    return fields.span(
        span["name"],
        context["trace_id"],
        context["span_id"],
        span.get("parent_id"),
        fields.frozen(dict(span.get("attributes") or {})),
        fields.events(span.get("events")),
        fields.origin(attributes or {}, schema=resource.get("schema_url") or ""),
        kind=str(span["kind"]).removeprefix("SpanKind."),
        trace_state=",".join(map("=".join, members)),
        start_time_unix_nano=fields.nanoseconds(span["start_time"]),
        end_time_unix_nano=fields.nanoseconds(span["end_time"]),
        status=fields.status(status.get("status_code"), status.get("description")),
        links=[
            fields.link(link["context"]["trace_id"], link["context"]["span_id"], link.get("attributes"))
            for link in span.get("links") or ()
        ],
    )
