"""What lets the examples run with no key, server or network: a scripted model and a small collector."""

import argparse
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx2
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

MODEL = "gpt-4.1-mini"
INSTRUCTIONS = "You are the support agent of an online shop. Be brief."
QUESTIONS = [f"Where is my order {number}? It was due last week." for number in range(101, 109)]


def arguments(description, *, endpoint=True):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--live", action="store_true", help="call OpenAI, with OPENAI_API_KEY")
    if endpoint:
        parser.add_argument("--endpoint", help="an OTLP/HTTP URL, such as http://localhost:6006/v1/traces")
    return parser.parse_args()


def client_settings(live):
    """For `OpenAI` or `ChatOpenAI`. Unless live, a transport answers and no connection is made."""
    if live:
        return {}
    client = httpx2.Client(transport=httpx2.MockTransport(_scripted_reply), trust_env=False)
    return {"api_key": "unused", "base_url": "http://127.0.0.1/v1", "http_client": client}


def _scripted_reply(http_request):
    """Call the first tool after a question, if there is one. Otherwise answer."""
    request = json.loads(http_request.content)
    messages = request["messages"]
    message = {"role": "assistant", "content": f"Having read {len(messages)} messages: it arrives tomorrow."}
    if request.get("tools") and messages[-1]["role"] == "user":
        query = json.dumps({"query": messages[-1]["content"]})
        function = {"name": request["tools"][0]["function"]["name"], "arguments": query}
        call = {"id": f"call_{len(messages)}", "type": "function", "function": function}
        message = {"role": "assistant", "content": None, "tool_calls": [call]}
    choice = {"index": 0, "message": message, "finish_reason": "stop" if message["content"] else "tool_calls"}
    completion = {"id": f"reply-{len(messages)}", "object": "chat.completion", "created": 0, "model": MODEL}
    return httpx2.Response(200, json=completion | {"choices": [choice]})


@contextmanager
def collector(endpoint):
    """Yield `endpoint`, or else the URL of a collector on loopback that prints the model calls it gets."""
    if endpoint:
        yield endpoint
        return
    with HTTPServer(("127.0.0.1", 0), _Collector) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1/traces"
        finally:
            server.shutdown()


class _Collector(BaseHTTPRequestHandler):
    def do_POST(self):
        request = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
        spans = [
            span for each in request.resource_spans for scope in each.scope_spans for span in scope.spans
        ]
        for span in spans:
            values = {pair.key: pair.value.string_value or pair.value.int_value for pair in span.attributes}
            if values.get("openinference.span.kind") == "LLM":
                print(
                    f"ledger {values['freshspan.ledger'][:4]}  call {values['freshspan.call']:2}  "
                    f"{values['freshspan.freshness']}  omitted {values['freshspan.omitted']:2}  "
                    f"{span.ByteSize():6,} bytes"
                )
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass
