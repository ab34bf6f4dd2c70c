"""`show` and the dataset example on conversations that real servers hold."""

import subprocess
import sys
from pathlib import Path

import pytest

from support.backends import RealJaeger, RealPhoenix, command, hex_id
from support.chat import assistant, dialogue
from support.restoring import exchange

pytestmark = pytest.mark.servers


@pytest.mark.parametrize("kind", [RealPhoenix, RealJaeger])
def test_diff_finds_the_previous_call_on_another_worker(kind):
    backend = kind()
    workers = [backend.rig() for _ in range(3)]
    for turn in range(1, 9):
        exchange(workers[turn % 3], dialogue(turn), assistant(f"a{turn}"), session="s")
    spans = sorted((span for rig in workers for span in rig.spans), key=lambda span: span.start_time)
    backend.send(spans)
    shown = command("show", hex_id(spans[-1]), *backend.arguments, "--diff").stdout
    assert shown.startswith("call 8, ") and f"changes since call 7, span {hex_id(spans[-2])}" in shown


def test_the_dataset_example_goes_on_past_an_incomplete_call():
    phoenix = RealPhoenix()
    rig = phoenix.rig()
    for session in ("lost", "whole"):
        for turn in (1, 2):
            exchange(rig, dialogue(turn, session), assistant(f"{session}a{turn}"), session=session)
    phoenix.send(rig.spans[1:])
    example = Path(__file__).parents[2] / "examples/phoenix_dataset.py"
    done = subprocess.run(
        [sys.executable, example, phoenix.name, *phoenix.arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert f"Left out 1 with an incomplete prompt, such as span {hex_id(rig.spans[1])}" in done.stdout
    examples = phoenix.client.datasets.get_dataset(dataset=phoenix.name, timeout=60).examples
    assert [each["input"]["messages"] for each in examples] == [dialogue(1, "whole"), dialogue(2, "whole")]
