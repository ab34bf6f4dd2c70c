"""A client that stalls, or sends a huge request, holds up no other."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import requests

from support.backends import wait_until
from support.proxy import command_after, running_proxy
from support.proxy_ends import Recorder, call_grpc, conversation, encoded, post, stalled_grpc_export


def test_stalled_grpc_exports_hold_up_no_other_and_hold_only_what_they_sent(backend):
    spans = conversation(2)
    with running_proxy(backend.url, "--timeout", 600) as proxy:
        with ExitStack() as stack:
            for _ in range(40):
                stack.enter_context(stalled_grpc_export(proxy.grpc_address, announced=60_000_000))
            wait_until(lambda: proxy.metric("proxy_requests_in_flight") == 40, "the stalled exports")
            call_grpc(proxy, spans)
            assert proxy.metric("proxy_requests_in_flight") == 40
            assert proxy.metric("proxy_reserved_bytes") < 40 * 200_000
        wait_until(lambda: proxy.metric("proxy_reserved_bytes") == 0, "their memory")
    backend.assert_holds(spans)


def test_a_stalled_grpc_export_ends_after_the_timeout(backend):
    with running_proxy(backend.url, "--timeout", 1) as proxy, stalled_grpc_export(proxy.grpc_address):
        wait_until(lambda: proxy.metric('proxy_requests_total{signal="traces",status="503"}'), "the refusal")
        assert proxy.metric("proxy_reserved_bytes") == 0


def test_grpc_clients_that_leave_at_any_moment_leave_nothing_behind(backend):
    request = encoded(conversation(10))
    with running_proxy(backend.url) as proxy, grpc.insecure_channel(proxy.grpc_address) as channel:
        export = channel.unary_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export")
        for number in range(200):
            pending = export.future(request, timeout=60)
            time.sleep(number % 4 / 1000)
            pending.cancel()
        export(request, timeout=60)
        wait_until(lambda: proxy.metric("proxy_reserved_bytes") == 0, "their memory")
        assert "ERROR" not in proxy.output


#: Opening a large request takes until the test makes a file.
SLOW_OPENING = """
import os, time
from freshspan.proxy.sending import opening
def open_slowly(spans, open_genai=opening.open_genai):
    if len(spans[0].encoded) > 1_000_000:
        print("opening", flush=True)
        while not os.path.exists({path!r}):
            time.sleep(0.01)
    return open_genai(spans)
opening.open_genai = open_slowly"""


def test_health_and_small_requests_are_answered_while_a_large_one_is_bounded(backend, tmp_path):
    large, small = [Recorder().emit({"llm.prompts": "x" * 2_000_000})], conversation(2)
    command = command_after(SLOW_OPENING.format(path=str(tmp_path / "go")))
    with ThreadPoolExecutor() as threads, running_proxy(backend.url, command=command) as proxy:
        pending = threads.submit(post, proxy, large)
        proxy.wait_for("opening")
        assert requests.get(f"{proxy.url}/freshspan/health", timeout=60).ok
        assert post(proxy, small).ok
        (tmp_path / "go").touch()
        assert pending.result().ok
    backend.assert_holds(large + small)
