"""`freshspan proxy`: bound spans on their way to a backend, and restore them on their way back."""

import asyncio
import dataclasses
import logging
import traceback
from collections.abc import Callable
from pathlib import PurePath
from typing import Any
from urllib.parse import urlsplit

import click
from click.core import ParameterSource

from freshspan.cli.arguments import Command
from freshspan.cli.replaying import takes_options, window_option
from freshspan.engine.options import Options
from freshspan.proxy.settings import DEFAULT_GRPC_LISTEN, DEFAULT_LISTEN, ListenAddress, Settings


def _url(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    if text is None:
        return None
    try:
        url = urlsplit(text)
        is_valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise click.BadParameter("give an http:// or https:// address, such as http://localhost:6006")
    if "@" in url.netloc or url.query or url.fragment:
        raise click.BadParameter("give no password or query here; each client sends its own credentials")
    return f"{url.scheme}://{url.netloc}{url.path}".rstrip("/").removesuffix("/v1/traces")


def _address(_: click.Context, parameter: click.Parameter, text: str) -> ListenAddress | None:
    if text == "off" and parameter.name == "grpc_listen":
        return None
    host, _colon, port = text.rpartition(":")
    if not port.isdecimal() or len(port) > 5 or int(port) > 65535:
        raise click.BadParameter(f"give HOST:PORT or PORT, such as {parameter.default}")
    return ListenAddress(host.strip("[]") or DEFAULT_LISTEN.host, int(port))


def _bytes_option(name: str, meaning: str, default: int) -> Callable[[Command], Command]:
    return click.option(name, type=click.IntRange(1), metavar="N", help=f"{meaning} [default: {default}]")


@click.command(context_settings={"show_default": True})
@click.argument("backend_url", metavar="URL", callback=_url)
@click.option(
    "--otlp", metavar="URL", callback=_url, help="The backend's OTLP/HTTP receiver, if it is not at URL."
)
@click.option(
    "--listen",
    metavar="HOST:PORT",
    default=str(DEFAULT_LISTEN),
    callback=_address,
    help="Where to take OTLP/HTTP, and to serve the backend's UI and API.",
)
@click.option(
    "--grpc-listen",
    metavar="HOST:PORT",
    default=str(DEFAULT_GRPC_LISTEN),
    callback=_address,
    help="Where to take OTLP/gRPC, or `off`.",
)
@window_option
@takes_options
@click.option("--resend/--no-resend", default=None, help="Whether to send catch-ups. [default: resend]")
@_bytes_option("--max-request-bytes", "The largest request to the backend.", Options().max_request_bytes)
@_bytes_option("--max-state-bytes", "Memory for what has been delivered.", Options().max_state_bytes)
@_bytes_option("--max-body-bytes", "The largest request from a client.", Settings.max_body_bytes)
@_bytes_option("--max-memory-bytes", "Memory for the requests under way.", Settings.max_memory_bytes)
@click.option(
    "--timeout",
    metavar="SECONDS",
    type=click.FloatRange(0, 86_400, min_open=True),
    default=Settings.timeout,
    help="How long to wait for a client's spans, for the backend's answer, and to drain.",
)
@click.option(
    "--neutral-header",
    metavar="NAME",
    multiple=True,
    help="A header that varies between requests and names no tenant. May be repeated.",
)
def proxy(
    backend_url: str, otlp: str | None, neutral_header: tuple[str, ...], options: Options, **flags: Any
) -> None:
    """Stand in front of the backend at URL: bound the spans sent, and restore the spans read.

    \b
    freshspan proxy http://localhost:6006
    freshspan proxy http://localhost:16686 --otlp http://localhost:14318

    An option of the processor that no flag sets is read from its FRESHSPAN_* variable.
    """
    try:
        from freshspan.proxy.server import CannotStart, serve
    except ModuleNotFoundError as error:
        advice = "pip install 'freshspan[proxy]', or '.[proxy]' in a clone"
        raise click.ClickException(f"the proxy needs {error.name}: {advice}") from None

    overrides = {name: flags.pop(name) for name in ("resend", "max_request_bytes", "max_state_bytes")}
    options = dataclasses.replace(options, **{k: v for k, v in overrides.items() if v is not None})
    source = click.get_current_context().get_parameter_source("grpc_listen")
    settings = Settings(
        backend_url,
        otlp or backend_url,
        grpc_listen=flags.pop("grpc_listen"),
        needs_grpc=source is not ParameterSource.DEFAULT,
        neutral_headers=tuple(map(str.lower, neutral_header)),
        **{name: value for name, value in flags.items() if value is not None},
    )
    handler = logging.StreamHandler()
    handler.setFormatter(_WithoutContent("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler])
    try:
        asyncio.run(serve(settings, options, click.echo))
    except CannotStart as error:
        raise click.ClickException(str(error)) from None


class _WithoutContent(logging.Formatter):
    """Libraries log exceptions whose text quotes a header or a body, so only the type and place are told."""

    def formatException(self, ei: Any) -> str:
        kind, _, stack = ei
        last_frame = traceback.extract_tb(stack)[-1:]
        place = "".join(f" at {PurePath(frame.filename).name}:{frame.lineno}" for frame in last_frame)
        return f"{kind.__name__}{place}"
