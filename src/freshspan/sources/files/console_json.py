"""Spans as the Python SDK's `ConsoleSpanExporter` and `ReadableSpan.to_json` write them.

People's own exporters write the same fields a little differently, and the usual ways are read too.
"""

import re
from collections.abc import Mapping
from typing import Any

from freshspan.sources import fields
from freshspan.spans import Span

#: The trace state is written as a `repr`: `['{key=vendor, value=1}']`.
_STATE_MEMBER = re.compile(r"\{key=([^,]+), value=([^,]*)\}")


def decode_span(span: Mapping[str, Any]) -> Span:
    context, resource = _context(span), span.get("resource") or {}
    parent = span.get("parent_id") or span.get("parent_span_id") or span.get("parent")
    status = span.get("status") or span
    if isinstance(status, str):
        status = {"status_code": status}
    return fields.span(
        span["name"],
        context["trace_id"],
        context["span_id"],
        parent["span_id"] if isinstance(parent, Mapping) else parent,
        fields.frozen(dict(span["attributes"] or {})),
        fields.events(span.get("events")),
        # Older SDKs write only the resource's attributes.
        fields.origin(resource.get("attributes", resource) or {}, schema=resource.get("schema_url") or ""),
        kind=_name(span.get("kind")),
        trace_state=",".join(map("=".join, _STATE_MEMBER.findall(str(context.get("trace_state"))))),
        start_time_unix_nano=fields.nanoseconds(span["start_time"]),
        end_time_unix_nano=fields.nanoseconds(span["end_time"]),
        status=fields.status(
            _name(status.get("status_code") or status.get("code")),
            status.get("description") or status.get("message"),
        ),
        links=[
            fields.link(_context(link)["trace_id"], _context(link)["span_id"], link.get("attributes"))
            for link in span.get("links") or ()
        ],
    )


def _context(holder: Mapping[str, Any]) -> Mapping[str, Any]:
    return holder.get("context") or holder


def _name(member: object) -> str:
    """Of a member of an enum, such as `SpanKind.CLIENT` or `ok`."""
    return str(member or "").rpartition(".")[2].upper()
