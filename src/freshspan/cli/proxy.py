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
from freshspan.proxy.settings import DEFAULT_GRPC_LISTEN, DEFAULT_LISTEN, CannotStart, ListenAddress, Settings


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


def _header_names(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> tuple[str, ...]:
    """A variable cannot be repeated, so each value may list several names."""
    return tuple(" ".join(texts).replace(",", " ").lower().split())


def _setting(flag: str, **details: Any) -> Callable[[Command], Command]:
    """A flag of the proxy's own. `Options` reads the variables of those that it shares with the processor."""
    variable = "FRESHSPAN_" + flag.removeprefix("--").replace("-", "_").upper()
    return click.option(flag, envvar=variable, **details)


def _bytes(meaning: str, default: int) -> dict[str, Any]:
    return {"type": click.IntRange(1), "metavar": "N", "help": f"{meaning} [default: {default}]"}


_FILE = click.Path(exists=True, dir_okay=False)


@click.command(context_settings={"show_default": True})
@click.argument("backend_url", metavar="URL", envvar="FRESHSPAN_URL", callback=_url)
@_setting(
    "--otlp", metavar="URL", callback=_url, help="The backend's OTLP/HTTP receiver, if it is not at URL."
)
@_setting(
    "--listen",
    metavar="HOST:PORT",
    default=str(DEFAULT_LISTEN),
    callback=_address,
    help="Where to take OTLP/HTTP, and to serve the backend's UI and API.",
)
@_setting(
    "--grpc-listen",
    metavar="HOST:PORT",
    default=str(DEFAULT_GRPC_LISTEN),
    callback=_address,
    help="Where to take OTLP/gRPC, or `off`.",
)
@_setting("--tls-cert", type=_FILE, help="Serve TLS on both ports, with this certificate in PEM.")
@_setting("--tls-key", type=_FILE, help="Its private key, if that is in another file.")
@window_option
@takes_options
@click.option(
    "--resend/--no-resend",
    default=None,
    help="Whether to mend what the backend loses, by reading back or by catch-ups. [default: resend]",
)
@click.option(
    "--max-request-bytes", **_bytes("The largest request to the backend.", Options().max_request_bytes)
)
@click.option("--max-state-bytes", **_bytes("Memory for what has been delivered.", Options().max_state_bytes))
@_setting("--max-body-bytes", **_bytes("The largest request from a client.", Settings.max_body_bytes))
@_setting(
    "--max-memory-bytes",
    **_bytes("Memory for requests, held spans and the cache.", Settings.max_memory_bytes),
)
@_setting(
    "--timeout",
    metavar="SECONDS",
    type=click.FloatRange(0, 86_400, min_open=True),
    default=Settings.timeout,
    help="How long to wait for a client's spans, for the backend's answer, and to drain.",
)
@_setting(
    "--neutral-header",
    metavar="NAME",
    multiple=True,
    callback=_header_names,
    help="A header that varies between requests and names no tenant. May be repeated.",
)
def proxy(
    backend_url: str, otlp: str | None, neutral_header: tuple[str, ...], options: Options, **flags: Any
) -> None:
    """Stand in front of the backend at URL: bound the spans sent, and restore the spans read.

    \b
    freshspan proxy http://localhost:6006
    freshspan proxy http://localhost:16686 --otlp http://localhost:14318

    Each flag has a variable, such as FRESHSPAN_GRPC_LISTEN for --grpc-listen, and URL has FRESHSPAN_URL.
    To trust a backend's own certificate, name its file in OTEL_EXPORTER_OTLP_CERTIFICATE.
    """
    if flags["tls_key"] and not flags["tls_cert"]:
        raise click.UsageError("--tls-key needs --tls-cert")
    try:
        from freshspan.proxy.server import serve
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
        neutral_headers=neutral_header,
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
