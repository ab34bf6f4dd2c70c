"""Each way, in a process of its own, with the real `openai` client and a receiver on loopback."""

from pathlib import Path

import pytest
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GRPCExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HTTPExporter

import freshspan
from freshspan.sdk.otlp import BoundedOTLPSpanExporter
from support.chat import raw_messages
from support.live import model_calls
from support.processes import AUTO, run_python
from support.providers import Provider
from support.receivers import grpc_receiver, http_receiver

APP = Path(__file__).with_name("app.py")
KNOWS_AGENTS, KNOWS_NO_AGENTS, OFF = "FssFss", "Fsssss", "------"
EXPORTER = {"OTEL_TRACES_EXPORTER": "freshspan"}
DISABLED = {"OTEL_PYTHON_DISABLED_INSTRUMENTATIONS": "freshspan,anthropic,langchain"}


def outcome(*steps, receiving=http_receiver, **settings):
    """One letter a call. It fails unless every request can be restored from what arrived."""
    model = Provider()
    with model.serve() as url, receiving() as receiver:
        run_python(APP, *steps, receiver=receiver, OPENAI_BASE_URL=url, OPENAI_API_KEY="unused", **settings)
    calls = model_calls(receiver.spans)
    assert list(map(raw_messages, freshspan.restore(calls))) == [each["messages"] for each in model.requests]
    letters = {"fresh": "F", "stale": "s", None: "-"}
    return "".join(letters[span.attributes.get("freshspan.freshness")] for span in calls)


@pytest.mark.parametrize("steps", ["sdk instrument", "instrument phoenix", "phoenix-batch instrument"])
def test_instrument(steps):
    assert outcome(*steps.split()) == KNOWS_AGENTS


def test_opentelemetry_instrument():
    assert outcome(launcher=AUTO) == KNOWS_AGENTS


def test_opentelemetry_instrument_with_freshspan_disabled():
    assert outcome(launcher=AUTO, **DISABLED) == OFF


def test_the_exporter_alone():
    assert outcome(launcher=AUTO, **EXPORTER, **DISABLED) == KNOWS_NO_AGENTS


def test_the_exporter_the_instrumentor_and_instrument_together_over_grpc():
    assert outcome("instrument", receiving=grpc_receiver, launcher=AUTO, **EXPORTER) == KNOWS_AGENTS


@pytest.mark.parametrize(
    ("general", "for_traces", "expected", "warned"),
    [
        ("", "", GRPCExporter, False),
        ("http/protobuf", "", HTTPExporter, False),
        ("http/protobuf", " grpc ", GRPCExporter, False),
        ("http/protobuf", "pigeon", HTTPExporter, True),
    ],
)
def test_the_exporter_follows_the_standard_protocol_settings(
    general, for_traces, expected, warned, monkeypatch, caplog
):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", general)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", for_traces)
    with http_receiver() as receiver:
        exporter = BoundedOTLPSpanExporter(endpoint=receiver.endpoint)
        exporter.shutdown()
    assert type(exporter._pipeline.exporter) is expected
    assert ("must be grpc or http/protobuf" in caplog.text) == warned
