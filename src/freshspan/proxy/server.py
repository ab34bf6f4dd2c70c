"""Start the proxy's listeners, say where they are, and drain them on a signal."""

import asyncio
import logging
import signal
import socket
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from functools import partial

import grpc
import prometheus_client
from aiohttp import web
from yarl import URL

from freshspan.engine import Options
from freshspan.proxy.connections import MAX_HEADER_BYTES
from freshspan.proxy.memory import USES, MemoryBudget
from freshspan.proxy.metrics import Metrics
from freshspan.proxy.reading import Reader
from freshspan.proxy.sending.backend import cause_of
from freshspan.proxy.sending.grpc_receiver import GrpcReceiver
from freshspan.proxy.sending.http_receiver import HttpReceiver
from freshspan.proxy.sending.sender import Forwarder
from freshspan.proxy.settings import ListenAddress, Settings

logger = logging.getLogger("freshspan")

#: After the last OTLP request is answered, how long pages and WebSockets get to finish.
_CLOSING_SECONDS = 2
_PROBE_SECONDS = 3


class CannotStart(Exception):
    """Its message is for the user."""


async def serve(settings: Settings, options: Options, say: Callable[[str], None]) -> None:
    """Run until SIGTERM or SIGINT."""
    stop = asyncio.Event()
    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))

    async with AsyncExitStack() as stack:
        memory = MemoryBudget(settings.max_memory_bytes)
        metrics = Metrics()
        forwarder = Forwarder(settings, options, memory, metrics)
        _connect_gauges(metrics, forwarder, memory)
        stack.push_async_callback(forwarder.backend.close)
        reader = await stack.enter_async_context(Reader(settings.backend_url))
        address = await _start_http(_application(forwarder, reader), settings.listen, stack)
        _refuse_a_loop(settings, address)
        grpc_address = await _start_grpc(forwarder, stack)
        say(_welcome(settings, options, address, grpc_address))
        await asyncio.gather(*map(_probe, {settings.backend_url, settings.otlp_url}))

        await stop.wait()
        say(f"Stopping. Requests under way: {forwarder.intake.requests}.")
        stop.clear()
        # A second signal ends the wait. A request cut off is not acknowledged, so its client sends it again.
        waits = [asyncio.create_task(forwarder.intake.drain()), asyncio.create_task(stop.wait())]
        await asyncio.wait(waits, timeout=settings.timeout, return_when=asyncio.FIRST_COMPLETED)


def _connect_gauges(metrics: Metrics, forwarder: Forwarder, memory: MemoryBudget) -> None:
    metrics.requests_in_flight.set_function(lambda: forwarder.intake.requests)
    metrics.reserved_bytes.set_function(lambda: memory.used["sending"])
    metrics.ledgers_held.set_function(lambda: len(forwarder.engine.store))
    for use in USES:
        metrics.memory_bytes.labels(use).set_function(partial(memory.used.__getitem__, use))


def _application(forwarder: Forwarder, reader: Reader) -> web.Application:
    async def own_page(request: web.Request) -> web.Response:
        if request.path == "/freshspan/metrics":
            text = prometheus_client.generate_latest(forwarder.metrics.registry).decode()
            return web.Response(text=text, headers={"Content-Type": "text/plain; version=0.0.4"})
        if request.path != "/freshspan/health":
            return web.Response(status=404, text="There are /freshspan/health and /freshspan/metrics.\n")
        if forwarder.intake.is_draining:
            return web.Response(status=503, text="draining\n")
        return web.Response(text="ok\n")

    application = web.Application()
    # A client that is given the UI's address, with its path prefix, sends its spans below that prefix.
    for prefix in {"", URL(forwarder.settings.backend_url).path.rstrip("/")}:
        otlp_path = prefix + "/v1/{signal:traces|logs|metrics}{slash:/?}"
        application.router.add_route("*", otlp_path, HttpReceiver(forwarder).handle)
    application.router.add_route("*", "/freshspan/{page:.*}", own_page)
    application.router.add_route("*", r"/{path:[\s\S]*}", reader.handle)
    return application


async def _start_http(
    application: web.Application, address: ListenAddress, stack: AsyncExitStack
) -> ListenAddress:
    runner = web.AppRunner(
        application,
        access_log=None,
        auto_decompress=False,
        max_line_size=MAX_HEADER_BYTES,
        max_field_size=MAX_HEADER_BYTES,
        shutdown_timeout=_CLOSING_SECONDS,
    )
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    try:
        await web.TCPSite(runner, *address, backlog=1024).start()
    except OSError as error:
        raise CannotStart(f"cannot listen on {address}: {cause_of(error)}. Set --listen.") from None
    return ListenAddress(address.host, runner.addresses[0][1])


async def _start_grpc(forwarder: Forwarder, stack: AsyncExitStack) -> ListenAddress | None:
    address = forwarder.settings.grpc_listen
    if address is None:
        return None
    try:
        # gRPC would print a page of its own about a port that is taken, and raise without the cause.
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        socket.create_server(address, family=family).close()
        server: grpc.aio.Server = GrpcReceiver(forwarder).server
        port = server.add_insecure_port(str(address))
    except (OSError, RuntimeError) as error:
        problem = f"cannot listen for gRPC on {address}: {cause_of(error)}"
        if forwarder.settings.needs_grpc:
            raise CannotStart(f"{problem}. Set --grpc-listen to another address, or to off.") from None
        # Phoenix and Jaeger take this port by default.
        logger.warning("%s. Spans sent there do not pass the proxy; to take gRPC, set --grpc-listen", problem)
        return None
    await server.start()
    stack.push_async_callback(server.stop, _CLOSING_SECONDS)
    return ListenAddress(address.host, port)


def _refuse_a_loop(settings: Settings, address: ListenAddress) -> None:
    this_machine = {"localhost", "127.0.0.1", "0.0.0.0", "::1", "::"}
    own_hosts = this_machine if address.host in this_machine else {address.host}
    for url in map(URL, (settings.backend_url, settings.otlp_url)):
        if url.host in own_hosts and url.port == address.port:
            raise CannotStart(f"{url} is the proxy's own address. Give the backend's, or set --listen.")


def _welcome(
    settings: Settings, options: Options, address: ListenAddress, grpc_address: ListenAddress | None
) -> str:
    def url(listening: ListenAddress) -> str:
        is_everywhere = listening.host in ("0.0.0.0", "::")
        return f"http://{listening._replace(host='localhost') if is_everywhere else listening}"

    lines = [
        f"Forwarding spans to {settings.otlp_url}/v1/traces, with window {options.window}.",
        f"  Send spans (HTTP)  {url(address)}/v1/traces",
        *([f"  Send spans (gRPC)  {url(grpc_address)}"] if grpc_address else []),
        f"  Open the UI        {url(address)}{URL(settings.backend_url).raw_path}",
    ]
    return "\n".join(lines)


async def _probe(backend_url: str) -> None:
    """The proxy starts all the same, as the backend may still be starting."""
    url = URL(backend_url)
    try:
        _, writer = await asyncio.wait_for(asyncio.open_connection(url.host, url.port), _PROBE_SECONDS)
    except (OSError, asyncio.TimeoutError) as error:
        logger.warning("cannot reach %s: %s. Clients are told to retry until it is up", url, cause_of(error))
    else:
        writer.close()
        with suppress(OSError):
            await writer.wait_closed()
