"""The examples that trace an application, run offline as examples/README.md says."""

from pathlib import Path

import pytest

import freshspan
from support.live import model_calls
from support.processes import AUTO, run_python
from support.receivers import http_receiver

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def receiver():
    with http_receiver() as receiver:
        yield receiver


def freshness(output):
    return "".join({"fresh": "F", "stale": "s"}.get(word, "") for word in output.split())


def test_openai_chat(receiver):
    output = run_python(EXAMPLES / "openai_chat.py", "--endpoint", receiver.endpoint, receiver=receiver)
    assert output.splitlines()[-1] == "stale  16 messages sent, 3 exported, restored exactly"
    assert output.count("restored exactly") == len(freshspan.restore(receiver.spans)) == 8


def test_zero_code(receiver):
    run_python(EXAMPLES / "zero_code.py", receiver=receiver, launcher=AUTO)
    assert [span.attributes["freshspan.omitted"] for span in model_calls(receiver.spans)] == [
        0,
        *range(1, 14, 2),
    ]


@pytest.mark.parametrize(
    ("example", "expected"),
    [
        ("phoenix_otel.py", "F" + "s" * 7),
        ("langgraph_agent.py", "F" + "s" * 15),
        # A turn is a call, the sub-agent's two, and a call. The last begins with the summary's call.
        ("agent_loop.py", "FFss" + "sFss" * 2 + "s" + "FFss"),
    ],
)
def test_those_that_print_what_a_collector_got(receiver, example, expected):
    assert freshness(run_python(EXAMPLES / example, receiver=receiver)) == expected
