"""The pipelines that are compared. Each plays a workload to an OTLP/HTTP address, in a process of its own."""

import asyncio
import tempfile
from importlib.util import find_spec
from typing import NamedTuple, get_args

from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from benchmarks.meters import Cost, Meter, in_new_process
from benchmarks.workloads import MODEL, Workload
from freshspan import FreshnessSpanProcessor
from freshspan.demo.comparison import complete_provider
from freshspan.demo.recording import request_body, response_body
from freshspan.engine.options import Window

#: Spans in a request. Real calls take seconds, so the SDK's five-second timer sends a few at a time.
BATCH = 8
_TIMEOUT_SECONDS = 300


class Sdk(NamedTuple):
    """The OpenTelemetry SDK: with its own batch processor, or with freshspan if there is a window."""

    window: Window | None = None
    gzip: bool = False

    @property
    def name(self) -> str:
        return (f"`{self.window}`" if self.window else "stock") + (" + gzip" if self.gzip else "")

    @property
    def baseline(self) -> "Sdk":
        return STOCK

    def play(self, workload: Workload, url: str, project: str) -> Cost:
        compression = Compression.Gzip if self.gzip else Compression.NoCompression
        exporter = OTLPSpanExporter(url, timeout=_TIMEOUT_SECONDS, compression=compression)
        provider = complete_provider(project)
        provider.add_span_processor(
            FreshnessSpanProcessor(exporter, window=self.window)
            if self.window
            else BatchSpanProcessor(exporter)
        )
        start = provider.get_tracer("benchmark").start_as_current_span
        meter = Meter()
        for conversation in workload.conversations:
            with start("agent", attributes={"openinference.span.kind": "AGENT"}) as agent:
                for number, call in enumerate(conversation.calls(), 1):
                    if call.follows_compaction:
                        agent.add_event("compaction")
                    with start("ChatCompletion", attributes={"openinference.span.kind": "LLM"}) as span:
                        # Making the attributes is the instrumentor's work, whatever exports them.
                        span.set_attributes(meter.uncounted(conversation.attributes, call))
                    if number % BATCH == 0:
                        provider.force_flush()
            provider.force_flush()
        cost = meter.read()
        provider.shutdown()
        return cost


class Relay(NamedTuple):
    """NeMo Relay's OpenInference exporter. Its spans differ from the SDK's, so it has its own baseline."""

    full_payloads: bool = False

    @property
    def name(self) -> str:
        return "Relay, full payloads" if self.full_payloads else "Relay"

    @property
    def baseline(self) -> "Relay":
        return Relay(full_payloads=True)

    def play(self, workload: Workload, url: str, project: str) -> Cost:
        # An empty file of settings keeps Relay from adding the exporters of the user's own.
        with tempfile.NamedTemporaryFile(suffix=".toml") as no_settings:
            return asyncio.run(self._play(workload, url, project, no_settings.name))

    async def _play(self, workload: Workload, url: str, project: str, settings_file: str) -> Cost:
        from nemo_relay import LLMRequest, ScopeType, codecs, llm, observability, plugin, scope, subscribers

        endpoint = observability.OpenTelemetryEndpointConfig(
            "openinference",
            url,
            service_name=project,
            timeout_millis=_TIMEOUT_SECONDS * 1000,
            max_export_batch_size=BATCH,
            max_queue_size=workload.count_calls() + len(workload.conversations) + BATCH,
        )
        settings = observability.ObservabilityConfig(
            opentelemetry=observability.OpenTelemetrySectionConfig(enabled=True, endpoints=[endpoint]),
            enable_full_payloads=self.full_payloads,
        )
        codec = codecs.OpenAIChatCodec()
        plugins = plugin.PluginConfig(components=[observability.ComponentSpec(settings)])
        async with plugin.activate(plugins, settings_file):
            meter = Meter()
            for conversation in workload.conversations:
                with scope.scope("agent", ScopeType.Agent):
                    for number, call in enumerate(conversation.calls(), 1):
                        if call.follows_compaction:
                            scope.event("compaction")
                        request = LLMRequest({}, request_body(MODEL, call.history, conversation.tools))
                        handle = llm.call("ChatCompletion", request, model_name=MODEL, codec=codec)
                        llm.call_end(handle, response_body(MODEL, call.reply), response_codec=codec)
                        if number % BATCH == 0:
                            await subscribers.flush_async()
        return meter.read()


Contender = Sdk | Relay

STOCK, TURN, DELTA = Sdk(), Sdk("turn"), Sdk("delta")


def available() -> list[Contender]:
    relays = [Relay(full_payloads=True), Relay()] if find_spec("nemo_relay") else []
    return [*(Sdk(window, gzip) for window in (None, *get_args(Window)) for gzip in (False, True)), *relays]


def play_alone(contender: Contender, workload: Workload, url: str, project: str = "benchmark") -> Cost:
    return in_new_process(contender.play, workload, url, project)
