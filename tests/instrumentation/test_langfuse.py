"""Nothing can be restored from Langfuse, so spans that are bound for it go as they came."""

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor, SpanExporter

import freshspan
from freshspan import FreshnessSpanExporter, FreshnessSpanProcessor
from freshspan.engine import langfuse
from freshspan.sdk.otlp import BoundedOTLPSpanExporter
from support.chat import dialogue, llm_attributes
from support.receivers import http_receiver

PATH = "/api/public/otel/v1/traces"
CALLS = [llm_attributes(dialogue(turn), session="s") for turn in (1, 2, 3)]


class Layer(SpanExporter):
    def __init__(self, inner):
        self.inner = inner

    def export(self, spans):
        return self.inner.export(spans)


def instrumented(exporter, **options):
    freshspan.instrument(**options)
    return BatchSpanProcessor(exporter)


@pytest.fixture(autouse=True)
def turned_off_afterwards():
    yield
    freshspan.uninstrument()


@pytest.fixture
def server():
    with http_receiver(PATH) as receiver:
        yield receiver


def talk(*processors, provider=None):
    provider = provider or TracerProvider(shutdown_on_exit=False)
    for processor in processors:
        provider.add_span_processor(processor)
    for attributes in CALLS:
        provider.get_tracer("app").start_span("call", attributes=attributes).end()
    provider.force_flush()
    provider.shutdown()


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.name == "freshspan"]


def assert_whole_with_one_warning(server, caplog):
    assert len(server.spans) == len(CALLS)
    for span, attributes in zip(server.spans, CALLS, strict=True):
        assert attributes.items() <= span.attributes.items()
        assert not any(key.startswith("freshspan.") for key in span.attributes)
    assert warnings(caplog) == [f"{langfuse.WARNING} (logged once)"]


WAYS = {
    "processor": FreshnessSpanProcessor,
    "exporter": lambda exporter, **options: SimpleSpanProcessor(FreshnessSpanExporter(exporter, **options)),
    "both": lambda exporter, **options: FreshnessSpanProcessor(FreshnessSpanExporter(exporter, **options)),
    "layers": lambda exporter, **options: FreshnessSpanProcessor(Layer(Layer(exporter)), **options),
    "instrument": instrumented,
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("options", [{}, {"window": "delta", "share_within": "service"}])
def test_spans_go_as_they_came_with_one_warning(way, options, server, caplog):
    talk(WAYS[way](OTLPSpanExporter(server.endpoint), **options))
    assert_whole_with_one_warning(server, caplog)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("window", "is_shortened"), [("lossy", True), ("full", False)])
def test_the_windows_that_need_no_restoring_work_and_get_no_warning(
    way, window, is_shortened, server, caplog
):
    talk(WAYS[way](OTLPSpanExporter(server.endpoint), window=window))
    assert (server.spans[-1].attributes["input.value"] != CALLS[-1]["input.value"]) == is_shortened
    assert not warnings(caplog)


def test_instrument_does_not_advise_bounding_behind_a_layer(server, caplog):
    talk(instrumented(Layer(OTLPSpanExporter(server.endpoint))))
    assert_whole_with_one_warning(server, caplog)


@pytest.mark.parametrize(("variable", "suffix"), [("ENDPOINT", "/v1/traces"), ("TRACES_ENDPOINT", "")])
def test_an_endpoint_from_a_variable(variable, suffix, server, caplog, monkeypatch):
    monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{variable}", server.endpoint.removesuffix(suffix))
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf")
    talk(BatchSpanProcessor(BoundedOTLPSpanExporter()))
    assert_whole_with_one_warning(server, caplog)


def test_another_pipeline_of_the_provider_is_still_bounded(server, caplog):
    with http_receiver() as other:
        talk(*(instrumented(OTLPSpanExporter(each.endpoint)) for each in (server, other)))
    assert_whole_with_one_warning(server, caplog)
    assert other.spans[-1].attributes["freshspan.omitted"] > 0


@pytest.mark.parametrize("way", ["instrument", "instrument, another path", "span_exporter"])
def test_its_own_sdk(way, caplog, monkeypatch):
    client_class = pytest.importorskip("langfuse").Langfuse
    path = "/elsewhere" if "another path" in way else PATH
    with http_receiver(path) as server:
        provider, settings = TracerProvider(shutdown_on_exit=False), {}
        if path != PATH:
            monkeypatch.setenv("LANGFUSE_OTEL_TRACES_EXPORT_PATH", path.lstrip("/"))
        if way == "span_exporter":
            settings["span_exporter"] = FreshnessSpanExporter(OTLPSpanExporter(server.endpoint))
        else:
            freshspan.instrument()
        client = client_class(
            # It keeps one client for each key.
            public_key=f"public {way}",
            secret_key="unused",
            base_url=server.endpoint.removesuffix(path),
            tracer_provider=provider,
            should_export_span=lambda span: True,
            **settings,
        )
        talk(provider=provider)
        client.shutdown()
    assert_whole_with_one_warning(server, caplog)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("http://localhost:3000/api/public/otel", True),
        ("https://tools.example/langfuse/api/public/otel/v1/traces?x=1", True),
        ("https://us.cloud.langfuse.com", True),
        ("https://key:secret@cloud.langfuse.com:443/v1/traces", True),
        ("http://localhost:6006/v1/traces", False),
        ("https://not-langfuse.com/v1/traces", False),
        ("https://langfuse.com.example/v1/traces", False),
        ("http://localhost/api/public/otelier", False),
    ],
)
def test_which_urls_are_its(url, expected):
    assert langfuse.is_its_url(url) == expected
