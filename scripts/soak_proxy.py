"""Put the proxy under senders, readers and stalled clients at once, for longer than CI can.

    scripts/servers python scripts/soak_proxy.py [--minutes 2] [--senders 200] [--readers 20]

The backend is a real Jaeger, and all is on loopback. Half of the senders use HTTP and half gRPC. Each sends
one call of its conversation every `--pause` seconds, and one more sends 60 MB in a request twice a minute.
Readers open conversations as the UI does. Of each kind of client, 20 more stall midway.

It exits 1 unless memory stayed within the stated bound, every health check was answered within 250 ms, and
every acknowledged span restores from Jaeger. It runs on Linux, and needs the `test` extra.
"""

import argparse
import asyncio
import http.client
import multiprocessing
import random
import re
import socket
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
import grpc
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from freshspan.engine import Options
from freshspan.proxy.settings import Settings
from freshspan.sources import Jaeger

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
from support import servers
from support.proxy import running_proxy
from support.proxy_ends import PROTOBUF, stalled_grpc_export

SERVICE = "soak"
HEALTH_SECONDS = 0.25
#: What docs/operating-the-proxy.md allows for the program itself, besides its two caps.
PROGRAM_BYTES = 200_000_000
MEMORY_BOUND = Settings.max_memory_bytes + Options().max_state_bytes + PROGRAM_BYTES
CALLS, WORDS = 30, 100
#: A conversation of about 60 MB.
LARGE_CALLS, LARGE_WORDS, LARGE_PAUSE = 100, 640, 30
STALLED = 20


@dataclass
class Conversation:
    """One trace, whose calls can be made again from its id."""

    calls: int = CALLS
    words: int = WORDS
    id: int = field(default_factory=lambda: random.getrandbits(127) + 1)
    #: How many of its calls the proxy has acknowledged.
    acknowledged: int = 0

    def __post_init__(self) -> None:
        self._messages: list[str] = []

    def attributes(self, call: int) -> dict[str, str]:
        while len(self._messages) < 2 * call - 1:
            seeded = random.Random(self.id + len(self._messages))
            self._messages.append(seeded.randbytes(4 * self.words).hex(" ", 4))
        attributes = {"openinference.span.kind": "LLM", "session.id": str(self.id)}
        for number, text in enumerate(self._messages[: 2 * call - 1]):
            attributes[f"llm.input_messages.{number}.message.role"] = "assistant" if number % 2 else "user"
            attributes[f"llm.input_messages.{number}.message.content"] = text
        return attributes

    def request(self, call: int) -> bytes:
        """Encoded requests can be joined into one."""
        now = time.time_ns()
        span = {
            "trace_id": self.id.to_bytes(16, "big"),
            "span_id": call.to_bytes(8, "big"),
            "name": "call",
            "start_time_unix_nano": now - 10**6,
            "end_time_unix_nano": now,
            "attributes": key_values(self.attributes(call)),
        }
        resource = {"attributes": key_values({"service.name": SERVICE})}
        group = {"resource": resource, "scope_spans": [{"spans": [span]}]}
        return ExportTraceServiceRequest(resource_spans=[group]).SerializeToString()


def key_values(attributes: dict[str, str]) -> list[dict]:
    return [{"key": key, "value": {"string_value": value}} for key, value in attributes.items()]


class Load:
    """The clients, and what they were told."""

    def __init__(self, proxy, session: aiohttp.ClientSession, seconds: float, pause: float) -> None:
        self._proxy, self._session, self._pause = proxy, session, pause
        self._end = time.monotonic() + seconds
        self.conversations: list[Conversation] = []
        self.answers: Counter[str] = Counter()

    @property
    def _is_over(self) -> bool:
        return time.monotonic() > self._end

    async def send_by_http(self) -> None:
        await self._converse(self._post)

    async def send_by_grpc(self) -> None:
        # Else all channels would share one connection.
        options = [("grpc.use_local_subchannel_pool", 1)]
        async with grpc.aio.insecure_channel(self._proxy.grpc_address, options) as channel:
            call = channel.unary_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export")

            async def export(request: bytes) -> bool:
                try:
                    reply = await call(request)
                except grpc.RpcError as error:
                    return self._note("gRPC", error.code().name)
                return self._note("gRPC", "partial success" if reply else "OK")

            await self._converse(export)

    async def send_large_requests(self) -> None:
        while not self._is_over:
            conversation = self._begin(Conversation(LARGE_CALLS, LARGE_WORDS))
            calls = map(conversation.request, range(1, LARGE_CALLS + 1))
            await self._deliver(self._post, await asyncio.to_thread(b"".join, calls))
            conversation.acknowledged = LARGE_CALLS
            await asyncio.sleep(min(LARGE_PAUSE, self._end - time.monotonic()))

    async def read(self) -> None:
        while not self._is_over:
            await self._rest()
            if begun := [each for each in self.conversations if each.acknowledged]:
                async with self._session.get(f"/api/traces/{random.choice(begun).id:032x}") as reply:
                    async for _ in reply.content.iter_any():
                        pass
                self.answers[f"read {reply.status}"] += 1

    async def stall(self) -> None:
        """The proxy gives up on stalled exports after its `--timeout`, so new ones keep coming."""
        while not self._is_over:
            await self._rest()
            with await asyncio.to_thread(self._stalled_clients):
                await asyncio.sleep(min(Settings.timeout, self._end - time.monotonic()))

    def _stalled_clients(self) -> ExitStack:
        head = f"Host: soak\r\nContent-Type: {PROTOBUF}\r\nContent-Length: 60000000\r\n\r\n"
        largest = max(self.conversations, key=lambda each: each.acknowledged)
        clients = ExitStack()
        clients.enter_context(stalled_grpc_export(self._proxy.grpc_address, announced=60_000_000))
        clients.enter_context(
            stalled_http(self._proxy.url, f"POST /v1/traces HTTP/1.1\r\n{head}{'x' * 10**5}")
        )
        # A reader that never takes its reply.
        opening = f"GET /api/traces/{largest.id:032x} HTTP/1.1\r\nHost: soak\r\n\r\n"
        clients.enter_context(stalled_http(self._proxy.url, opening))
        return clients

    async def _converse(self, export) -> None:
        while not self._is_over:
            conversation = self._begin(Conversation())
            for call in range(1, CALLS + 1):
                await self._rest()
                if self._is_over:
                    return
                await self._deliver(export, conversation.request(call))
                conversation.acknowledged = call

    async def _deliver(self, export, request: bytes) -> None:
        while not await export(request):
            await asyncio.sleep(1)

    async def _post(self, request: bytes) -> bool:
        async with self._session.post(
            "/v1/traces", data=request, headers={"Content-Type": PROTOBUF}
        ) as reply:
            is_partial = reply.status == 200 and await reply.read()
        return self._note("HTTP", "partial success" if is_partial else str(reply.status))

    def _note(self, protocol: str, status: str) -> bool:
        """Whether the spans were acknowledged. If not, the answer must be one that exporters retry."""
        self.answers[f"{protocol} {status}"] += 1
        assert status in ("200", "OK", "503", "UNAVAILABLE"), f"spans were refused for good: {status}"
        return status in ("200", "OK")

    def _begin(self, conversation: Conversation) -> Conversation:
        self.conversations.append(conversation)
        return conversation

    async def _rest(self) -> None:
        await asyncio.sleep(random.uniform(0, 2 * self._pause))


@contextmanager
def stalled_http(url: str, text: str) -> Iterator[None]:
    address = urlsplit(url)
    with socket.create_connection((address.hostname, address.port)) as connection:
        connection.sendall(text.encode())
        yield


async def run_load(proxy, arguments: argparse.Namespace) -> Load:
    async with aiohttp.ClientSession(proxy.url, connector=aiohttp.TCPConnector(limit=0)) as session:
        load = Load(proxy, session, 60 * arguments.minutes, arguments.pause)
        await asyncio.gather(
            load.send_large_requests(),
            *(
                load.send_by_grpc() if number % 2 else load.send_by_http()
                for number in range(arguments.senders)
            ),
            *(load.read() for _ in range(arguments.readers)),
            *(load.stall() for _ in range(STALLED)),
        )
    return load


def health_times(url: str, seconds: float) -> list[float]:
    """Each check makes a new connection. It runs in a process of its own, where no client can delay it."""
    times = []
    end = time.monotonic() + seconds
    while (began := time.monotonic()) < end:
        connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)
        connection.request("GET", "/freshspan/health")
        assert connection.getresponse().status == 200
        times.append(time.monotonic() - began)
        connection.close()
        time.sleep(0.05)
    return sorted(times)


def count_lost(conversation: Conversation, jaeger: Jaeger) -> int:
    """How many acknowledged calls are absent from the backend, or restore to something else."""
    if not conversation.acknowledged:
        return 0
    spans = jaeger.fetch(trace=f"{conversation.id:032x}", partial=True)
    restored = {span.context.span_id: span.attributes for span in spans}
    lost = 0
    for call in range(1, conversation.acknowledged + 1):
        lost += not conversation.attributes(call).items() <= restored.get(call, {}).items()
    return lost


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minutes", type=float, default=2)
    parser.add_argument("--senders", type=int, default=200)
    parser.add_argument("--readers", type=int, default=20)
    parser.add_argument("--pause", type=float, default=2, help="a client's mean pause, in seconds")
    arguments = parser.parse_args()

    with servers.jaeger() as backend:
        with (
            running_proxy(backend.url, "--otlp", backend.otlp_url, "--window", "delta") as proxy,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as checker,
        ):
            checks = checker.submit(health_times, proxy.url, 60 * arguments.minutes)
            load = asyncio.run(run_load(proxy, arguments))
            health = checks.result()
            status = Path(f"/proc/{proxy.process.pid}/status").read_text()
            peak = 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])
            print(proxy.output)
        jaeger = Jaeger(backend.url, SERVICE)
        lost = sum(count_lost(conversation, jaeger) for conversation in load.conversations)

    acknowledged = sum(conversation.acknowledged for conversation in load.conversations)
    median, usual, slowest = (1000 * health[int(share * (len(health) - 1))] for share in (0.5, 0.99, 1))
    print("Answers: " + ", ".join(f"{name}: {count:,}" for name, count in sorted(load.answers.items())))
    verdicts = {
        f"memory peaked at {peak / 1e6:.0f} MB of {MEMORY_BOUND / 1e6:.0f} MB": peak <= MEMORY_BOUND,
        f"health took {median:.0f} ms at the median, {usual:.0f} at 99% and {slowest:.0f} at most": (
            health[-1] <= HEALTH_SECONDS
        ),
        f"{lost:,} of {acknowledged:,} acknowledged spans are lost": acknowledged > 0 and not lost,
    }
    for text, holds in verdicts.items():
        print(f"{'ok    ' if holds else 'FAILED'} {text}")
    return 0 if all(verdicts.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
