"""Setting freshspan up: arguments, environment variables and the SDK's limits."""

import subprocess
import sys

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor

from freshspan import FreshnessSpanExporter, FreshnessSpanProcessor
from freshspan.engine.options import Options
from support.chat import dialogue, llm_attributes
from support.rig import Rig, Sink


def play(processor, turns=3):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(processor)
    for turn in range(1, turns + 1):
        provider.get_tracer("test").start_span("call", attributes=llm_attributes(dialogue(turn))).end()
    provider.shutdown()


@pytest.mark.parametrize(
    "wrap",
    [lambda sink: sink, BatchSpanProcessor, SimpleSpanProcessor, FreshnessSpanExporter],
    ids=["exporter", "batch", "simple", "bounding exporter"],
)
def test_it_takes_an_exporter_or_a_stock_processor(wrap):
    sink = Sink()
    play(FreshnessSpanProcessor(wrap(sink)))
    assert [span.attributes["freshspan.omitted"] for span in sink.delivered] == [0, 1, 3]


def test_it_honours_the_batch_variables(monkeypatch):
    monkeypatch.setenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "2")
    sink = Sink()
    play(FreshnessSpanProcessor(sink), turns=6)
    assert (len(sink.delivered), max(map(len, sink.requests))) == (6, 2)


@pytest.mark.parametrize("make", [FreshnessSpanProcessor, FreshnessSpanExporter])
@pytest.mark.parametrize("wrong", [None, Sink, "http://127.0.0.1/?key=secret", TracerProvider()])
def test_anything_else_is_a_type_error_that_says_what_to_pass(make, wrong):
    with pytest.raises(TypeError, match="pass a SpanExporter") as raised:
        make(wrong)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"window": "last"}, ValueError, "'turn', 'delta', 'lossy', 'full'"),
        ({"share_within": "user"}, ValueError, "'session', 'trace'"),
        ({"turns": 0}, ValueError, "positive integer"),
        ({"turns": True}, ValueError, "positive integer"),
        ({"max_turn_bytes": -1}, ValueError, "None for no limit"),
        ({"max_request_bytes": "4MB"}, ValueError, "positive integer"),
        ({"lift_limits": "no"}, ValueError, "True or False"),
        ({"windows": "turn"}, TypeError, "the options are window, turns"),
    ],
)
def test_a_bad_argument_fails_at_construction_and_names_the_choices(options, error, message):
    with pytest.raises(error, match=message):
        FreshnessSpanProcessor(Sink(), **options)


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("window", " Delta ", "delta"),
        ("turns", "3", 3),
        ("max_turn_bytes", "none", None),
        ("share_within", "trace", "trace"),
        ("max_request_bytes", "1000000", 1_000_000),
        ("max_state_bytes", "5000000", 5_000_000),
        ("lift_limits", "FALSE", False),
    ],
)
def test_each_option_has_a_variable_and_an_argument_wins(monkeypatch, name, text, value):
    monkeypatch.setenv(f"FRESHSPAN_{name.upper()}", text)
    assert Rig().pipeline.options == Options(**{name: value})
    assert Rig(**{name: getattr(Options(), name)}).pipeline.options == Options()


def test_a_bad_variable_is_logged_and_the_default_used(monkeypatch, caplog):
    monkeypatch.setenv("FRESHSPAN_WINDOW", "last")
    assert Rig().pipeline.options.window == "turn"
    assert "FRESHSPAN_WINDOW must be one of 'turn'" in caplog.text


def test_importing_freshspan_loads_nothing_heavy():
    heavy = ["click", "rich", "grpc", "google.protobuf", "requests", "httpx", "pandas", "openai"]
    program = f"import sys, freshspan; print([name for name in {heavy} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
