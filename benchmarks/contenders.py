"""The pipelines that are compared. Each plays spans to an OTLP/HTTP address, in a process of its own.

Real model calls are seconds apart, so each gets a request of its own.
"""

import asyncio
import tempfile
from importlib.util import find_spec
from typing import NamedTuple

from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from benchmarks.meters import Cost, Meter, in_new_process
from benchmarks.receiver import Request, receiving
from benchmarks.runs import Run, play
from benchmarks.workloads import MODEL, Workload
from freshspan import FreshnessSpanProcessor
from freshspan.demo.comparison import complete_provider
from freshspan.demo.recording import request_body, response_body
from freshspan.engine.options import Window

_TIMEOUT_SECONDS = 300
CALL_NAME = "ChatCompletion"


class Sdk(NamedTuple):
    """The OpenTelemetry SDK: with its own batch processor, or with freshspan if there is a window."""

    window: Window | None = None
    gzip: bool = False
    resend: bool = True

    @property
    def name(self) -> str:
        name = f"`{self.window}`" if self.window else "stock"
        return name + ("" if self.resend else ", no resend") + (" + gzip" if self.gzip else "")

    def play(self, source: Workload | Run, url: str, project: str) -> Cost:
        compression = Compression.Gzip if self.gzip else Compression.NoCompression
        exporter = OTLPSpanExporter(url, timeout=_TIMEOUT_SECONDS, compression=compression)
        provider = complete_provider(project)
        provider.add_span_processor(
            FreshnessSpanProcessor(exporter, window=self.window, resend=self.resend)
            if self.window
            else BatchSpanProcessor(exporter)
        )
        cost = (_play_run if isinstance(source, Run) else _play_conversations)(source, provider)
        provider.shutdown()
        return cost


def _play_run(run: Run, provider: TracerProvider) -> Cost:
    moments = run.moments()
    meter = Meter()
    play(moments, provider.get_tracer("benchmark"), provider.force_flush)
    provider.force_flush()
    return meter.read()


def _play_conversations(workload: Workload, provider: TracerProvider) -> Cost:
    start = provider.get_tracer("benchmark").start_as_current_span
    meter = Meter()
    for conversation in workload.conversations:
        with start("agent", attributes={"openinference.span.kind": "AGENT"}) as agent:
            for call in conversation.calls():
                if call.follows_compaction:
                    agent.add_event("compaction")
                with start(CALL_NAME, attributes={"openinference.span.kind": "LLM"}) as span:
                    # Making the attributes is the instrumentor's work, whatever exports them.
                    span.set_attributes(meter.uncounted(conversation.attributes, call))
                provider.force_flush()
        provider.force_flush()
    return meter.read()


class Relay(NamedTuple):
    """NeMo Relay's OpenInference exporter. Its spans differ from the SDK's, so it has its own baseline."""

    full_payloads: bool = False

    @property
    def name(self) -> str:
        return "Relay, full payloads" if self.full_payloads else "Relay"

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
            max_export_batch_size=1,
            max_queue_size=workload.count_calls() + len(workload.conversations),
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
                    for call in conversation.calls():
                        if call.follows_compaction:
                            scope.event("compaction")
                        request = LLMRequest({}, request_body(MODEL, call.history, conversation.tools))
                        handle = llm.call(CALL_NAME, request, model_name=MODEL, codec=codec)
                        llm.call_end(handle, response_body(MODEL, call.reply), response_codec=codec)
                        await subscribers.flush_async()
        return meter.read()


Contender = Sdk | Relay

STOCK, TURN, DELTA = Sdk(), Sdk("turn"), Sdk("delta")
HAS_RELAY = find_spec("nemo_relay") is not None


def play_alone(contender: Contender, source: Workload | Run, url: str, project: str = "benchmark") -> Cost:
    return in_new_process(contender.play, source, url, project)


def received_from(contender: Contender, source: Workload | Run) -> tuple[list[Request], Cost]:
    with receiving() as (url, requests):
        return requests, play_alone(contender, source, url)
