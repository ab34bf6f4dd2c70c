"""Stored spans with chosen ids and times, and what `bound` and `report` make of them."""

from itertools import count

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.trace import SpanContext

from freshspan.engine.options import Options
from freshspan.otlp.json_spans import encode_span
from freshspan.report.advice import advise
from freshspan.report.bounding import Bounding
from freshspan.report.spool import open_spool
from freshspan.report.survey import Survey
from freshspan.sources.otlp_json import write_spans
from freshspan.sources.sdk_spans import readable, stored
from support.chat import llm_attributes

SECOND = 10**9
_RESOURCE, _ids = Resource({"service.name": "test"}), count(1)


def span(
    attributes, start, end=None, *, parent=None, marks=(), span_id=None, trace_id=1, name="span", worker=None
):
    """Times are in seconds."""
    context = SpanContext(parent.context.trace_id if parent else trace_id, span_id or next(_ids), False)
    return ReadableSpan(
        name,
        context,
        parent and parent.context,
        _RESOURCE.merge(Resource({"service.instance.id": worker})) if worker else _RESOURCE,
        attributes,
        [Event("compaction", {}, int(time * SECOND)) for time in marks],
        start_time=int(start * SECOND),
        end_time=int((start + 0.5 if end is None else end) * SECOND),
    )


def agent(start, end, name="agent", session=None, **more):
    attributes = {"openinference.span.kind": "AGENT", "agent.name": name}
    return span(attributes | ({"session.id": session} if session else {}), start, end, **more)


def conversation(histories, start=1, *, parent=None, session="s", tools=(), extra=None):
    """A call for each history, one a second."""
    return [
        span(llm_attributes(history, tools, session) | (extra or {}), start + number, parent=parent)
        for number, history in enumerate(histories)
    ]


def bounded(spans, **options):
    with open_spool() as spool:
        bounding = Bounding(spool, map(stored, spans))
        bounding.run(Options(**options), lambda done: None)
        return list(map(readable, bounding))


def reported(spans):
    with open_spool() as spool:
        survey = Survey(spool, Options())
        for each in spans:
            survey.add(stored(each))
        report = survey.run(lambda done: None)
    report.advice = advise(report)
    return report


def saved(spans, path):
    with open(path, "w", encoding="utf-8") as file:
        write_spans(spans, file)
    return str(path)


def contents(spans):
    """Every field of each span. Attributes are a map, so their order does not count."""
    encoded = map(encode_span, map(stored, spans))
    return [
        each | {"attributes": {a["key"]: a["value"] for a in each.get("attributes", ())}} for each in encoded
    ]
