import re
import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "lifetimes.py"


def test_the_example_finds_waste_only_without_lifetimes_and_restores_both():
    output = subprocess.run([sys.executable, EXAMPLE], check=True, capture_output=True, text=True).stdout
    without, with_lifetimes = output.split("== With lifetimes ==")

    sent = [int(count.replace(",", "")) for count in re.findall(r"Prompt bytes sent: ([\d,]+)", output)]
    assert sent[0] > 1.5 * sent[1]
    assert output.count("Prompts restored exactly: 40 of 40") == 2
    assert without.index("House rules") < without.index("<reminder>")
    assert without.count("up to 20 copies") == 2
    assert "Copies within a prompt: none\n  Cache breaks: none" in with_lifetimes
    assert "Advice" not in with_lifetimes
