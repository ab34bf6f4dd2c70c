"""Post OTLP requests to the backend, and read what it makes of them."""

import asyncio
import json
import logging
import math
import time
from io import BytesIO
from typing import NamedTuple

import aiohttp
from google.protobuf.json_format import ParseDict, ParseError
from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from yarl import URL

from freshspan.proxy.connections import cause_of, new_session
from freshspan.proxy.sending.answers import Answer, Headers, Refusal
from freshspan.proxy.sending.bodies import JSON, PROTOBUF, Body
from freshspan.proxy.sending.callers import OtlpCaller, passed_on

logger = logging.getLogger("freshspan")

#: An OTLP reply is a count and a sentence. Whatever follows this much is not read.
_MAX_REPLY_BYTES = 64 * 1024
#: gRPC clients refuse more than 8 kB of trailers, in which a message stands twice, once percent-encoded.
_MAX_MESSAGE_BYTES = 1000
_SECONDS_BETWEEN_WARNINGS = 60


class Reply(NamedTuple):
    status: int
    headers: Headers
    body: Body


class OtlpBackend:
    """The OTLP/HTTP receiver at `url`. Make it inside the event loop, and close it."""

    def __init__(self, url: str, timeout: float) -> None:
        self._url, self._timeout = str(URL(url)), timeout
        self._origin = str(URL(url).origin())
        self._warned_at: dict[str, float] = {}
        self._session = new_session(timeout=aiohttp.ClientTimeout(total=timeout))

    async def close(self) -> None:
        await self._session.close()

    def address_for(self, signal: str, caller: OtlpCaller) -> str:
        return self._origin + caller.path if caller.path else f"{self._url}/v1/{signal}"

    async def export(self, signal: str, caller: OtlpCaller, body: Body) -> Answer:
        try:
            return self._answer(await self.request("POST", signal, caller, body))
        except Refusal as refusal:
            return refusal.answer

    async def request(self, method: str, signal: str, caller: OtlpCaller, body: Body) -> Reply:
        """`signal` is traces, logs or metrics. Raises `Refusal` if there is no reply to pass on."""
        url = URL(f"{self.address_for(signal, caller)}?{caller.query}", encoded=True)
        headers = [*caller.headers, ("Content-Type", body.content_type)]
        if body.encoding:
            headers.append(("Content-Encoding", body.encoding))
        try:
            # aiohttp writes a file in steps. Bytes it would copy and encrypt at once, holding up the loop.
            async with self._session.request(
                method, url, data=BytesIO(body.data), headers=headers, allow_redirects=False
            ) as response:
                data = b""
                while piece := await response.content.read(_MAX_REPLY_BYTES - len(data)):
                    data += piece
        except asyncio.TimeoutError:
            raise self._failure(504, f"the backend did not answer in {self._timeout:g} seconds") from None
        except aiohttp.ClientError as error:
            raise self._failure(502, f"no answer from {self._url}: {cause_of(error)}") from None
        if 300 <= response.status < 400:
            # Passed on, it would make some exporters report a success, and others go around the proxy.
            raise self._failure(502, f"the backend redirects ({response.status}); give its final address")
        if response.status < 300 and response.content_type == "text/html":
            raise self._failure(502, f"{self._url} answers with a web page; give its OTLP address as --otlp")
        if response.status >= 400:
            self._warn(f"the backend answered {response.status} to {signal}")
        return Reply(response.status, passed_on(response.headers), Body(data, response.content_type))

    def _answer(self, reply: Reply) -> Answer:
        if reply.status >= 400:
            message = _shortened(_error_message(reply))
            return Answer(reply.status, message, headers=reply.headers, is_from_backend=True)
        response = ExportTraceServiceResponse()
        try:
            if reply.body.content_type != JSON:
                response.ParseFromString(reply.body.data)
            elif reply.body.data and isinstance(members := json.loads(reply.body.data), dict):
                ParseDict(members, response, ignore_unknown_fields=True)
        except (DecodeError, ParseError, ValueError):
            # Some receivers answer "OK". But a broken OTLP reply may have told of rejected spans.
            if reply.body.content_type in (PROTOBUF, JSON):
                raise self._failure(502, "the backend's reply is not valid OTLP") from None
        rejected, message = response.partial_success.rejected_spans, response.partial_success.error_message
        if rejected:
            self._warn("the backend rejected part of a request")
        return Answer(200, _shortened(message), rejected, reply.headers, is_from_backend=True)

    def _failure(self, status: int, message: str) -> Refusal:
        self._warn(message)
        return Refusal(status, message)

    def _warn(self, message: str) -> None:
        """The backend's own words are never logged, since they may quote a span or a key."""
        now = time.monotonic()
        if now - self._warned_at.get(message, -math.inf) > _SECONDS_BETWEEN_WARNINGS:
            self._warned_at[message] = now
            logger.warning(message)


def _error_message(reply: Reply) -> str:
    message = reply.body.data.decode(errors="replace")
    if reply.body.content_type == PROTOBUF:
        try:
            message = Status.FromString(reply.body.data).message
        except DecodeError:
            message = ""
    return message or f"the backend answered {reply.status}"


def _shortened(message: str) -> str:
    return message.encode()[:_MAX_MESSAGE_BYTES].decode(errors="ignore")
