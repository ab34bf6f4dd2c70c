"""Commands that are stopped, or run out of room."""

import json
import os
import signal
import subprocess
import sys

import pytest

from support.backends import wait_until
from support.otlp import IDS, pairs, request

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs signals, file limits and /dev/full")

FRESHSPAN = [sys.executable, "-m", "freshspan"]


def spans(count, size):
    attributes = pairs(
        **{"openinference.span.kind": {"stringValue": "LLM"}},
        **{"llm.input_messages.0.message.role": {"stringValue": "user"}},
        **{"llm.input_messages.0.message.content": {"stringValue": "x" * size}},
    )
    ids = (IDS | {"spanId": f"{number + 1:016x}"} for number in range(count))
    return json.dumps(request(*(each | {"attributes": attributes} for each in ids)))


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
@pytest.mark.parametrize("command", [["restore"], ["restore", "--format", "messages"], ["bound"]])
def test_a_stop_signal_leaves_no_file(command, name, tmp_path):
    arguments = [*FRESHSPAN, *command, "-", "-o", tmp_path / "out.jsonl"]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        # It has begun its output, and waits for its input.
        wait_until(lambda: os.listdir(tmp_path) or process.poll() is not None, "the temporary file")
        process.send_signal(number := getattr(signal, name))
        assert (process.wait(60), process.stderr.read()) == (128 + number, b"")
    assert os.listdir(tmp_path) == []


def assert_plain(done, cause):
    assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
    assert done.stderr.startswith("Error: ") and cause in done.stderr


@pytest.mark.parametrize("size", [10, 100_000])
@pytest.mark.parametrize(
    "command", [["restore", "-o", "-"], ["bound", "-o", "-"], ["report"], ["report", "--json"], ["show", "1"]]
)
def test_a_full_disk_behind_standard_output(command, size):
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [*FRESHSPAN, *command, "-"], input=spans(1, size), stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert_plain(done, "standard output")


@pytest.mark.parametrize("from_pipe", [True, False])
@pytest.mark.parametrize("command", [["restore", "-o", "-"], ["report"]])
def test_a_full_disk_behind_temporary_files(command, from_pipe, tmp_path):
    import resource

    (path := tmp_path / "in.json").write_text(text := spans(120, 100_000))
    done = subprocess.run(
        [*FRESHSPAN, *command, "-" if from_pipe else path],
        input=text if from_pipe else "",
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000)),
    )
    assert_plain(done, "set TMPDIR")
