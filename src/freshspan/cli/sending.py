"""Send spans over OTLP/HTTP, and say plainly when they did not arrive."""

import gzip
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from urllib.parse import urlsplit

import click
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from freshspan.cli.output import safe
from freshspan.engine import Engine, Options
from freshspan.otlp.spans import request_of
from freshspan.sources.errors import SourceError
from freshspan.sources.http import Api, Refused, parse_headers, split_address, variable, without_keys
from freshspan.sources.phoenix.server import ADDRESS_VARIABLES
from freshspan.sources.server import DEFAULT_TIMEOUT
from freshspan.spans import Span

#: How many spans are held at a time. A restored one can be a megabyte.
_BATCH = 64
_KEY_ADVICE = "set OTEL_EXPORTER_OTLP_HEADERS, for example to 'authorization=Bearer%20KEY'"
_PATH_ADVICE = "OTLP is usually taken at /v1/traces"


def endpoint_option_value(ctx: click.Context, param: click.Parameter, value: str | None) -> str | None:
    """A click callback: the OTLP/HTTP address for traces, given that or only the server's."""
    if value is None:
        return None
    if url := split_address(value):
        return url._replace(path=url.path.rstrip("/") or "/v1/traces").geturl()
    raise click.BadParameter("give an OTLP/HTTP address, such as http://localhost:6006 for Phoenix")


def shown(url: str) -> str:
    """The address without the parts that may hold a key."""
    return safe(without_keys(urlsplit(url)), one_line=True)


def send_spans(spans: Iterable[Span], url: str) -> int:
    """Send the spans as they are, a request at a time, and return how many. A failure ends the command."""
    sent = 0
    for request in _requests(iter(spans)):
        try:
            _post(request_of(request).SerializeToString(), url)
        except SourceError as error:
            so_far = f" ({sent} spans had been sent)" if sent else ""
            raise click.ClickException(safe(f"could not send: {error}{so_far}", one_line=True)) from None
        sent += len(request)
    return sent


def _requests(spans: Iterator[Span]) -> Iterator[list[Span]]:
    engine = Engine(Options(window="full"))
    while some := list(islice(spans, _BATCH)):
        batch = engine.batch(some)
        while request := batch.next_request():
            yield request.spans
            batch.delivered()


def _post(body: bytes, url: str) -> None:
    headers = {"Accept": "*/*", "Content-Type": "application/x-protobuf"}
    if key := _phoenix_key(url):
        headers["authorization"] = f"Bearer {key}"
    headers |= parse_headers(_setting("HEADERS"))
    if _setting("COMPRESSION").lower() == "gzip":
        body, headers["Content-Encoding"] = gzip.compress(body), "gzip"
    api = Api("the server", url, headers, _timeout(), _KEY_ADVICE)
    client = _setting("CLIENT_CERTIFICATE"), _setting("CLIENT_KEY") or None
    try:
        reply = api.request(
            "POST", "", data=body, verify=_setting("CERTIFICATE") or True, cert=client if client[0] else None
        )
    except Refused as refusal:
        if refusal.status in (404, 405):
            raise SourceError(f"{refusal}; {_PATH_ADVICE}") from None
        raise
    if "html" in reply.headers.get("Content-Type", ""):
        raise SourceError(f"{api.name} answered with a web page; {_PATH_ADVICE}")
    with suppress(DecodeError):
        if rejected := ExportTraceServiceResponse.FromString(reply.content).partial_success.rejected_spans:
            raise SourceError(f"{api.name} rejected {rejected} span(s)")


def _setting(name: str) -> str:
    """One of the variables of OpenTelemetry's own exporters."""
    return variable(f"OTEL_EXPORTER_OTLP_TRACES_{name}", f"OTEL_EXPORTER_OTLP_{name}")


def _timeout() -> float:
    with suppress(ValueError):
        if 0 < (seconds := float(_setting("TIMEOUT"))) <= 86_400:
            return seconds
    return DEFAULT_TIMEOUT


def _phoenix_key(url: str) -> str | None:
    """Phoenix's key goes only to the server that Phoenix's own variables name."""
    named = filter(None, map(split_address, map(variable, ADDRESS_VARIABLES)))
    return variable("PHOENIX_API_KEY") if any(each[:2] == urlsplit(url)[:2] for each in named) else None
