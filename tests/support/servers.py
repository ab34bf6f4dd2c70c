"""Start a real Phoenix, Postgres, Jaeger or Collector on loopback, for the length of a `with` block.

scripts/servers installs the programs, and names them in the environment. It uses this module to start the
servers that all tests share, so only the standard library is imported here.
"""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import urllib.request
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

STARTUP_SECONDS = 400

# Phoenix's gRPC receiver listens on every interface, and no setting stops that. The tests use HTTP.
PHOENIX_WITHOUT_GRPC = """
import asyncio
from phoenix.server import grpc_server, main
grpc_server.GrpcServer.__aenter__ = lambda self: asyncio.sleep(0)
main.main()
"""
PHOENIX_SETTINGS = {
    "PHOENIX_HOST": "127.0.0.1",
    "PHOENIX_TELEMETRY_ENABLED": "false",
    "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
    "PHOENIX_DISABLE_AGENT_ASSISTANT": "true",
    "PHOENIX_ENABLE_MCP_SERVER": "false",
    "PHOENIX_ALLOWED_SANDBOX_PROVIDERS": "NONE",
}
OLD_JAEGER_PORTS = (
    "query.http-server.host-port",
    "collector.zipkin.host-port",
    "admin.http.host-port",
    "collector.grpc-server.host-port",
    "collector.http-server.host-port",
    "http-server.host-port",
    "processor.jaeger-binary.server-host-port",
    "processor.jaeger-compact.server-host-port",
    "processor.zipkin-compact.server-host-port",
    "query.grpc-server.host-port",
)


def setting(variable):
    """An address or a path that scripts/servers provides."""
    assert variable in os.environ, "run these tests as: scripts/servers pytest -m servers"
    return os.environ[variable]


def free_addresses(count):
    """Each is `127.0.0.1:PORT`."""
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{listener.getsockname()[1]}" for listener in listeners]


@contextmanager
def phoenix(folder=None, database=None, program="TEST_PHOENIX_PYTHON", **settings):
    """A Phoenix with more `PHOENIX_*` settings. `url` serves its UI, its API and /v1/traces.

    It keeps its spans at `database_url`: in the Postgres `database` if one is given, and otherwise in the
    SQLite file phoenix.db. That is in `folder`, which is left as it is on exit, or else in a temporary one.
    """
    (address,) = free_addresses(1)
    with _Server() as server:
        working = Path(folder or server.folder).resolve()
        server.url = f"http://{address}"
        server.database_url = database or f"sqlite:///{working}/phoenix.db"
        place = {
            "PHOENIX_PORT": address.split(":")[1],
            "PHOENIX_WORKING_DIR": str(working),
            "PHOENIX_SQL_DATABASE_URL": server.database_url,
        }
        command = [setting(program), "-c", PHOENIX_WITHOUT_GRPC, "serve"]
        server.start(command, PHOENIX_SETTINGS | place | settings)
        server.wait_until(_answers, f"{server.url}/healthz")
        yield server


@contextmanager
def postgres():
    """An empty Postgres, which asks for no password. Give its `url` to `new_database`."""
    (address,) = free_addresses(1)
    programs = Path(setting("TEST_POSTGRES_PROGRAMS"))
    # Postgres refuses to run as root.
    user = "nobody" if os.geteuid() == 0 else None
    with _Server() as server:
        if user:
            shutil.chown(server.folder, user)
        initdb = [programs / "initdb", "data", "--username=postgres", "--encoding=UTF8", "--no-locale", "-N"]
        subprocess.run(initdb, cwd=server.folder, user=user, capture_output=True, check=True)
        server.url = f"postgresql://postgres@{address}"
        # No Unix socket, and no waiting for the disk.
        flags = ["-D", "data", "-h", "127.0.0.1", "-p", address.split(":")[1], "-k", "", "-F"]
        server.start([programs / "postgres", *flags], {}, user)
        # Its other processes have groups of their own, so it must be asked to end them.
        server.callback(server.stop, signal.SIGQUIT)
        server.wait_until(_takes_queries, server.url)
        yield server


def new_database(postgres_url=None):
    """The address of a new, empty database; by default in the Postgres that scripts/servers runs."""
    postgres_url = postgres_url or setting("TEST_POSTGRES_URL")
    name = f"phoenix_{secrets.token_hex(4)}"
    _psql(postgres_url, f"CREATE DATABASE {name}").check_returncode()
    return f"{postgres_url}/{name}"


@contextmanager
def collector(config, *addresses, program="TEST_COLLECTOR", **variables):
    """A Collector, which is ready once it listens on each of the `addresses`.

    `config` is YAML text or a dict, in which `${env:NAME}` reads one of the `variables`. The program is
    Jaeger 2, which has the tail sampler. "TEST_BALANCER" has the load-balancing exporter.
    """
    with _Server() as server:
        (server.folder / "config.yaml").write_text(config if isinstance(config, str) else json.dumps(config))
        # Its own metrics would take a fixed port.
        flags = ["--config=file:config.yaml", "--set=service.telemetry.metrics.level=none"]
        server.start([setting(program), *flags], variables)
        for address in addresses:
            server.wait_until(_listens, address)
        yield server


@contextmanager
def jaeger():
    """An empty Jaeger 2. `url` serves its API; `otlp_url` and `grpc_address` take OTLP."""
    query, query_grpc, http, grpc = addresses = free_addresses(4)
    config = {
        "extensions": {
            "jaeger_storage": {"backends": {"store": {"memory": {"max_traces": 200_000}}}},
            "jaeger_query": {
                "storage": {"traces": "store"},
                "http": {"endpoint": query},
                "grpc": {"endpoint": query_grpc},
            },
        },
        "receivers": {"otlp": {"protocols": {"http": {"endpoint": http}, "grpc": {"endpoint": grpc}}}},
        "exporters": {"jaeger_storage_exporter": {"trace_storage": "store"}},
        "service": {
            "extensions": ["jaeger_storage", "jaeger_query"],
            "pipelines": {"traces": {"receivers": ["otlp"], "exporters": ["jaeger_storage_exporter"]}},
        },
    }
    with collector(config, *addresses) as server:
        server.url, server.otlp_url, server.grpc_address = f"http://{query}", f"http://{http}", grpc
        yield server


@contextmanager
def old_jaeger():
    """An empty Jaeger 1.31. `url` serves the UI, which the build of Jaeger 2 lacks. It takes no OTLP."""
    query, zipkin, admin, *_ = addresses = free_addresses(len(OLD_JAEGER_PORTS))
    flags = [f"--{flag}={address}" for flag, address in zip(OLD_JAEGER_PORTS, addresses, strict=True)]
    with _Server() as server:
        server.url, server.zipkin_url = f"http://{query}", f"http://{zipkin}/api/v2/spans"
        # It would send traces of its own queries to a fixed port.
        server.start([setting("TEST_OLD_JAEGER"), *flags], {"JAEGER_DISABLED": "true"})
        server.wait_until(_answers, f"http://{admin}")
        yield server


class _Server(ExitStack):
    """A process with a `folder` of its own, which holds its `log`. Both are gone on exit."""

    def __init__(self):
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="freshspan-server-")))
        self.log = self.folder / "log"

    def start(self, command, variables, user=None):
        # The caller's own settings could point a server at a real database or collector.
        inherited = {key: os.environ[key] for key in ("PATH", "HOME", "LANG") if key in os.environ}
        self._launch = partial(
            subprocess.Popen,
            command,
            cwd=self.folder,
            env=inherited | variables,
            user=user,
            start_new_session=True,
        )
        self._run()
        self.callback(self.kill)

    def wait_until(self, probe, target):
        self._readiness = probe, target
        deadline = time.monotonic() + STARTUP_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), probe(target):
                return
            time.sleep(0.1)
        raise RuntimeError(f"{self.process.args[0]} did not start:\n{self.log.read_text()[-3000:]}")

    def stop(self, number=signal.SIGTERM):
        """Let it shut down cleanly, and wait until it has."""
        self.process.send_signal(number)
        self.process.wait(STARTUP_SECONDS)

    def kill(self):
        """End it as a crash would."""
        if self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def restart(self):
        """Run it again, at the same address and on the same data. It is stopped first if it still runs."""
        self.stop()
        self._run()
        self.wait_until(*self._readiness)

    def _run(self):
        with self.log.open("a") as log:
            self.process = self._launch(stdout=log, stderr=log)


def _answers(url):
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=5)


def _listens(address):
    host, port = address.split(":")
    return socket.create_connection((host, int(port)), timeout=5)


def _takes_queries(postgres_url):
    if _psql(postgres_url, "SELECT 1").returncode:
        raise ConnectionError
    return nullcontext()


def _psql(postgres_url, statement):
    program = Path(setting("TEST_POSTGRES_PROGRAMS"), "psql")
    return subprocess.run([program, "-X", postgres_url, "-c", statement], env={}, capture_output=True)
