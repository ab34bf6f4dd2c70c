"""Open the proxy's two ports, and say why if that fails."""

import logging
import socket
from contextlib import AsyncExitStack
from errno import EADDRINUSE

from aiohttp import web
from grpclib.server import Server

from freshspan.proxy.connections import MAX_HEADER_BYTES, cause_of
from freshspan.proxy.ports import holder_of
from freshspan.proxy.settings import DEFAULT_GRPC_LISTEN, CannotStart, ListenAddress, Settings
from freshspan.proxy.tls import listener_context

logger = logging.getLogger("freshspan")

#: After the last OTLP request is answered, how long pages and WebSockets get to finish.
_CLOSING_SECONDS = 2
_BACKLOG = 1024


async def listen_for_http(
    application: web.Application, settings: Settings, stack: AsyncExitStack
) -> ListenAddress:
    """Returns the address with the port that was taken. `stack` closes the listener."""
    address = settings.listen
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
    tls = listener_context(settings, "http/1.1")
    try:
        await web.TCPSite(runner, *address, backlog=_BACKLOG, ssl_context=tls).start()
    except OSError as error:
        raise CannotStart(f"cannot listen on {_failure(address, error)}. Set --listen.") from None
    return ListenAddress(address.host, runner.addresses[0][1])


async def listen_for_grpc(server: Server, settings: Settings, stack: AsyncExitStack) -> ListenAddress | None:
    """Likewise. Returns None if gRPC is off, or if it was not asked for and its port is taken."""
    address = settings.grpc_listen
    if address is None or address.port != DEFAULT_GRPC_LISTEN.port:
        _warn_if_default_port_is_held()
    if address is None:
        return None
    try:
        listener = _bind(address)
    except OSError as error:
        problem = f"cannot listen for gRPC on {_failure(address, error)}"
        if settings.needs_grpc:
            raise CannotStart(f"{problem}. Set --grpc-listen to another address, or to off.") from None
        # Phoenix and Jaeger take this port by default.
        _warn_of_bypass(problem)
        return None
    await server.start(sock=listener, backlog=_BACKLOG, ssl=listener_context(settings, "h2"))
    stack.callback(server.close)
    return ListenAddress(address.host, listener.getsockname()[1])


def _bind(address: ListenAddress) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    listener = socket.create_server(address, family=family, dualstack_ipv6=address.host == "::")
    # Connections inherit this. Without it, the last frame of each answer waits for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _failure(address: ListenAddress, error: OSError) -> str:
    holder = holder_of(address.port)
    return f"{address}: {cause_of(error)}" + (f" by {holder}" if holder and error.errno == EADDRINUSE else "")


def _warn_if_default_port_is_held() -> None:
    port = DEFAULT_GRPC_LISTEN.port
    if holder := holder_of(port):
        _warn_of_bypass(f"port {port}, where gRPC exporters send by default, is held by {holder}")


def _warn_of_bypass(problem: str) -> None:
    logger.warning(
        "%s. Spans sent there do not pass this proxy. phoenix.otel.register() sends them there, unless it is "
        'given protocol="http/protobuf" and the address under "Send spans (HTTP)" as its endpoint',
        problem,
    )
