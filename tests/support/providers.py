"""Mock model providers, for OpenAI chat and Anthropic messages, plain and streaming.

provider = Provider()
client = provider.openai()                  # in process, through a transport
with provider.serve() as url:               # or over HTTP on loopback
    OpenAI(base_url=f"{url}/v1", api_key="unused")
provider.requests                           # the JSON bodies that arrived
"""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2

from support.serving import in_a_thread

#: Never connected to: a transport answers in its place.
_BASE_URL = "http://127.0.0.1:9"


def numbered_answer(request, number):
    return f"Answer {number}."


def tool_then_answer(request, number):
    """Call the request's first tool after each question, and answer after each result."""
    last = request["messages"][-1]
    if not request.get("tools") or last["role"] == "tool" or "tool_result" in json.dumps(last):
        return numbered_answer(request, number)
    tool = request["tools"][0]
    return [(tool.get("function", tool)["name"], {"query": f"query {number}"})]


class Provider:
    """`reply(request, number)` gives the text of an answer, or a list of (tool name, arguments).

    Requests are numbered from 1. One prompt token is counted for each message, and 5 for a reply.
    """

    def __init__(self, reply=numbered_answer):
        self.reply, self.requests, self._lock = reply, [], threading.Lock()

    def respond(self, path, body):
        """The content type and the body of the response."""
        request = json.loads(body)
        with self._lock:
            self.requests.append(request)
            number = len(self.requests)
        is_anthropic = path.partition("?")[0].endswith("/messages")
        build, stream = (_message, _message_events) if is_anthropic else (_completion, _completion_chunks)
        response = build(request, number, self.reply(request, number))
        if request.get("stream"):
            return "text/event-stream", "".join(stream(response)).encode()
        return "application/json", json.dumps(response).encode()

    @property
    def transport(self):
        """For an `httpx2.Client` or `AsyncClient`."""

        def handle(request):
            content_type, body = self.respond(request.url.path, request.content)
            return httpx2.Response(200, headers={"Content-Type": content_type}, content=body)

        return httpx2.MockTransport(handle)

    def openai(self):
        from openai import OpenAI

        return OpenAI(**self._settings("/v1", httpx2.Client))

    def async_openai(self):
        from openai import AsyncOpenAI

        return AsyncOpenAI(**self._settings("/v1", httpx2.AsyncClient))

    def anthropic(self):
        from anthropic import Anthropic

        return Anthropic(**self._settings("", httpx2.Client))

    def _settings(self, path, client):
        http_client = client(transport=self.transport, trust_env=False)
        return {"base_url": _BASE_URL + path, "api_key": "unused", "http_client": http_client}

    @contextmanager
    def serve(self):
        """Yields `http://127.0.0.1:PORT`. OPENAI_BASE_URL is that plus `/v1`."""
        respond = self.respond

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                content_type, body = respond(self.path, self.rfile.read(int(self.headers["Content-Length"])))
                self.send_response(200)
                self.send_header("Content-Type", content_type)
                self.send_header("Content-Length", str(len(body)))
                self.send_header("Connection", "close")
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, in_a_thread(server):
            yield f"http://127.0.0.1:{server.server_port}"


def _completion(request, number, reply):
    if isinstance(reply, str):
        message, reason = {"role": "assistant", "content": reply}, "stop"
    else:
        functions = [{"name": name, "arguments": json.dumps(arguments)} for name, arguments in reply]
        calls = [
            {"id": f"call_{number}_{i}", "type": "function", "function": f} for i, f in enumerate(functions)
        ]
        message, reason = {"role": "assistant", "content": None, "tool_calls": calls}, "tool_calls"
    prompt = len(request["messages"])
    return {
        "id": f"chatcmpl-{number}",
        "object": "chat.completion",
        "created": 1_700_000_000,
        "model": request["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": {"prompt_tokens": prompt, "completion_tokens": 5, "total_tokens": prompt + 5},
    }


def _completion_chunks(completion):
    (choice,) = completion["choices"]
    text, calls = choice["message"]["content"], choice["message"].get("tool_calls", ())
    deltas = [{"role": "assistant"}, *({"content": piece} for piece in _halves(text or ""))]
    deltas += ({"tool_calls": [{"index": i, **call}]} for i, call in enumerate(calls))
    chunk = completion | {"object": "chat.completion.chunk", "usage": None}
    chunks = [chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    chunks.append(chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]})
    chunks.append(chunk | {"choices": [], "usage": completion["usage"]})
    return [*(f"data: {json.dumps(each)}\n\n" for each in chunks), "data: [DONE]\n\n"]


def _message(request, number, reply):
    if isinstance(reply, str):
        content, reason = [{"type": "text", "text": reply}], "end_turn"
    else:
        content = [
            {"type": "tool_use", "id": f"toolu_{number}_{i}", "name": name, "input": arguments}
            for i, (name, arguments) in enumerate(reply)
        ]
        reason = "tool_use"
    return {
        "id": f"msg_{number}",
        "type": "message",
        "role": "assistant",
        "model": request["model"],
        "content": content,
        "stop_reason": reason,
        "stop_sequence": None,
        "usage": {"input_tokens": len(request["messages"]), "output_tokens": 5},
    }


def _message_events(message):
    events = [("message_start", {"message": message | {"content": [], "stop_reason": None}})]
    for index, block in enumerate(message["content"]):
        if block["type"] == "text":
            empty, deltas = {"text": ""}, [{"type": "text_delta", "text": t} for t in _halves(block["text"])]
        else:
            empty = {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
        events.append(("content_block_start", {"index": index, "content_block": block | empty}))
        events += (("content_block_delta", {"index": index, "delta": delta}) for delta in deltas)
        events.append(("content_block_stop", {"index": index}))
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    events += [("message_delta", {"delta": ending, "usage": {"output_tokens": 5}}), ("message_stop", {})]
    return [f"event: {name}\ndata: {json.dumps({'type': name, **data})}\n\n" for name, data in events]


def _halves(text):
    return filter(None, (text[: len(text) // 2], text[len(text) // 2 :]))
