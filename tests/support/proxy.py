"""Run `freshspan proxy` on loopback, for the length of a `with` block."""

import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import requests

COMMAND = (sys.executable, "-m", "freshspan", "proxy")
#: The system picks the ports. A later flag overrides these.
ANY_PORTS = ("--listen", "127.0.0.1:0", "--grpc-listen", "127.0.0.1:0")


def fails(*arguments):
    """The one line with which a command gives up."""
    done = subprocess.run(arguments, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1), done.stderr
    return done.stderr


def command_after(statement):
    """In place of `COMMAND`, to run some Python first."""
    return sys.executable, "-c", f"{statement}\nfrom freshspan.cli import main; main()", "proxy"


class Proxy:
    """`url` takes OTLP/HTTP and serves the backend. `grpc_address` is HOST:PORT, or None."""

    def __init__(self, process, log):
        self.process, self._log = process, log
        self.wait_for("Open the UI")
        self.url = re.search(r"\(HTTP\) +(\S+)/v1/traces", self.output)[1]
        self.grpc_address = next(iter(re.findall(r"\(gRPC\) +https?://(\S+)", self.output)), None)

    @property
    def output(self):
        """All that it has printed or logged."""
        return self._log.read_text(encoding="utf-8")

    def wait_for(self, text):
        deadline = time.monotonic() + 120
        while True:
            is_running = self.process.poll() is None
            if text in self.output:
                return
            assert is_running and time.monotonic() < deadline, self.output
            time.sleep(0.02)

    def metric(self, name):
        """The name lacks `freshspan_`. Without labels, it gives the sum over all of them."""
        lines = requests.get(f"{self.url}/freshspan/metrics", timeout=60).text.splitlines()
        samples = dict(line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        wanted = f"freshspan_{name}"
        return sum(float(value) for key, value in samples.items() if wanted in (key, key.partition("{")[0]))


@contextmanager
def running_proxy(backend_url, *flags, command=COMMAND, listen=ANY_PORTS, env=None, faults=0):
    """Fails at the end unless the proxy has logged just that many faults of its own."""
    with tempfile.TemporaryDirectory() as folder, open(log := Path(folder, "log"), "w") as stream:
        arguments = [*command, *filter(None, [backend_url]), *listen, *map(str, flags)]
        process = subprocess.Popen(arguments, stdout=stream, stderr=stream, env=env)
        try:
            proxy = Proxy(process, log)
            yield proxy
            assert len(re.findall(r"Traceback|Error at (?!http_parser)", proxy.output)) == faults, (
                proxy.output
            )
        finally:
            process.kill()
            process.wait()
