"""Send spans over OTLP/HTTP, and say plainly when they did not arrive."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import click
import requests
from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExportResult

from freshspan.cli.output import safe
from freshspan.engine.options import Options
from freshspan.sdk.spans import view
from freshspan.sources.http import GRPC_PORT, split_address, without_keys
from freshspan.sources.phoenix import ADDRESS_VARIABLES, variable
from freshspan.spans.sizes import span_size

_ADVICE = {
    401: "set OTEL_EXPORTER_OTLP_HEADERS, for example to 'authorization=Bearer%20KEY'",
    404: "OTLP is usually taken at /v1/traces",
}
_ADVICE |= {403: _ADVICE[401], 405: _ADVICE[404]}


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


def send_spans(spans: Iterable[ReadableSpan], url: str) -> int:
    """Send the spans as they are, a request at a time, and return how many. A failure ends the command."""
    session, sent = _WatchedSession(), 0
    if key := _phoenix_key(url):
        session.headers["Authorization"] = f"Bearer {key}"
    with _silenced("opentelemetry"), session:
        exporter = OTLPSpanExporter(endpoint=url, session=session)
        for request in _requests(spans):
            with suppress(_Failed):
                if exporter.export(request) is SpanExportResult.SUCCESS:
                    sent += len(request)
                    continue
            message = f"could not send to {shown(url)}: {session.problem}"
            if urlsplit(url).port == GRPC_PORT:
                message += f". Port {GRPC_PORT} is for gRPC; OTLP/HTTP is on 4318, or on 6006 in Phoenix"
            raise click.ClickException(message + (f" ({sent} spans had been sent)" if sent else ""))
    return sent


def _requests(spans: Iterable[ReadableSpan]) -> Iterator[list[ReadableSpan]]:
    limit, size = Options().max_request_bytes, 0
    request: list[ReadableSpan] = []
    for span in spans:
        cost = span_size(view(span)) + view(span).origin.size
        if request and size + cost > limit:
            yield request
            request, size = [], 0
        request.append(span)
        size += cost
    if request:
        yield request


def _phoenix_key(url: str) -> str | None:
    """Phoenix's key goes only to the server that Phoenix's own variables name."""
    named = filter(None, map(split_address, map(variable, ADDRESS_VARIABLES)))
    return variable("PHOENIX_API_KEY") if any(each[:2] == urlsplit(url)[:2] for each in named) else None


class _Failed(Exception):
    """Not a connection error, which the exporter would retry for ten seconds while the user waits."""


class _WatchedSession(requests.Session):
    """The exporter tells no cause, and takes a redirect, a web page or a partial success for success."""

    problem = "a span is too large, or cannot be encoded"

    def request(self, *arguments: Any, **options: Any) -> requests.Response:
        options["allow_redirects"] = False
        try:
            response = super().request(*arguments, **options)
        except (requests.RequestException, ValueError) as error:
            self.problem = _connection_problem(error)
            raise _Failed from None
        if problem := _reply_problem(response):
            self.problem = problem
            if response.status_code < 400:
                raise _Failed
        return response


def _connection_problem(error: Exception) -> str:
    if isinstance(error, ValueError):
        return "the address, a header or the key has a character that HTTP does not allow there"
    if isinstance(error, requests.Timeout):
        return "it did not answer in time"
    if isinstance(error, requests.exceptions.SSLError):
        return "the TLS handshake failed; check http:// against https://, and the certificate"
    return "the connection failed; is the server running there?"


def _reply_problem(response: requests.Response) -> str | None:
    if response.status_code >= 300:
        advice = _ADVICE.get(response.status_code)
        return f"it answered HTTP {response.status_code}" + (f"; {advice}" if advice else "")
    if "html" in response.headers.get("Content-Type", ""):
        return f"it answered with a web page; {_ADVICE[404]}"
    with suppress(DecodeError):
        if rejected := ExportTraceServiceResponse.FromString(response.content).partial_success.rejected_spans:
            return f"it rejected {rejected} span(s)"
    return None


@contextmanager
def _silenced(name: str) -> Iterator[None]:
    """The SDK's log lines may hold the whole address or a header, and the cause is reported anyway."""
    logger = logging.getLogger(name)
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
