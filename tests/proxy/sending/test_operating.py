"""What an operator sets and watches: readiness, metrics, TLS and variables."""

import os
import re
import socket
import ssl
from pathlib import Path

import grpc
import pytest
import requests
import trustme
from click.testing import CliRunner
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter
from opentelemetry.sdk.trace.export import SpanExportResult
from prometheus_client.parser import text_string_to_metric_families

from freshspan.cli import main
from freshspan.cli.proxy import proxy as proxy_command
from freshspan.engine.options import Options
from freshspan.proxy.metrics import MAX_PROJECTS
from support.proxy import ANY_PORTS, COMMAND, command_after, fails, running_proxy
from support.proxy_ends import PROTOBUF, Recorder, Reply, conversation, encoded, post, scripted_backend
from support.servers import free_addresses

PAGE = (Path(__file__).parents[3] / "docs/operating-the-proxy.md").read_text("utf-8")


def get(proxy, page, **more):
    return requests.get(f"{proxy.url}/freshspan/{page}", timeout=60, **more)


def test_it_is_ready_only_while_the_backend_can_be_reached():
    ui, receiver = free_addresses(2)
    with running_proxy(f"http://{ui}", "--otlp", f"http://{receiver}") as proxy:
        response = get(proxy, "ready")
        assert (response.status_code, response.text) == (
            503,
            "cannot reach the backend: Connection refused\n",
        )
        assert get(proxy, "health").ok
        with scripted_backend(int(receiver.split(":")[1])):
            assert get(proxy, "ready").ok
        assert get(proxy, "ready").status_code == 503


def test_bytes_are_counted_by_project_or_else_by_service(backend):
    named = conversation(6, resource={"openinference.project.name": 'say "hi"'})
    plain, moved = [Recorder().web_request()], conversation(1, "other")
    with running_proxy(backend.url) as proxy:
        assert post(proxy, named + plain).ok
        assert post(proxy, moved, {"x-project-name": b"caf\xe9"}).ok
        counted = bytes_by_project(proxy, "in"), bytes_by_project(proxy, "out")
    others = {"shop": len(encoded(plain)), "caf\ufffd": len(encoded(moved))}
    assert counted[0] == {'say "hi"': len(encoded(named)), **others}
    assert counted[1]['say "hi"'] == len(backend.requests[0].data) - others["shop"] < len(encoded(named))


def test_the_number_of_projects_is_capped(backend):
    spans = [Recorder({"service.name": f"{n} " + "x" * 500}).web_request() for n in range(MAX_PROJECTS + 20)]
    with running_proxy(backend.url) as proxy:
        assert post(proxy, spans).ok
        counted = bytes_by_project(proxy, "in")
    assert (len(counted), max(map(len, counted))) == (MAX_PROJECTS + 1, 100)
    assert counted["(other)"] == len(encoded(spans[-20:]))
    assert sum(counted.values()) == len(encoded(spans))


def bytes_by_project(proxy, direction):
    families = text_string_to_metric_families(get(proxy, "metrics").text)
    (family,) = (each for each in families if each.name == f"freshspan_proxy_bytes_{direction}")
    return {sample.labels["project"]: sample.value for sample in family.samples}


def test_the_metrics_in_the_docs_exist(proxy):
    served = set(re.findall(r"^# TYPE (freshspan_\w+)", get(proxy, "metrics").text, re.M))
    named = {name.removesuffix("_bucket") for name in re.findall(r"freshspan_\w+", PAGE)}
    assert "freshspan_proxy_bytes_in_total" in named
    assert named <= served


def test_a_browser_can_read_the_proxys_own_refusals_and_the_backend_rules_on_its_own(proxy, backend):
    page = {"Origin": "https://shop.example"}
    backend.replies = [Reply(None), Reply(401)]
    for body, status in ((b"\xff", 400), (b"", 502)):
        response = post(proxy, body, page)
        assert (response.status_code, response.headers["Access-Control-Allow-Origin"]) == (
            status,
            page["Origin"],
        )
        assert response.headers["Access-Control-Expose-Headers"] == "Retry-After"
    for status in (401, 200):
        response = post(proxy, b"", page)
        assert (response.status_code, response.headers.get("Access-Control-Allow-Origin")) == (status, None)


@pytest.fixture
def certificates(tmp_path):
    """A folder with ca.pem, cert.pem and key.pem."""
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    issued.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    issued.private_key_pem.write_to_path(tmp_path / "key.pem")
    return tmp_path


def test_tls_on_both_listeners(backend, certificates):
    spans, trusted = conversation(2), certificates / "ca.pem"
    flags = "--tls-cert", certificates / "cert.pem", "--tls-key", certificates / "key.pem"
    with running_proxy(backend.url, *flags) as proxy:
        assert proxy.url.startswith("https://")
        headers = {"Content-Type": PROTOBUF}
        assert requests.post(f"{proxy.url}/v1/traces", encoded(spans[:1]), headers=headers, verify=trusted).ok
        credentials = grpc.ssl_channel_credentials(trusted.read_bytes())
        exporter = GrpcExporter(f"https://{proxy.grpc_address}", credentials=credentials, timeout=60)
        assert exporter.export(spans[1:]) is SpanExportResult.SUCCESS
        exporter.shutdown()
        with pytest.raises(requests.ConnectionError):
            requests.get(proxy.url.replace("https", "http"), timeout=60)
    backend.assert_holds(spans)


@pytest.mark.parametrize("variable", [None, "SSL_CERT_FILE", "OTEL_EXPORTER_OTLP_CERTIFICATE"])
def test_both_halves_reach_a_backend_that_is_trusted_and_no_other(certificates, variable):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificates / "cert.pem", certificates / "key.pem")
    env = os.environ | ({variable: str(certificates / "ca.pem")} if variable else {})
    with scripted_backend(tls=tls) as backend, running_proxy(backend.url, env=env) as proxy:
        responses = post(proxy, conversation(2)), requests.get(f"{proxy.url}/page"), get(proxy, "ready")
    assert [response.status_code for response in responses] == ([200] * 3 if variable else [502, 502, 503])
    assert (b"certificate" in responses[0].content) == (variable is None)


def test_files_that_are_no_certificates(backend, certificates, monkeypatch):
    start, key = (*COMMAND, backend.url, *ANY_PORTS), str(certificates / "key.pem")
    assert "must hold a certificate and its private key" in fails(*start, "--tls-cert", key)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_CERTIFICATE", key)
    assert f"OTEL_EXPORTER_OTLP_CERTIFICATE: {key} holds no certificate" in fails(*start)


def test_every_flag_has_its_variable_and_is_in_the_docs():
    for flag in proxy_command.params[1:]:
        assert flag.envvar == f"FRESHSPAN_{flag.name.upper()}" or hasattr(Options(), flag.name)
        assert flag.opts[0] in PAGE


def test_it_runs_on_variables_alone(backend):
    (address,) = free_addresses(1)
    variables = {
        "FRESHSPAN_URL": backend.url,
        "FRESHSPAN_LISTEN": address,
        "FRESHSPAN_GRPC_LISTEN": "off",
        "FRESHSPAN_WINDOW": "delta",
        "FRESHSPAN_SHARE_WITHIN": "service",
        "FRESHSPAN_MAX_BODY_BYTES": "50000",
        "FRESHSPAN_NEUTRAL_HEADER": "X-Worker, X-Try",
    }
    with running_proxy(None, listen=(), env=os.environ | variables) as proxy:
        assert (proxy.url, proxy.grpc_address) == (f"http://{address}", None)
        assert post(proxy, bytes(50_001)).status_code == 413
        for number, span in enumerate(conversation(2)):
            assert post(proxy, [span], {"X-Worker": str(number), "X-Try": str(number)}).ok
    assert [span.attributes["freshspan.freshness"] for span in backend.stored()] == ["fresh", "stale"]


def test_sharing_within_a_service_needs_delta(backend):
    result = CliRunner().invoke(main, ["proxy", backend.url, *ANY_PORTS, "--share-within", "service"])
    assert (result.exit_code, "--share-within service needs --window delta" in result.output) == (2, True)


@pytest.mark.parametrize("flags", [(), ("--grpc-listen", "off"), ("--grpc-listen", "127.0.0.1:0")])
def test_it_says_what_holds_the_default_grpc_port(backend, flags):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        default = f"s.DEFAULT_GRPC_LISTEN = s.ListenAddress{holder.getsockname()}"
        command = command_after(f"import freshspan.proxy.settings as s; {default}")
        with running_proxy(backend.url, *flags, command=command, listen=ANY_PORTS[:2]) as proxy:
            assert f"(process {os.getpid()}). Spans sent there do not pass this proxy" in proxy.output
            assert (proxy.grpc_address is not None) == ("127.0.0.1:0" in flags)
            assert post(proxy, b"").ok
