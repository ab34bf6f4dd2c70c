"""The API of Jaeger's UI over a list of spans, for tests that must see or delay the proxy's lookups."""

import asyncio
import gzip
import json
import threading
from contextlib import contextmanager

import requests
from aiohttp import web

from freshspan.proxy.metrics import Metrics
from support.chat import dialogue, llm_attributes
from support.reading import reader, stand_in
from support.rig import Rig

#: Only the first call of a conversation holds it.
EARLIER = "q1..."


def conversation(session="s", calls=4, padding=300, **options):
    """As stored, with a trace for each call."""
    rig = Rig(**{"window": "delta", "resend": False, **options})
    turns = range(1, calls + 1)
    return [rig.emit(llm_attributes(dialogue(turn, padding=padding), session=session)) for turn in turns]


class JaegerStandIn:
    """Only the headers in `may_search` may search. A search is answered when `may_answer` is set."""

    def __init__(self, spans, may_search=lambda headers: True, service_of=lambda span: "shop"):
        self.spans, self.may_search, self.service_of = list(spans), may_search, service_of
        self.searches, self.traces_asked_for = [], []
        self.may_answer = threading.Event()
        self.may_answer.set()

    async def __call__(self, request):
        if request.path.endswith("/api/services"):
            return web.json_response({"data": sorted(set(map(self.service_of, self.spans)))})
        if not request.path.endswith("/api/traces"):
            return self._trace(request, int(request.path.rpartition("/")[2], 16))
        if not self.may_search(request.headers):
            return web.Response(status=403)
        in_service = [span for span in self.spans if self.service_of(span) == request.query["service"]]
        if "tags" not in request.query:
            return self._reply(in_service)
        tags = json.loads(request.query["tags"]).items()
        reply = self._reply(span for span in in_service if tags <= dict(span.attributes).items())
        self.searches.append(request)
        await asyncio.sleep(0.05)
        while not self.may_answer.is_set():
            await asyncio.sleep(0.02)
        return reply

    def _trace(self, request, trace_id):
        if request.method == "DELETE":
            self.spans = [span for span in self.spans if span.context.trace_id != trace_id]
        self.traces_asked_for.append(trace_id)
        return self._reply(span for span in self.spans if span.context.trace_id == trace_id)

    def _reply(self, spans):
        traces = []
        for span in spans:
            ids = {"traceID": f"{span.context.trace_id:x}", "spanID": f"{span.context.span_id:x}"}
            tags = [
                {"key": key, "type": "string", "value": str(value)} for key, value in span.attributes.items()
            ]
            times = {"startTime": span.start_time // 1000, "duration": 1}
            stored = {**ids, **times, "operationName": span.name, "tags": tags, "processID": "p"}
            processes = {"p": {"serviceName": self.service_of(span)}}
            traces.append({**ids, "spans": [stored], "processes": processes})
        body = gzip.compress(json.dumps({"data": traces}, indent=1).encode(), 1)
        headers = {"Content-Encoding": "gzip", "ETag": '"stored"', "Set-Cookie": "a=1"}
        return web.Response(body=body, content_type="application/json", headers=headers)


class Client:
    def __init__(self, direct_url, url, metrics):
        self.direct_url, self.url, self._metrics = direct_url, url, metrics

    def __call__(self, span, headers=None, direct=False, method="GET"):
        """Read a span's trace: through the proxy, unless `direct`."""
        address = f"{self.direct_url if direct else self.url}/api/traces/{span.context.trace_id:x}"
        return requests.request(method, address, headers=headers, timeout=120)

    def everything(self):
        return requests.get(f"{self.url}/api/traces?service=shop", timeout=120)

    def count(self, name, **labels):
        return self._metrics.registry.get_sample_value(f"freshspan_proxy_{name}", labels) or 0


@contextmanager
def reading(jaeger, prefix="", **options):
    """The options are those of `Reader`."""
    metrics = Metrics()
    with stand_in(jaeger) as backend, reader(backend + prefix, metrics=metrics, **options) as url:
        yield Client(backend, url, metrics)


def spans_in(reply):
    """The tags of each span, and its warnings under that name."""
    spans = (span for trace in reply.json()["data"] for span in trace["spans"])
    return [
        {"warnings": span.get("warnings"), **{tag["key"]: tag["value"] for tag in span["tags"]}}
        for span in spans
    ]
