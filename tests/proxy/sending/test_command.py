"""Starting, watching and stopping `freshspan proxy`."""

import os
import re
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import requests
from click.testing import CliRunner

from freshspan.cli import main
from support.proxy import ANY_PORTS, COMMAND, command_after, fails, running_proxy
from support.proxy_ends import Reply, call_grpc, conversation, encoded, post, scripted_backend
from support.servers import free_addresses


@pytest.fixture
def taken():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"127.0.0.1:{listener.getsockname()[1]}"


def test_it_says_where_to_send_and_where_to_look(proxy, backend):
    assert proxy.output.splitlines()[:4] == [
        f"Forwarding spans to {backend.url}/v1/traces, with window turn.",
        f"  Send spans (HTTP)  {proxy.url}/v1/traces",
        f"  Send spans (gRPC)  http://{proxy.grpc_address}",
        f"  Open the UI        {proxy.url}/",
    ]


def test_it_listens_on_loopback_unless_told_otherwise(backend):
    text = CliRunner().invoke(main, ["proxy", "--help"]).output
    assert "127.0.0.1:4318" in text and "127.0.0.1:4317" in text
    with running_proxy(backend.url, "--listen", "0", "--grpc-listen", "off") as proxy:
        assert proxy.url.startswith("http://127.0.0.1:")
        assert proxy.grpc_address is None


def test_health_and_metrics(backend):
    spans = conversation(6)
    with running_proxy(backend.url) as proxy:
        assert requests.get(f"{proxy.url}/freshspan/health", timeout=60).text == "ok\n"
        assert requests.get(f"{proxy.url}/freshspan/other", timeout=60).status_code == 404
        assert post(proxy, spans).ok
        assert post(proxy, b"\xff").status_code == 400
        (request,) = backend.requests
        assert proxy.metric("proxy_bytes_in_total") == len(encoded(spans))
        assert proxy.metric("proxy_bytes_out_total") == len(request.data)
        assert proxy.metric('proxy_requests_total{signal="traces",status="400"}') == 1
        assert proxy.metric('spans_bounded_total{freshness="stale"}') == 5


def test_options_come_from_flags_and_then_variables(backend):
    env = os.environ | {"FRESHSPAN_WINDOW": "delta", "FRESHSPAN_MAX_REQUEST_BYTES": "5000"}
    with running_proxy(backend.url, "--max-request-bytes", 8000, env=env) as proxy:
        assert "with window delta" in proxy.output
        assert post(proxy, conversation(12)).ok
    assert 5000 < max(len(request.data) for request in backend.requests) <= 8000


def test_a_separate_otlp_address_and_a_path_prefix(backend):
    with (
        scripted_backend() as ui,
        running_proxy(f"{ui.url}/jaeger/", "--otlp", f"{backend.url}/otlp/v1/traces") as proxy,
    ):
        assert f"Open the UI        {proxy.url}/jaeger\n" in proxy.output
        assert post(proxy, b"").ok and post(proxy, b"", path="/jaeger/v1/traces").ok
    assert [request.path for request in backend.requests] == ["/otlp/v1/traces"] * 2
    assert not ui.requests


@pytest.mark.parametrize("flag", ["--listen", "--grpc-listen"])
def test_a_port_in_use(backend, taken, flag):
    message = fails(*COMMAND, backend.url, *ANY_PORTS, flag, taken)
    assert re.search(
        rf"{taken}: Address already in use by .+ \(process {os.getpid()}\)\. Set {flag}", message
    )


def test_it_will_not_send_to_itself(backend):
    (address,) = free_addresses(1)
    flags = "--otlp", f"http://{address}", "--listen", address
    assert "the proxy's own address" in fails(*COMMAND, backend.url, *ANY_PORTS, *flags)


@pytest.mark.parametrize(
    "arguments",
    [
        ["127.0.0.1:6006"],
        ["http://127.0.0.1:port"],
        ["http://ann:hunter2@127.0.0.1:1"],
        ["http://127.0.0.1:1", "--otlp", "http://127.0.0.1:1?key=hunter2"],
        ["http://127.0.0.1:1", "--listen", "127.0.0.1"],
        ["http://127.0.0.1:1", "--grpc-listen", "127.0.0.1:65536"],
    ],
)
def test_bad_addresses(arguments):
    result = CliRunner().invoke(main, ["proxy", *ANY_PORTS, *arguments])
    assert (result.exit_code, "give " in result.output, "hunter2" in result.output) == (2, True, False)


def test_without_the_extra_it_says_what_to_install(backend):
    command = command_after("import sys; sys.modules['aiohttp'] = None")
    assert "'freshspan[proxy]'" in fails(*command, backend.url, *ANY_PORTS)
    assert subprocess.run([*command[:-1], "--help"], capture_output=True).returncode == 0


def test_after_a_fault_of_its_own_spans_go_as_they_came(backend):
    spans = conversation(3)
    command = command_after("import freshspan.proxy.sending.parts as parts; parts.message_of = None")
    with running_proxy(backend.url, command=command, faults=1) as proxy:
        assert post(proxy, spans).ok
        assert "spans were forwarded unchanged" in proxy.output
    assert [request.data for request in backend.requests] == [encoded(spans)]


def test_it_drains_on_sigterm(backend):
    spans, gate = conversation(3), threading.Event()
    backend.rule = lambda request: Reply(gate=gate)
    with running_proxy(backend.url) as proxy, ThreadPoolExecutor() as threads:
        by_http, by_grpc = (
            threads.submit(post, proxy, spans[:1]),
            threads.submit(call_grpc, proxy, spans[1:2]),
        )
        backend.wait_for(2)
        proxy.process.terminate()
        proxy.wait_for("Requests under way: 2.")
        assert requests.get(f"{proxy.url}/freshspan/health", timeout=60).status_code == 503
        assert post(proxy, spans[2:]).status_code == 503
        assert threads.submit(call_grpc, proxy, spans[2:]).exception().code() is grpc.StatusCode.UNAVAILABLE
        gate.set()
        assert by_http.result().ok and by_grpc.exception() is None
        assert proxy.process.wait(60) == 0
    backend.assert_holds(spans[:2])


def test_a_second_signal_ends_the_wait_and_acknowledges_nothing(backend):
    gate = threading.Event()
    backend.rule = lambda request: Reply(gate=gate)
    with running_proxy(backend.url, "--timeout", 600) as proxy, ThreadPoolExecutor() as threads:
        pending = threads.submit(post, proxy, conversation(1))
        backend.wait_for(1)
        proxy.process.terminate()
        proxy.wait_for("Stopping")
        proxy.process.terminate()
        assert proxy.process.wait(30) == 0
        gate.set()
    assert isinstance(pending.exception(), requests.ConnectionError)
