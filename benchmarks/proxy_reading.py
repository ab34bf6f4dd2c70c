"""How long a real Phoenix takes to answer its UI and its client: spans stored whole, and `delta` by proxy."""

import os
import re
import secrets
import time
from collections.abc import Callable, Sequence
from statistics import median
from typing import Any, NamedTuple

import click
import requests
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

import freshspan
from benchmarks import page
from benchmarks.data import Data
from benchmarks.proxy_sending import started_proxy
from benchmarks.workloads import Conversation

NEEDS_SERVERS = True
_CALL = 400
#: The rows of the UI's table. Only so many calls are stored whole, since Phoenix takes minutes over 400.
_PAGE = 30
_RUNS = 5
_PATIENCE_SECONDS = 600

# The fields that Phoenix's span page and its table of spans ask for, less those of annotations.
_SPAN_PAGE = """query ($id: ID!) { node(id: $id) { ... on Span {
  id spanId trace { id traceId } project { id } name spanKind propagatedStatusCode statusMessage startTime
  parentId latencyMs tokenCountTotal endTime input { value mimeType } output { value mimeType } attributes
  events { name message timestamp } documentEvaluations { id } costSummary { total { cost } }
} } }"""
_TABLE = """query ($name: String!, $rows: Int!) { getProjectByName(name: $name) {
  spans(first: $rows, sort: {col: startTime, dir: desc}) { edges { node {
    id spanKind name metadata userId statusCode statusMessage startTime latencyMs tokenCountTotal spanId
    trace { id traceId } input { value: truncatedValue } output { value: truncatedValue }
    spanAnnotations { id } costSummary { total { cost } }
  } } }
} }"""


class _Project(NamedTuple):
    name: str
    #: The GraphQL id of its last call.
    last_call: str = ""


def run(data: Data) -> page.Sections:
    url = os.environ["TEST_PHOENIX_URL"]
    longest = max((each.longest() for each in data.conversations), key=Conversation.count_calls).first(_CALL)
    page.progress("Reading through the proxy")
    calls = longest.count_calls()
    whole, bounded = _store(url, longest, False), _store(url, longest, True)
    requests_by_name = {f"Open call {calls}": _open, f"List {_PAGE} spans": _list, "Get 5 by REST": _get}
    rows = []
    with started_proxy(url) as proxy:
        for name, ask in requests_by_name.items():
            runs = []
            for _ in range(_RUNS):
                # Another header is another caller, for whom nothing is cached.
                with requests.Session() as caller:
                    caller.headers["X-Caller"] = secrets.token_hex(8)
                    targets = (url, whole), (proxy.url, bounded), (proxy.url, bounded)
                    runs.append([_seconds(ask, caller, *target) for target in targets])
            stock, first, again = map(median, zip(*runs, strict=True))
            rows.append(
                [name, f"{stock * 1000:,.0f} ms", page.times(first / stock), page.times(again / stock)]
            )
    table = page.table(["Reading Phoenix", "Stored whole", "`delta` by proxy, first", "Again"], rows)
    return {
        "proxy-reading": f"{table}\n\nTime to the last byte, median of {_RUNS}; at first, nothing is cached."
    }


def _seconds(ask: Callable, *arguments: object) -> float:
    began = time.perf_counter()
    reply = ask(*arguments)
    seconds = time.perf_counter() - began
    if not reply.ok or re.search(r'"errors":|freshspan(_omitted|\\?"|\.layout)', reply.text):
        raise click.ClickException(f"a reply was not restored (HTTP {reply.status_code})")
    return seconds


def _graphql(caller: Any, url: str, query: str, **variables: object) -> requests.Response:
    return caller.post(
        f"{url}/graphql", json={"query": query, "variables": variables}, timeout=_PATIENCE_SECONDS
    )


def _open(caller: requests.Session, url: str, project: _Project) -> requests.Response:
    return _graphql(caller, url, _SPAN_PAGE, id=project.last_call)


def _list(caller: Any, url: str, project: _Project) -> requests.Response:
    return _graphql(caller, url, _TABLE, name=project.name, rows=_PAGE)


def _get(caller: requests.Session, url: str, project: _Project) -> requests.Response:
    return caller.get(f"{url}/v1/projects/{project.name}/spans?limit=5", timeout=_PATIENCE_SECONDS)


def _store(url: str, conversation: Conversation, is_bounded: bool) -> _Project:
    """Each call is a trace of its own, as with OpenAI's client alone."""
    name = f"benchmark-{secrets.token_hex(4)}"
    provider = TracerProvider(
        resource=Resource({"openinference.project.name": name}),
        span_limits=SpanLimits(max_span_attributes=10**6),
        shutdown_on_exit=False,
    )
    processor = SimpleSpanProcessor(OTLPSpanExporter(endpoint=f"{url}/v1/traces", timeout=_PATIENCE_SECONDS))
    provider.add_span_processor(
        freshspan.FreshnessSpanProcessor(processor, window="delta") if is_bounded else processor
    )
    calls: Sequence = list(conversation.calls())[0 if is_bounded else -_PAGE :]
    for call in calls:
        if call.follows_compaction:
            freshspan.mark_compaction(name)
        attributes = conversation.attributes(call) | {"session.id": name}
        provider.get_tracer("benchmark").start_span("ChatCompletion", attributes=attributes).end()
    provider.shutdown()

    deadline = time.monotonic() + _PATIENCE_SECONDS
    while _count(url, name) < len(calls):
        if time.monotonic() > deadline:
            raise click.ClickException("Phoenix did not store the spans")
        time.sleep(0.5)
    newest = _list(requests, url, _Project(name)).json()["data"]["getProjectByName"]["spans"]["edges"][0]
    return _Project(name, newest["node"]["id"])


def _count(url: str, name: str) -> int:
    query = "query ($name: String!) { getProjectByName(name: $name) { recordCount } }"
    project = _graphql(requests, url, query, name=name).json()["data"]["getProjectByName"]
    return project["recordCount"] if project else 0
