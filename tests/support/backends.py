"""Send spans to the real Phoenix and Jaeger of scripts/servers, and wait until they are stored."""

import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
import requests
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcSpanExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.trace import SpanContext

from freshspan.sources import Jaeger, Phoenix
from support.rig import Rig
from support.servers import setting


def wait_until(condition, what):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.2)


class Backend:
    """A new project of Phoenix, or a new service of Jaeger."""

    def __init__(self, name=None):
        self.name = name or f"test-{secrets.token_hex(4)}"
        self.resource = Resource({"service.name": self.name, "openinference.project.name": self.name})
        self._sent = 0

    def rig(self, **options):
        return Rig(provider=TracerProvider(resource=self.resource, shutdown_on_exit=False), **options)

    def send(self, spans):
        exporter = self.exporter()
        for start in range(0, len(spans), 50):
            assert exporter.export(spans[start : start + 50]) is SpanExportResult.SUCCESS
        self.wait_for(len(spans))

    def wait_for(self, more):
        """Both servers answer before they store."""
        self._sent += more
        wait_until(lambda: self.count() >= self._sent, f"{self._sent} spans in {self.name}")


class RealPhoenix(Backend):
    def __init__(self, name=None):
        super().__init__(name)
        self.url = self.otlp_url = setting("TEST_PHOENIX_URL")
        self.source = Phoenix(self.url, self.name)
        self.arguments = ["--phoenix", self.url, "--project", self.name]

    def exporter(self):
        return OTLPSpanExporter(endpoint=f"{self.url}/v1/traces")

    @property
    def client(self):
        from phoenix.client import Client

        return Client(base_url=self.url)

    @property
    def project_id(self):
        return self.ask("id")["id"]

    def span_dicts(self, **more):
        return self.client.spans.get_spans(
            project_identifier=self.project_id, timeout=60, **{"limit": 10_000, **more}
        )

    def dataframe(self, **more):
        return self.client.spans.get_spans_dataframe(project_identifier=self.name, timeout=60, **more)

    def count(self):
        return (self.ask("recordCount") or {}).get("recordCount", 0)

    def ask(self, fields):
        """Fields of the project, from the GraphQL API that the UI uses."""
        query = f"query($name: String!) {{project: getProjectByName(name: $name) {{{fields}}}}}"
        body = {"query": query, "variables": {"name": self.name}}
        return requests.post(f"{self.url}/graphql", json=body, timeout=60).json()["data"]["project"]


class RealJaeger(Backend):
    """Jaeger 2, by OTLP/HTTP."""

    url_variable = "TEST_JAEGER_URL"

    def __init__(self, name=None):
        super().__init__(name)
        self.url = setting(self.url_variable)
        self.source = Jaeger(self.url, self.name)
        self.arguments = ["--jaeger", self.url, "--service", self.name]

    @property
    def otlp_url(self):
        return setting("TEST_JAEGER_OTLP_URL")

    def exporter(self):
        return OTLPSpanExporter(endpoint=f"{self.otlp_url}/v1/traces")

    def search(self):
        return requests.get(f"{self.url}/api/traces", {"service": self.name, "limit": 10_000}, timeout=60)

    def count(self):
        return sum(len(trace["spans"]) for trace in self.search().json()["data"] or ())


class GrpcJaeger(RealJaeger):
    """Jaeger 2, by OTLP/gRPC."""

    def exporter(self):
        return GrpcSpanExporter(endpoint=setting("TEST_JAEGER_GRPC"), insecure=True)


class OldJaeger(RealJaeger):
    """Jaeger 1.31, for its UI. It takes Zipkin's format, in which every value is a string."""

    url_variable = "TEST_OLD_JAEGER_URL"

    def exporter(self):
        from opentelemetry.exporter.zipkin.json import ZipkinExporter

        return ZipkinExporter(endpoint=setting("TEST_ZIPKIN_URL"))


def twin(span, resource):
    """The span under other ids, for the same server to hold beside it."""

    def other(context):
        return context and SpanContext(context.trace_id ^ 1, context.span_id ^ 1, False, context.trace_flags)

    return ReadableSpan(
        span.name,
        other(span.context),
        other(span.parent),
        resource,
        span.attributes,
        span.events,
        kind=span.kind,
        status=span.status,
        start_time=span.start_time,
        end_time=span.end_time,
        instrumentation_scope=span.instrumentation_scope,
    )


def hex_id(span):
    return f"{span.context.span_id:016x}"


def command(*arguments, status=0):
    done = subprocess.run(
        [sys.executable, "-m", "freshspan", *map(str, arguments)], capture_output=True, encoding="utf-8"
    )
    assert done.returncode == status, done.stderr
    return done


@contextmanager
def browser_page():
    from playwright.sync_api import sync_playwright

    paths = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
    path = next(filter(None, paths), None) or pytest.fail("Chromium is not on PATH")
    # Playwright turns background networking off by itself. The rule keeps pages on loopback too.
    flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=path, args=flags, chromium_sandbox=os.geteuid() != 0
        )
        page = browser.new_page(viewport={"width": 1400, "height": 1060}, color_scheme="light")
        page.set_default_timeout(120_000)
        yield page
        browser.close()
