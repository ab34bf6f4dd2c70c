"""Put the proxy's parts together, say where it listens, and drain it on a signal."""

import asyncio
import gc
import logging
import signal
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack

from aiohttp import web
from yarl import URL

from freshspan.engine import Options, langfuse
from freshspan.proxy.listeners import listen_for_grpc, listen_for_http
from freshspan.proxy.memory import MemoryBudget
from freshspan.proxy.metrics import Metrics
from freshspan.proxy.pages import OwnPages, probe
from freshspan.proxy.reading import Reader
from freshspan.proxy.reading.phoenix.advice import advise
from freshspan.proxy.sending.grpc_receiver import GrpcReceiver
from freshspan.proxy.sending.http_receiver import HttpReceiver
from freshspan.proxy.sending.sender import Forwarder
from freshspan.proxy.settings import CannotStart, ListenAddress, Settings

logger = logging.getLogger("freshspan")

#: While a thread computes, the event loop waits this long after each system call. The default is 5 ms.
_THREAD_SWITCH_SECONDS = 0.0005


async def serve(settings: Settings, options: Options, say: Callable[[str], None]) -> None:
    """Run until SIGTERM or SIGINT. Raises `CannotStart`."""
    sys.setswitchinterval(_THREAD_SWITCH_SECONDS)
    # A full collection stops every thread. This spares it all that the imports have made.
    gc.freeze()
    if any(map(langfuse.is_its_url, (settings.backend_url, settings.otlp_url))):
        options = langfuse.safe_options(options)
    stop = asyncio.Event()
    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))

    async with AsyncExitStack() as stack:
        memory = MemoryBudget(settings.max_memory_bytes)
        metrics = Metrics()
        forwarder = Forwarder(settings, options, memory, metrics)
        stack.push_async_callback(forwarder.backend.close)
        await stack.enter_async_context(forwarder.readback)
        reader = Reader(
            settings.backend_url, memory=memory, metrics=metrics, on_deletion=forwarder.readback.note_deletion
        )
        await stack.enter_async_context(reader)

        application = web.Application()
        OwnPages(forwarder, memory).add_routes(application.router)
        HttpReceiver(forwarder).add_routes(application.router)
        application.router.add_route("*", r"/{path:[\s\S]*}", reader.handle)
        address = await listen_for_http(application, settings, stack)
        _refuse_a_loop(settings, address)
        grpc_address = await listen_for_grpc(GrpcReceiver(forwarder).server, settings, stack)
        say(_welcome(settings, options, address, grpc_address))
        checks = asyncio.create_task(_check_backend(settings, address))
        stack.callback(checks.cancel)

        await stop.wait()
        say(f"Stopping. Requests under way: {forwarder.intake.requests}.")
        stop.clear()
        # A second signal ends the wait. A request cut off is not acknowledged, so its client sends it again.
        waits = [asyncio.create_task(_drain(forwarder)), asyncio.create_task(stop.wait())]
        await asyncio.wait(waits, timeout=settings.timeout, return_when=asyncio.FIRST_COMPLETED)


async def _drain(forwarder: Forwarder) -> None:
    await forwarder.intake.drain()
    await forwarder.readback.finish()


def _refuse_a_loop(settings: Settings, address: ListenAddress) -> None:
    this_machine = {"localhost", "127.0.0.1", "0.0.0.0", "::1", "::"}
    own_hosts = this_machine if address.host in this_machine else {address.host}
    for url in map(URL, (settings.backend_url, settings.otlp_url)):
        if url.host in own_hosts and url.port == address.port:
            raise CannotStart(f"{url} is the proxy's own address. Give the backend's, or set --listen.")


def _welcome(
    settings: Settings, options: Options, address: ListenAddress, grpc_address: ListenAddress | None
) -> str:
    lines = [
        f"Forwarding spans to {settings.otlp_url}/v1/traces, with window {options.window}.",
        f"  Send spans (HTTP)  {_own_url(settings, address)}/v1/traces",
    ]
    if grpc_address:
        lines.append(f"  Send spans (gRPC)  {_own_url(settings, grpc_address)}")
    lines.append(f"  Open the UI        {_ui_url(settings, address)}")
    return "\n".join(lines)


def _own_url(settings: Settings, address: ListenAddress) -> str:
    if address.host in ("0.0.0.0", "::"):
        address = address._replace(host="localhost")
    return f"{'https' if settings.tls_cert else 'http'}://{address}"


def _ui_url(settings: Settings, address: ListenAddress) -> str:
    return _own_url(settings, address) + URL(settings.backend_url).raw_path


async def _check_backend(settings: Settings, address: ListenAddress) -> None:
    """Only warns. The proxy starts all the same, as the backend may still be starting."""
    for url in {settings.backend_url, settings.otlp_url}:
        if problem := await probe(url):
            logger.warning("cannot reach %s: %s. Clients are told to retry until it is up", url, problem)
    await advise(settings.backend_url, _ui_url(settings, address))
