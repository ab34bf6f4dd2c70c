"""OTLP over gRPC.

The server is grpclib's, because it hands over a message while that is still arriving. So a message is read as
an HTTP body is: within the cap on memory, in any compression, and with no other client waiting for it.
"""

import base64
import struct
import time
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any

from google.rpc.error_details_pb2 import RetryInfo
from grpclib.config import Configuration
from grpclib.const import Cardinality, Handler, Status
from grpclib.server import Server, Stream
from multidict import CIMultiDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from freshspan.proxy.memory import Reservation
from freshspan.proxy.sending.answers import RETRYABLE, Answer, Refusal
from freshspan.proxy.sending.bodies import Body, BodyBuffer, read_in_time
from freshspan.proxy.sending.callers import OtlpCaller, passed_on
from freshspan.proxy.sending.compression import encoding_of
from freshspan.proxy.sending.sender import Forwarder

_METHODS = {
    "traces": "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
    "logs": "/opentelemetry.proto.collector.logs.v1.LogsService/Export",
    "metrics": "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
}
_CODES = {
    400: Status.INVALID_ARGUMENT,
    401: Status.UNAUTHENTICATED,
    403: Status.PERMISSION_DENIED,
    408: Status.DEADLINE_EXCEEDED,
    413: Status.RESOURCE_EXHAUSTED,
    **dict.fromkeys((415, 422), Status.INVALID_ARGUMENT),
    **dict.fromkeys((404, 405, 501), Status.UNIMPLEMENTED),
    **dict.fromkeys(RETRYABLE, Status.UNAVAILABLE),
}
#: What precedes a message: whether it is compressed, and its length.
_PREFIX = struct.Struct(">?I")
_STEP_BYTES = 64 * 1024
#: Each stream's own window limits what is unread. So one stream need never wait for another's data.
_WINDOWS = Configuration(http2_stream_window_size=2**20, http2_connection_window_size=2**30)
_MAX_RETRY_SECONDS = 24 * 60 * 60


def code_for(status: int) -> Status:
    return _CODES.get(status, Status.INTERNAL)


class GrpcReceiver:
    """Make it inside the event loop. The caller starts and closes `server`."""

    def __init__(self, forwarder: Forwarder) -> None:
        self._forwarder = forwarder
        self.server = Server([self], config=_WINDOWS)

    def __mapping__(self) -> dict[str, Handler]:
        return {
            method: Handler(
                partial(self._handle, signal), Cardinality.UNARY_UNARY, bytes, ExportTraceServiceResponse
            )
            for signal, method in _METHODS.items()
        }

    async def _handle(self, signal: str, stream: Stream[Any, Any]) -> None:
        try:
            with self._forwarder.intake.admit() as reservation:
                answer = await self._export(signal, stream, reservation)
        except Refusal as refusal:
            answer = refusal.answer
        self._forwarder.metrics.requests.labels(signal, answer.status).inc()
        if answer.status == 200:
            await stream.send_message(answer.response())
            return
        # The delay goes both where the specification puts it and where Python's exporter looks.
        retry = _retry_info(answer)
        await stream.send_trailing_metadata(
            status=code_for(answer.status),
            status_message=answer.message,
            status_details=[retry] if retry else None,
            metadata={"google.rpc.retryinfo-bin": retry.SerializeToString()} if retry else None,
        )

    async def _export(self, signal: str, stream: Stream[Any, Any], reservation: Reservation) -> Answer:
        forwarder = self._forwarder
        buffer = BodyBuffer(reservation, forwarder.settings.max_body_bytes)
        body = await read_in_time(_read(stream, buffer), forwarder.settings.timeout)
        if signal == "traces":
            # When a client leaves, its handler is cancelled. So one that gets an answer is listening.
            return await forwarder.send(body, _caller(stream), reservation, is_listening=lambda: True)
        return await forwarder.backend.export(signal, _caller(stream), body)


async def _read(stream: Stream[Any, Any], buffer: BodyBuffer) -> Body:
    is_compressed, size = _PREFIX.unpack(await _receive(stream, _PREFIX.size))
    buffer.check_size(size)
    for start in range(0, size, _STEP_BYTES):
        buffer.add(await _receive(stream, min(_STEP_BYTES, size - start)))
    data = buffer.data()
    return Body(data, encoding=encoding_of(data) if is_compressed else "")


async def _receive(stream: Stream[Any, Any], size: int) -> bytes:
    try:
        # grpclib's public method reads a whole message of any size, and refuses a compressed one.
        data = await stream._stream.recv_data(size)
    except AssertionError:
        data = b""
    if not data:
        raise Refusal(400, "the message is absent or cut short")
    return data


def _caller(stream: Stream[Any, Any]) -> OtlpCaller:
    headers: CIMultiDict[str] = CIMultiDict()
    for name, value in (stream.metadata or {}).items():
        headers.add(name, base64.b64encode(value).decode() if isinstance(value, bytes) else value)
    if stream.user_agent:
        headers.add("user-agent", stream.user_agent)
    return OtlpCaller(passed_on(headers))


def _retry_info(answer: Answer) -> RetryInfo | None:
    """From `Retry-After`, which gives seconds or a date."""
    text = CIMultiDict(answer.headers).get("Retry-After", "").strip()
    if answer.status not in RETRYABLE or not text:
        return None
    try:
        seconds = int(text) if text.isdecimal() else parsedate_to_datetime(text).timestamp() - time.time()
    except ValueError:
        return None
    return RetryInfo(retry_delay={"seconds": round(min(max(seconds, 0), _MAX_RETRY_SECONDS))})
