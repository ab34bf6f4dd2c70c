"""Run a Python program as a user would, with every address that it could use on loopback."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

AUTO = (Path(sysconfig.get_path("scripts"), "opentelemetry-instrument"),)


def run_python(*arguments, receiver, launcher=(), **variables):
    """Returns what it printed. It fails unless the program succeeds and writes nothing to stderr."""
    settings = {
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": receiver.endpoint,
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf" if receiver.endpoint.endswith("/traces") else "grpc",
        "PHOENIX_COLLECTOR_ENDPOINT": receiver.endpoint,
        "OTEL_METRICS_EXPORTER": "none",
        "OTEL_LOGS_EXPORTER": "none",
        # They only make the start slow.
        "OTEL_PYTHON_DISABLED_INSTRUMENTATIONS": "anthropic,langchain",
    }
    done = subprocess.run(
        [*launcher, sys.executable, *arguments],
        env=os.environ | settings | variables,
        capture_output=True,
        encoding="utf-8",
        timeout=240,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout
