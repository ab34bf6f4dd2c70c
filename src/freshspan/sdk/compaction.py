"""Tell freshspan that a history was summarised or cut."""

import time

from openinference.semconv.trace import SpanAttributes
from opentelemetry import context, trace

from freshspan.sdk.pipeline import all_pipelines


def mark_compaction(session_id: str | None = None) -> None:
    """Say that the history was just summarised or cut, so that the next call is exported whole.

    The mark applies to the conversation of the current span, and is recorded there as an event. With
    no current span it applies to the session of OpenInference's `using_session`, or else to the calls
    that have neither session nor agent. With `session_id` it applies to every agent of that session.

    Marks are optional: a history that changed beyond recognition is exported whole anyway.
    """
    now = time.time_ns()
    span = trace.get_current_span()
    if span.is_recording():
        attributes = None if session_id is None else {SpanAttributes.SESSION_ID: session_id}
        span.add_event("compaction", attributes, now)
    ambient_session = context.get_value(SpanAttributes.SESSION_ID)
    for pipeline in all_pipelines():
        pipeline.tracker.mark(span, session_id, ambient_session, now)
