"""Wherever the sending half's own code fails, each span reaches the backend once, and restores.

A request is first watched, to list every place where one of the proxy's functions is called. It is then
repeated for each place, with that call raising an error.
"""

import asyncio
import json
import zlib
from collections import Counter

import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

from freshspan.engine import Options
from freshspan.otlp.json_messages import to_json
from freshspan.proxy.memory import MemoryBudget
from freshspan.proxy.metrics import Metrics
from freshspan.proxy.sending.answers import Answer
from freshspan.proxy.sending.bodies import JSON, Body
from freshspan.proxy.sending.callers import OtlpCaller
from freshspan.proxy.sending.sender import Forwarder
from freshspan.proxy.settings import ListenAddress, Settings
from support.proxy_ends import Received, Recorder, ScriptedBackend, conversation, encoded
from support.saboteur import SECRET, SOURCE, Saboteur

pytestmark = pytest.mark.swallows_a_fault

#: The outermost guard, and the assignments that lead to it. An error there would have nobody to catch it.
SPARED = {"proxy/sending/sender.py": {"send"}, "proxy/sending/uplink.py": {"__init__"}}
CALLS = [*conversation(5), Recorder().web_request()]
PLAIN = [Recorder().web_request()]
REQUESTS = {
    "calls, in several parts": (CALLS, Body(encoded(CALLS))),
    "compressed JSON": (
        CALLS,
        Body(zlib.compress(json.dumps(to_json(encode_spans(CALLS))).encode()), JSON, "deflate"),
    ),
    "nothing to bound": (PLAIN, Body(encoded(PLAIN))),
}


async def send(body, saboteur, url):
    """Returns the answer, and a backend that holds what was sent to it."""
    backend, memory = ScriptedBackend(), MemoryBudget(10**8)

    async def export(signal, caller, body):
        data = zlib.decompress(body.data) if body.encoding == "deflate" else body.data
        encoding = "gzip" if body.encoding == "gzip" else None
        backend.take(Received("", {"Content-Type": body.content_type, "Content-Encoding": encoding}, data))
        return Answer()

    settings = Settings(url, url, ListenAddress("127.0.0.1", 0), None, needs_grpc=False)
    forwarder = Forwarder(settings, Options(max_request_bytes=6000), memory, Metrics())
    await forwarder.backend.close()
    forwarder.backend.export = export
    with memory.for_sending() as reservation, saboteur.at_work():
        answer = await forwarder.send(body, OtlpCaller([]), reservation, lambda: True)
    return answer, backend


@pytest.mark.parametrize("name", REQUESTS)
def test_each_span_arrives_once(name, backend, caplog):
    spans, body = REQUESTS[name]
    asyncio.run(send(body, watcher := Saboteur(spared=SPARED), backend.url))
    faults, failures = 0, []
    for place, count in watcher.calls.items():
        called, caller, line = place
        if not caller.co_filename.startswith(str(SOURCE / "proxy")):
            continue
        saboteur = Saboteur((place, (count + 1) // 2), SPARED)
        try:
            answer, stored = asyncio.run(send(body, saboteur, backend.url))
            assert answer.is_full_success
            assert Counter(span.context.span_id for span in stored.stored()) == Counter(
                span.context.span_id for span in spans
            )
            stored.assert_holds(spans)
        except Exception as error:
            failures.append(f"{called.co_name}, called at {caller.co_name}:{line}: {type(error).__name__}")
        faults += saboteur.has_struck
    assert not failures, "\n".join(failures)
    assert faults > 15
    assert SECRET not in caplog.text
