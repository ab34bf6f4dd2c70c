"""What the proxy's sending half costs, beside what the stock SDK spends on encoding the same spans.

The proxy is the real command, in a process of its own whose CPU and memory are read from Linux's /proc.
"""

import asyncio
import re
import secrets
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from http.client import HTTPConnection
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import ReadableSpan

from benchmarks import page
from benchmarks.data import Data
from benchmarks.meters import needs_another_run, timed
from benchmarks.receiver import receiving
from benchmarks.workloads import Conversation
from freshspan.demo.comparison import complete_provider

#: A request holds as many spans as the SDK's batch, within about as many bytes as a gRPC server takes.
_BATCH_SPANS, _BATCH_BYTES = 512, 4_000_000
_LATENCY_SPANS, _CLIENTS, _REQUESTS_PER_CLIENT = 40, 200, 2
_HEADERS = {"Content-Type": "application/x-protobuf"}


class _Proxy(NamedTuple):
    url: str
    pid: int

    def cpu_seconds(self) -> float:
        threads = Path(f"/proc/{self.pid}/task").glob("*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9

    def peak_bytes(self) -> int:
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.pid}/status").read_text())[0])


class _Result(NamedTuple):
    spans: int
    size: int
    stock_seconds: float
    proxy_seconds: float
    added_seconds: float


def run(data: Data) -> page.Sections:
    if sys.platform != "linux":
        page.progress("the proxy's sending half is left out: it is measured on Linux")
        return {}
    with receiving() as (backend_url, received):
        with started_proxy(backend_url) as proxy:

            def measure(name: str, spans: Iterable[ReadableSpan]) -> _Result:
                result = _measure(list(spans), proxy, backend_url)
                page.progress("proxy, sending: " + ", ".join(_row(name, [result])))
                received.clear()
                return result

            rows = [
                _row(page.text(each.name), [measure(each.name, _calls(each.conversations))])
                for each in data.conversations
            ]
            if data.runs:
                rows.append(_row("Frameworks", [measure(each.name, each.spans()) for each in data.runs]))
            rows.append(_row("Not GenAI", [measure("not GenAI", _web_requests())]))
        longest = max((each.longest() for each in data.conversations), key=Conversation.count_calls)
        spans = list(_calls([longest]))[-_REQUESTS_PER_CLIENT:]
        bodies = [_encode([span]) for span in spans]
        with started_proxy(backend_url) as proxy:
            refusals = asyncio.run(_crowd(proxy.url, bodies))
            peak = proxy.peak_bytes()
    table = page.table(["Spans", "MB/s", "Spans/s", "CPU of SDK's encoding", "Added latency"], rows)
    method = (
        "Rates are per CPU second, in 4 MB requests; latency is the median for one span. "
        f"With {_CLIENTS} clients sending {page.size(len(bodies[-1]))} calls at once, "
        f"memory peaked at {page.size(peak)} and {refusals} requests were retried."
    )
    return {"proxy-sending": f"{table}\n\n{method}"}


def _row(name: str, results: Sequence[_Result]) -> list[str]:
    spans, size, _, seconds, _ = map(sum, zip(*results, strict=True))
    shares = sorted({each.proxy_seconds / each.stock_seconds for each in results})
    share = " to ".join(map(page.times, sorted({shares[0], shares[-1]})))
    latency = max(each.added_seconds for each in results)
    return [
        name,
        f"{size / seconds / 1e6:,.0f}",
        f"{spans / seconds:,.0f}",
        share,
        f"{latency * 1000:.1f} ms",
    ]


def _measure(spans: list[ReadableSpan], proxy: _Proxy, backend_url: str) -> _Result:
    batches = list(_batches(spans))
    stock: list[float] = []
    ours: list[float] = []
    while needs_another_run(ours):
        stock.append(0.0)
        size, began = 0, proxy.cpu_seconds()
        with _Client(proxy.url) as client:
            for batch in batches:
                body, seconds = timed(_encode, batch)
                stock[-1] += seconds
                size += len(body)
                client.post(body)
        ours.append(proxy.cpu_seconds() - began)
    # From the middle, where a history has its usual length.
    middle = spans[max(len(spans) - _LATENCY_SPANS, 0) // 2 :][:_LATENCY_SPANS]
    with _Client(proxy.url) as through, _Client(backend_url) as direct:
        added = [through.post(body) - direct.post(body) for body in (_encode([span]) for span in middle)]
    return _Result(len(spans), size, min(stock), min(ours), median(added))


def _encode(spans: Sequence[ReadableSpan]) -> bytes:
    return encode_spans(spans).SerializeToString()


def _batches(spans: Sequence[ReadableSpan]) -> Iterator[list[ReadableSpan]]:
    batch: list[ReadableSpan] = []
    size = 0
    for span in spans:
        batch.append(span)
        size += sum(len(key) + len(str(value)) for key, value in span.attributes.items())
        if len(batch) == _BATCH_SPANS or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _ended(name: str, all_attributes: Iterable[Mapping[str, Any]]) -> Iterator[ReadableSpan]:
    tracer = complete_provider("benchmark").get_tracer("benchmark")
    for attributes in all_attributes:
        span = tracer.start_span(name, attributes=attributes)
        span.end()
        yield span


def _calls(conversations: Iterable[Conversation]) -> Iterator[ReadableSpan]:
    return _ended(
        "ChatCompletion", (each.attributes(call) for each in conversations for call in each.calls())
    )


def _web_requests() -> Iterator[ReadableSpan]:
    fixed = {
        "http.request.method": "GET",
        "http.route": "/orders/{id}",
        "http.response.status_code": 200,
        "server.address": "shop.example",
        "url.scheme": "https",
    }
    return _ended(
        "GET /orders/{id}", (fixed | {"url.path": f"/orders/{n}"} for n in range(10 * _BATCH_SPANS))
    )


class _Client:
    """A new tenant, so that nothing that was sent before counts as delivered."""

    def __init__(self, url: str) -> None:
        self._connection = HTTPConnection(urlsplit(url).netloc)
        self._headers = _HEADERS | {"Authorization": secrets.token_hex()}

    def __enter__(self) -> "_Client":
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    def post(self, body: bytes) -> float:
        """How many seconds it took."""
        began = time.perf_counter()
        self._connection.request("POST", "/v1/traces", body, self._headers)
        response = self._connection.getresponse()
        if (answer := response.read()) or response.status != 200:
            raise RuntimeError(f"spans were refused: {response.status} {answer!r}")
        return time.perf_counter() - began


async def _crowd(url: str, bodies: Sequence[bytes]) -> int:
    """Each client is a tenant, and retries until it is served. Returns the number of retries."""
    import aiohttp  # It comes with the extra `proxy`.

    async def client(session: aiohttp.ClientSession, number: int) -> int:
        headers, waiting, retries = _HEADERS | {"Authorization": str(number)}, list(bodies), 0
        while waiting:
            async with session.post(f"{url}/v1/traces", data=waiting[0], headers=headers) as response:
                if response.status in (502, 503):
                    retries += 1
                    await asyncio.sleep(1)
                else:
                    response.raise_for_status()
                    del waiting[0]
        return retries

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        return sum(await asyncio.gather(*(client(session, number) for number in range(_CLIENTS))))


@contextmanager
def started_proxy(backend_url: str, *more_flags: str) -> Iterator[_Proxy]:
    flags = ["--listen", "127.0.0.1:0", "--grpc-listen", "off", *more_flags]
    command = [sys.executable, "-m", "freshspan", "proxy", backend_url, *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            _, sending = islice(process.stdout, 2)
            yield _Proxy(sending.split()[-1].removesuffix("/v1/traces"), process.pid)
        finally:
            process.kill()
