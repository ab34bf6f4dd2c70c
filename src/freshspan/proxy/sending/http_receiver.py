"""OTLP over HTTP, in protobuf or JSON."""

from aiohttp import hdrs, web
from aiohttp.http import HttpProcessingError
from google.protobuf.json_format import MessageToJson
from google.rpc.status_pb2 import Status
from yarl import URL

from freshspan.proxy.connections import cors_headers
from freshspan.proxy.sending.answers import Answer, Refusal
from freshspan.proxy.sending.backend import Reply
from freshspan.proxy.sending.bodies import JSON, PROTOBUF, Body, BodyBuffer, read_in_time
from freshspan.proxy.sending.callers import OtlpCaller, passed_on
from freshspan.proxy.sending.grpc_receiver import code_for
from freshspan.proxy.sending.sender import Forwarder


class HttpReceiver:
    def __init__(self, forwarder: Forwarder) -> None:
        self._forwarder = forwarder
        self._settings = forwarder.settings

    def add_routes(self, router: web.UrlDispatcher) -> None:
        # A client that is given the backend's address, with its path prefix, sends below that prefix.
        prefixes = {
            URL(url).path.rstrip("/") for url in (self._settings.backend_url, self._settings.otlp_url)
        }
        for prefix in {"", *prefixes}:
            router.add_route("*", prefix + "/v1/{signal:traces|logs|metrics}{slash:/?}", self._handle)
        # Some backends have a path for each tenant, such as /s/NAME/v1/traces. A GET there is a reader's.
        for method in (hdrs.METH_POST, hdrs.METH_OPTIONS):
            router.add_route(method, "/{elsewhere:.*}/v1/{signal:traces}{slash:/?}", self._handle)

    async def _handle(self, request: web.Request) -> web.Response:
        signal = request.match_info["signal"]
        try:
            response = await self._answer(request, signal)
        except Refusal as refusal:
            response = _response(refusal.answer, request)
        self._forwarder.metrics.requests.labels(signal, response.status).inc()
        return response

    async def _answer(self, request: web.Request, signal: str) -> web.Response:
        forwarder = self._forwarder
        caller = OtlpCaller(passed_on(request.headers), request.rel_url.raw_query_string, self._path(request))
        if request.method == hdrs.METH_OPTIONS:
            # A browser asks whether it may post. That is for the backend to say, however busy the proxy is.
            return _relayed(await forwarder.backend.request(request.method, signal, caller, Body(b"")))
        if request.method != hdrs.METH_POST:
            raise Refusal(405, "OTLP requests are sent with POST", [("Allow", "POST")])

        with forwarder.intake.admit() as reservation:
            buffer = BodyBuffer(reservation, self._settings.max_body_bytes)
            body = await read_in_time(_read(request, buffer), self._settings.timeout)
            if signal == "traces":
                answer = await forwarder.send(body, caller, reservation, lambda: _is_connected(request))
                return _response(answer, request)
            return _relayed(await forwarder.backend.request(request.method, signal, caller, body))

    def _path(self, request: web.Request) -> str:
        """The path at the backend, or "" for its usual one."""
        if "elsewhere" not in request.match_info:
            return ""
        if ".." in request.path.replace("\\", "/").split("/"):
            raise Refusal(400, "the path must not hold `..`")
        path = request.rel_url.raw_path
        prefix = URL(self._settings.otlp_url).raw_path.rstrip("/")
        return path if path.startswith(f"{prefix}/") else prefix + path


async def _read(request: web.Request, buffer: BodyBuffer) -> Body:
    buffer.check_size(request.content_length or 0)
    try:
        async for piece in request.content.iter_any():
            buffer.add(piece)
    except (ConnectionError, HttpProcessingError, web.RequestPayloadError):
        raise Refusal(400, "the body is cut short, or is not valid HTTP") from None
    encoding = request.headers.get(hdrs.CONTENT_ENCODING, "").lower()
    return Body(buffer.data(), request.content_type, "" if encoding == "identity" else encoding)


def _is_connected(request: web.Request) -> bool:
    return request.transport is not None


def _relayed(reply: Reply) -> web.Response:
    body = reply.body
    return web.Response(
        status=reply.status, headers=reply.headers, body=body.data, content_type=body.content_type
    )


def _response(answer: Answer, request: web.Request) -> web.Response:
    failure = Status(code=code_for(answer.status).value, message=answer.message)
    message = answer.response() if answer.status == 200 else failure
    if request.content_type == PROTOBUF:
        body, content_type = message.SerializeToString(), PROTOBUF
    else:
        body, content_type = MessageToJson(message, indent=None).encode(), JSON
    response = web.Response(
        status=answer.status, headers=answer.headers, body=body, content_type=content_type
    )
    if not answer.is_from_backend:
        response.headers.extend(cors_headers(request))
    return response
