"""OTLP over gRPC."""

import asyncio
import base64
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any

import grpc
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from multidict import CIMultiDict

from freshspan.proxy.memory import Reservation
from freshspan.proxy.sending.answers import RETRYABLE, Answer, Refusal
from freshspan.proxy.sending.bodies import Body
from freshspan.proxy.sending.callers import OtlpCaller, passed_on
from freshspan.proxy.sending.sender import Forwarder

_SERVICES = {
    "traces": "opentelemetry.proto.collector.trace.v1.TraceService",
    "logs": "opentelemetry.proto.collector.logs.v1.LogsService",
    "metrics": "opentelemetry.proto.collector.metrics.v1.MetricsService",
}
_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    403: grpc.StatusCode.PERMISSION_DENIED,
    408: grpc.StatusCode.DEADLINE_EXCEEDED,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,
    **dict.fromkeys((415, 422), grpc.StatusCode.INVALID_ARGUMENT),
    **dict.fromkeys((404, 405, 501), grpc.StatusCode.UNIMPLEMENTED),
    **dict.fromkeys(RETRYABLE, grpc.StatusCode.UNAVAILABLE),
}
#: gRPC does not say whether a message is compressed. No OTLP message begins with either of these bytes.
_ENCODINGS = {b"\x1f": "gzip", b"\x78": "deflate"}
#: A message's size is known only once it has been read, so only this many are read at a time.
_READS_AT_ONCE = 4
_MAX_RETRY_SECONDS = 24 * 60 * 60


def code_for(status: int) -> grpc.StatusCode:
    return _CODES.get(status, grpc.StatusCode.INTERNAL)


class GrpcReceiver:
    """Make it inside the event loop. The caller gives `server` a port, and starts and stops it."""

    def __init__(self, forwarder: Forwarder) -> None:
        self._forwarder = forwarder
        self._reads = asyncio.Semaphore(_READS_AT_ONCE)
        # Taken as a stream, a request stays with its client until the handler asks for it.
        handlers = [
            grpc.method_handlers_generic_handler(
                service, {"Export": grpc.stream_unary_rpc_method_handler(partial(self._handle, signal))}
            )
            for signal, service in _SERVICES.items()
        ]
        options = {
            "grpc.max_receive_message_length": min(forwarder.settings.max_body_bytes, 2**31 - 1),
            # Messages are decompressed as HTTP bodies are, within the cap on memory.
            "grpc.per_message_decompression": 0,
            # Probing widens the window of each stream, and so lets unread requests take megabytes.
            "grpc.http2.bdp_probe": 0,
            # By default, a second proxy would share the port in silence.
            "grpc.so_reuseport": 0,
        }
        self.server = grpc.aio.server(handlers=handlers, options=list(options.items()))

    async def _handle(self, signal: str, _: object, context: Any) -> bytes:
        try:
            with self._forwarder.intake.admit() as reservation:
                answer = await self._export(signal, context, reservation)
        except Refusal as refusal:
            answer = refusal.answer
        self._forwarder.metrics.requests.labels(signal, answer.status).inc()
        if answer.status != 200:
            # Not `abort`, whose exception would keep the request in memory until a collection.
            context.set_code(code_for(answer.status))
            context.set_details(answer.message)
            context.set_trailing_metadata(_trailers(answer))
            return b""
        return answer.response().SerializeToString()

    async def _export(self, signal: str, context: Any, reservation: Reservation) -> Answer:
        try:
            data = await asyncio.wait_for(self._read(context, reservation), self._forwarder.settings.timeout)
        except asyncio.TimeoutError:
            raise Refusal.for_now("the message did not arrive within --timeout") from None
        body = Body(data, encoding=_ENCODINGS.get(data[:1], ""))
        headers = [
            (name, base64.b64encode(value).decode() if isinstance(value, bytes) else value)
            for name, value in context.invocation_metadata()
            if not name.startswith("grpc-")
        ]
        caller = OtlpCaller(passed_on(CIMultiDict(headers)))
        if signal == "traces":
            return await self._forwarder.send(body, caller, reservation, lambda: not context.cancelled())
        return await self._forwarder.backend.export(signal, caller, body)

    async def _read(self, context: Any, reservation: Reservation) -> bytes:
        async with self._reads:
            data = await context.read()
        if not isinstance(data, bytes):
            raise Refusal(413, "the message is absent, or over --max-body-bytes")
        reservation.add(len(data))
        return data


def _trailers(answer: Answer) -> tuple[tuple[str, bytes], ...]:
    """`Retry-After`, both where the specification puts it and where Python's exporter looks."""
    values = [value.strip() for name, value in answer.headers if name.lower() == "retry-after"]
    if answer.status not in RETRYABLE or not values:
        return ()
    with suppress(ValueError):
        text = values[0]
        seconds = int(text) if text.isdecimal() else parsedate_to_datetime(text).timestamp() - time.time()
        retry = RetryInfo(retry_delay={"seconds": round(min(max(seconds, 0), _MAX_RETRY_SECONDS))})
        status = Status(code=code_for(answer.status).value[0], message=answer.message)
        status.details.add().Pack(retry)
        return (
            ("grpc-status-details-bin", status.SerializeToString()),
            ("google.rpc.retryinfo-bin", retry.SerializeToString()),
        )
    return ()
