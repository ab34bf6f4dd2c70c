"""What freshspan costs where it has little or nothing to save."""

import time
from collections.abc import Callable
from functools import partial
from statistics import median

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor

from benchmarks import generated, page
from benchmarks.data import Data
from benchmarks.meters import timed
from benchmarks.receiver import receiving
from benchmarks.workloads import Conversation
from freshspan import FreshnessSpanProcessor, instrument, uninstrument
from freshspan.demo.comparison import complete_provider

_WAYS = _STOCK, _PROCESSOR, _INSTRUMENT = "Stock µs", "Processor", "`instrument()`"
_UNBATCHED = "The same, Simple processor"
_ROUNDS = 15
#: Few enough spans between flushes that the batch processor's own thread stays asleep.
_SPANS = 450
_REQUEST = {"http.request.method": "GET", "http.route": "/orders", "http.response.status_code": 200}
_TINY_CHAT = [{"role": role, "content": f"{role} {n}"} for n in range(3) for role in ("user", "assistant")]


def run(_: Data) -> page.Sections:
    page.progress("overhead")
    long_chat = generated.chat(250)
    *_, last_call = long_chat.calls()
    cases = {
        "Application: HTTP span": partial(_start_and_end, _REQUEST),
        _UNBATCHED: partial(_start_and_end, _REQUEST),
        "Application: call with 500 messages": partial(_start_and_end, long_chat.attributes(last_call)),
        "Export thread: first tiny three-call chats": partial(_export_tiny_chats, 1),
        "The same, after 1,350 such calls": partial(_export_tiny_chats, 4),
    }
    rows = []
    for name, case in cases.items():
        stock_processor = SimpleSpanProcessor if name == _UNBATCHED else BatchSpanProcessor
        rounds = [[_microseconds(case, way, stock_processor) for way in _WAYS] for _ in range(_ROUNDS)]
        stock, *ours = map(median, zip(*rounds, strict=True))
        rows.append([name, f"{stock:.0f}", *(page.times(each / stock) for each in ours)])
    return {"overhead": page.table(["Cost per span", *_WAYS], rows)}


def _microseconds(case: Callable[[TracerProvider], float], way: str, stock_processor: type) -> float:
    provider = complete_provider("benchmark")
    with receiving() as (url, _):
        processor = stock_processor(OTLPSpanExporter(url))
        provider.add_span_processor(FreshnessSpanProcessor(processor) if way == _PROCESSOR else processor)
        if way == _INSTRUMENT:
            instrument(provider)
        # The first request opens the connection.
        provider.get_tracer("benchmark").start_span("first").end()
        provider.force_flush()
        seconds = case(provider)
        provider.shutdown()
    uninstrument()
    return seconds * 1e6


def _start_and_end(attributes: dict, provider: TracerProvider) -> float:
    """Setting the attributes is left out: no processor takes part in it."""
    # Reading the thread's own clock is a system call, which would show at this scale.
    timing = partial(timed, clock=time.perf_counter)
    tracer = provider.get_tracer("benchmark")
    with tracer.start_as_current_span("parent"):
        spans, starting = zip(*(timing(tracer.start_span, "span") for _ in range(25)), strict=True)
        # All at once, or a long history would empty the CPU's caches before each end that is timed.
        for span in spans:
            span.set_attributes(attributes)
        ending = [timing(span.end)[1] for span in spans]
    return median(starting) + median(ending)


def _export_tiny_chats(requests: int, provider: TracerProvider) -> float:
    """Each chat is a session of its own. The time is that of the last request, from its flush on."""
    tracer = provider.get_tracer("benchmark")
    for request in range(requests):
        for session in range(_SPANS // 3):
            chat = Conversation(f"session-{request}-{session}", _TINY_CHAT)
            for call in chat.calls():
                tracer.start_span("ChatCompletion", attributes=chat.attributes(call)).end()
        _, seconds = timed(provider.force_flush, clock=time.process_time)
    return seconds / _SPANS
