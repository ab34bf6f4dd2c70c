"""The spans of the twin test: every capture and run, and shapes that Phoenix treats in a way of its own."""

import json
import os
from pathlib import Path

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExportResult

from freshspan.conventions.kinds import SESSION_KEYS
from freshspan.sources import read_spans
from support.backends import wait_until
from support.chat import dialogue, llm_attributes
from support.replay import CAPTURES
from support.rig import Rig
from support.twin_answers import ask

RUNS = Path(__file__).parents[3] / "shared/runs"
#: Phoenix stores about 80 spans a second, so only the first traces of a file are sent, unless this is set.
IS_IN_FULL = bool(os.environ.get("TEST_TWINS_IN_FULL"))
_TRACES, _SPANS = 3, 12
_SPANS_A_REQUEST = 5


def recorded(project, files):
    """By the name of each file, its spans in the order in which they ended."""
    by_name = {f"{file.parent.name}/{file.name.partition('.')[0]}": file for file in files}
    return {
        name: [_moved(span, project, name) for span in _first_traces(list(read_spans(file)))]
        for name, file in by_name.items()
    }


def capture_files():
    return sorted(CAPTURES.rglob("*.otlp.jsonl.gz"))


def run_files():
    return sorted(RUNS.glob("*.otlp.jsonl.xz"))


def _first_traces(spans):
    kept = set()
    for count, span in enumerate(spans):
        if IS_IN_FULL or len(kept) < _TRACES or count < _SPANS:
            kept.add(span.context.trace_id)
    return [span for span in spans if span.context.trace_id in kept]


def _moved(span, project, service):
    """The captures share session ids, and Phoenix would take them for one session."""
    sessions = {key: f"{span.attributes[key]} of {service}" for key in SESSION_KEYS if key in span.attributes}
    return ReadableSpan(
        span.name,
        span.context,
        span.parent,
        Resource({"service.name": service, "openinference.project.name": project}),
        {**span.attributes, **sessions},
        span.events,
        kind=span.kind,
        status=span.status,
        start_time=span.start_time,
        end_time=span.end_time,
    )


def awkward(project):
    """Metadata that flat keys cannot show, vectors, mixed arrays and documents, all on bounded spans."""
    rig = Rig(window="full")
    kinds_of_metadata = [
        {"metadata": "{}"},
        {"metadata": json.dumps({"": 1, "a.b": None, "empty": {}, "mixed": [1, "two", [3], 4.5]})},
        {"metadata.tenant": "acme", "metadata.plan.seats": 3},
    ]
    for session, metadata in enumerate(kinds_of_metadata):
        for turn in range(1, 4):
            rig.emit(llm_attributes(dialogue(turn, padding=300), session=f"metadata {session}") | metadata)

    question = "Which of these shoes are waterproof? " * 20
    documents = [{"id": f"d{n}", "score": 0.5, "content": f"Shoe {n} is waterproof. " * 20} for n in range(4)]
    for _ in range(2):
        with rig.agent(session="retrieval"):
            embedding = {
                "openinference.span.kind": "EMBEDDING",
                "input.value": json.dumps({"input": question}),
                "input.mime_type": "application/json",
                "embedding.embeddings.0.embedding.text": question,
                "embedding.embeddings.0.embedding.vector": (0.1, 0.2, 0.3),
            }
            rig.emit(embedding)
            retrieval = {"gen_ai.operation.name": "retrieval", "gen_ai.retrieval.query.text": question}
            rig.emit(retrieval | {"gen_ai.retrieval.documents": json.dumps(documents)})
    return [_moved(span, project, "awkward") for span in rig.stock.delivered]


def send(url, spans):
    """A few at a time, as a batch processor would."""
    exporter = OTLPSpanExporter(endpoint=f"{url}/v1/traces", timeout=120)
    for start in range(0, len(spans), _SPANS_A_REQUEST):
        assert exporter.export(spans[start : start + _SPANS_A_REQUEST]) is SpanExportResult.SUCCESS


def wait_until_stored(url, project, count):
    def is_stored():
        query = "query ($name: String!) { getProjectByName(name: $name) { spans: recordCount } }"
        return (ask(url, query, name=project)["getProjectByName"] or {"spans": 0})["spans"] >= count

    wait_until(is_stored, f"{count} spans in {project}")
