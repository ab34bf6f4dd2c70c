"""Play the spans in tests/captures through a tracer again."""

import gzip
import json
from functools import cache
from pathlib import Path

from opentelemetry import trace

CAPTURES = Path(__file__).parents[1] / "captures"


def replay(tracer, stack):
    """Start and end spans in their real order. Until its end, a span shows only what it started with."""
    live = {}
    for is_end, span, attributes, events in _moments(stack):
        if is_end:
            ending = live[span["spanId"]]
            ending.set_attributes(attributes)
            for event in events:
                ending.add_event(*event)
            ending.end()
        else:
            parent = trace.set_span_in_context(live.get(span.get("parentSpanId"), trace.INVALID_SPAN))
            live[span["spanId"]] = tracer.start_span(span["name"], parent, attributes=attributes)


@cache
def _moments(stack):
    starts = json.loads(Path(CAPTURES, f"{stack}.starts.json").read_text())
    moments = []
    for line in gzip.decompress(Path(CAPTURES, f"{stack}.otlp.jsonl.gz").read_bytes()).splitlines():
        (span,) = json.loads(line)["resourceSpans"][0]["scopeSpans"][0]["spans"]
        late = _attributes(span.get("attributes", ()))
        early = {key: late.pop(key) for key in starts[span["spanId"]] if key in late}
        events = [
            (event["name"], _attributes(event.get("attributes", ()))) for event in span.get("events", ())
        ]
        moments.append((int(span["startTimeUnixNano"]), False, span, early, ()))
        moments.append((int(span["endTimeUnixNano"]), True, span, late, events))
    return [moment[1:] for moment in sorted(moments, key=lambda moment: moment[:2])]


def _attributes(pairs):
    return {pair["key"]: _value(pair["value"]) for pair in pairs if pair.get("value")}


def _value(value):
    ((kind, inner),) = value.items()
    if kind == "arrayValue":
        return [_value(item) for item in inner.get("values", ())]
    if kind == "kvlistValue":
        return _attributes(inner.get("values", ()))
    return int(inner) if kind == "intValue" else inner
