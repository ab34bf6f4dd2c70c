"""The Python blocks of the docs run, and their links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.providers import Provider
from support.receivers import http_receiver

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.md")])
#: tests/servers runs these.
NEED_A_SERVER = {"phoenix.md", "jaeger.md"}


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if python_blocks(page) and page.name not in NEED_A_SERVER], ids=name
)
def test_the_python_blocks_run_in_order(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(python_blocks(page)), encoding="utf-8")
    with http_receiver() as receiver, Provider().serve() as model:
        collector = receiver.endpoint.removesuffix("/v1/traces")
        settings = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": collector,
            "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
            "PHOENIX_COLLECTOR_ENDPOINT": collector,
            "OPENAI_BASE_URL": f"{model}/v1",
            "OPENAI_API_KEY": "unused",
            "ANTHROPIC_BASE_URL": model,
            "ANTHROPIC_API_KEY": "unused",
        }
        command = [sys.executable, "page.py"]
        done = subprocess.run(
            command, cwd=tmp_path, env=os.environ | settings, capture_output=True, text=True
        )
    assert (done.returncode, done.stderr) == (0, "")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(
        r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")
    ):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
