"""OTLP over HTTP, in protobuf or JSON."""

import asyncio

from aiohttp import web
from aiohttp.http import HttpProcessingError
from google.protobuf.json_format import MessageToJson
from google.rpc.status_pb2 import Status

from freshspan.proxy.memory import Reservation
from freshspan.proxy.sending.answers import Answer, Refusal
from freshspan.proxy.sending.bodies import JSON, PROTOBUF, Body, check_size
from freshspan.proxy.sending.callers import OtlpCaller, passed_on
from freshspan.proxy.sending.grpc_receiver import code_for
from freshspan.proxy.sending.sender import Forwarder


class HttpReceiver:
    def __init__(self, forwarder: Forwarder) -> None:
        self._forwarder = forwarder

    async def handle(self, request: web.Request) -> web.Response:
        signal = request.match_info["signal"]
        try:
            with self._forwarder.intake.admit() as reservation:
                response = await self._export(request, signal, reservation)
        except Refusal as refusal:
            response = _response(refusal.answer, request)
        self._forwarder.metrics.requests.labels(signal, response.status).inc()
        return response

    async def _export(self, request: web.Request, signal: str, reservation: Reservation) -> web.Response:
        # A browser's exporter first asks with OPTIONS whether it may post. That is for the backend to say.
        if request.method not in ("POST", "OPTIONS"):
            raise Refusal(405, "OTLP requests are sent with POST", [("Allow", "POST")])
        if request.method == "POST" and request.content_type not in (PROTOBUF, JSON):
            raise Refusal(415, f"Content-Type must be {PROTOBUF} or {JSON}")
        try:
            body = await asyncio.wait_for(self._read(request, reservation), self._forwarder.settings.timeout)
        except asyncio.TimeoutError:
            # Not 408, which clients do not retry: the cause may be the proxy's own load.
            raise Refusal.for_now("the body did not arrive within --timeout") from None
        except (ConnectionError, HttpProcessingError, web.RequestPayloadError):
            raise Refusal(400, "the body is cut short, or is not valid HTTP") from None
        caller = OtlpCaller(passed_on(request.headers), request.rel_url.raw_query_string)
        if signal == "traces" and request.method == "POST":
            answer = await self._forwarder.send(
                body, caller, reservation, lambda: request.transport is not None
            )
            return _response(answer, request)
        status, headers, reply = await self._forwarder.backend.request(request.method, signal, caller, body)
        return web.Response(status=status, headers=headers, body=reply.data, content_type=reply.content_type)

    async def _read(self, request: web.Request, reservation: Reservation) -> Body:
        max_bytes = self._forwarder.settings.max_body_bytes
        check_size(request.content_length or 0, max_bytes)
        pieces, size = [], 0
        async for piece in request.content.iter_any():
            size += len(piece)
            check_size(size, max_bytes)
            reservation.add(len(piece))
            pieces.append(piece)
        encoding = request.headers.get("Content-Encoding", "").lower()
        return Body(b"".join(pieces), request.content_type, "" if encoding == "identity" else encoding)


def _response(answer: Answer, request: web.Request) -> web.Response:
    failure = Status(code=code_for(answer.status).value[0], message=answer.message)
    message = answer.response() if answer.status == 200 else failure
    if request.content_type == PROTOBUF:
        body, content_type = message.SerializeToString(), PROTOBUF
    else:
        body, content_type = MessageToJson(message, indent=None).encode(), JSON
    return web.Response(status=answer.status, headers=answer.headers, body=body, content_type=content_type)
