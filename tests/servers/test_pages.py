"""What users see: both UIs in headless Chromium, their downloads, the docs' code, and the example."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from freshspan import restore
from freshspan.sources import read_spans
from support.backends import OldJaeger, RealJaeger, RealPhoenix, browser_page, hex_id
from support.chat import assistant, flat, flat_messages, llm_attributes, raw_messages, system, user
from support.providers import Provider
from support.proxy import running_proxy

pytestmark = pytest.mark.servers

ROOT = Path(__file__).parents[2]
TURNS = [
    ("Where is order 1042?", "It left the warehouse today."),
    ("Which carrier has it?", "DHL, due on Friday."),
    ("Are the boots in it?", "No, they ship on Monday."),
    ("Can I still change their size?", "Yes. Which size would you like?"),
    ("Make it a 42, please.", "Done: the boots will ship in size 42."),
]


def converse(backend):
    """Five calls in one trace."""
    rig, history = backend.rig(), [system("You help the customers of an outdoor shop.")]
    with rig.agent("support", session=f"customer of {backend.name}"):
        for question, answer in TURNS:
            history.append(user(question))
            reply = flat([assistant(answer)], "llm.output_messages")
            rig.emit(llm_attributes(history) | reply, name="ChatCompletion")
            history.append(assistant(answer))
    backend.send(rig.spans)
    return rig


@pytest.fixture(scope="module")
def page():
    with browser_page() as page:
        # Without a system dialog to choose the file in, Phoenix makes a plain download.
        page.add_init_script("delete window.showSaveFilePicker")
        yield page


def open_last_call(page, phoenix, rig):
    (stored,) = (each for each in phoenix.span_dicts() if each["context"]["span_id"] == hex_id(rig.spans[-2]))
    trace = stored["context"]["trace_id"]
    page.goto(f"{phoenix.url}/projects/{phoenix.project_id}/traces/{trace}?selectedSpanNodeId={stored['id']}")
    page.get_by_role("button", name="Download span").wait_for()


def assert_restores(spans, rig):
    restored = {hex_id(span): span for span in restore(spans)}
    for original in rig.stock.delivered[:-1]:
        span = restored[hex_id(original)]
        assert (raw_messages(span), flat_messages(span)) == (raw_messages(original), flat_messages(original))
        assert dict(span.attributes) == dict(original.attributes)


def test_phoenix_shows_the_current_turn_and_the_omitted_count(page, tmp_path):
    phoenix = RealPhoenix()
    open_last_call(page, phoenix, converse(phoenix))
    details = page.get_by_role("tabpanel", name="Info")
    details.get_by_text("freshspan_omitted").first.wait_for()
    page.screenshot(path=tmp_path / "phoenix.png")
    text = details.inner_text()
    assert re.search(r'"freshspan_omitted": 7\b', text)
    assert all(said in text for said in ("outdoor shop", *TURNS[-1]))
    assert not any(question in text for question, _ in TURNS[:-1])


def test_phoenixs_downloads_restore(page, tmp_path):
    phoenix = RealPhoenix()
    rig = converse(phoenix)
    open_last_call(page, phoenix, rig)

    def downloaded(control):
        with page.expect_download() as download:
            control.click()
        download.value.save_as(tmp_path / "download")
        return list(read_spans(tmp_path / "download"))

    def menu(item):
        page.get_by_role("button", name="Download span").click()
        return page.get_by_role("menuitem", name=item, exact=True)

    for item in ("Download span JSON", "Download span OTLP JSON"):
        (span,) = downloaded(menu(item))
        assert dict(span.attributes) == dict(rig.spans[-2].attributes)
    for form in ("JSONL", "OTLP JSON"):
        menu("Download trace").click()
        page.get_by_text(form, exact=True).click()
        assert_restores(downloaded(page.get_by_role("button", name="Download", exact=True)), rig)


def test_jaeger_shows_the_current_turn_and_its_download_restores(page, tmp_path):
    jaeger = OldJaeger()
    rig = converse(jaeger)
    page.goto(f"{jaeger.url}/trace/{rig.spans[0].context.trace_id:032x}")
    page.locator(".span-name").last.click()
    page.get_by_text("Tags").click()
    text = page.locator(".KeyValueTable").inner_text()
    page.screenshot(path=tmp_path / "jaeger.png")
    assert re.search(r"freshspan\.omitted\s+7\b", text)
    assert TURNS[-1][0] in text
    assert TURNS[0][0] not in text

    page.get_by_text("Trace Timeline").hover()
    link = page.get_by_text("Trace JSON", exact=True).get_attribute("href")
    (tmp_path / "trace.json").write_bytes(page.request.get(jaeger.url + link).body())
    assert_restores(read_spans(tmp_path / "trace.json"), rig)


def run_python(*arguments, **settings):
    with Provider().serve() as model:
        settings |= {"OPENAI_BASE_URL": f"{model}/v1", "OPENAI_API_KEY": "unused"}
        done = subprocess.run(
            [sys.executable, *arguments], env=os.environ | settings, capture_output=True, text=True
        )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


def script_of(page_name, backend):
    """The page's blocks, with a wait after the set-up, and what its comments say that they print."""
    text = (ROOT / "docs" / page_name).read_text(encoding="utf-8").replace("support-agent", backend.name)
    set_up, *rest = re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    kind = type(backend).__name__
    wait = f"from support.backends import {kind}; {kind}({backend.name!r}).wait_for(3)"
    script = "\n".join([set_up, wait, *rest]).replace("customer-7", backend.name)
    return script, re.findall(r"^print\(.*\)  # (.*)", script, re.MULTILINE)


def test_the_phoenix_page():
    phoenix = RealPhoenix()
    script, expected = script_of("phoenix.md", phoenix)
    with running_proxy(phoenix.url, "--window", "delta") as proxy:
        script = script.replace("http://localhost:4318", proxy.url).replace(
            "http://localhost:6006", phoenix.url
        )
        assert "localhost" not in script
        printed = run_python("-c", script, PYTHONPATH=str(ROOT / "tests"))
    assert printed == expected
    from phoenix.client.types.spans import SpanQuery

    assert len(phoenix.dataframe(query=SpanQuery().where("metadata['freshspan_omitted'] > 0"))) == 2


def test_the_jaeger_page():
    jaeger = RealJaeger()
    script, expected = script_of("jaeger.md", jaeger)
    settings = {"OTEL_EXPORTER_OTLP_ENDPOINT": jaeger.otlp_url, "OTEL_SERVICE_NAME": jaeger.name}
    assert (
        run_python("-c", script, PYTHONPATH=str(ROOT / "tests"), JAEGER_UI=jaeger.url, **settings) == expected
    )


def test_the_dataset_example():
    phoenix = RealPhoenix()
    rig = converse(phoenix)
    run_python(ROOT / "examples/phoenix_dataset.py", phoenix.name, *phoenix.arguments)
    examples = phoenix.client.datasets.get_dataset(dataset=phoenix.name, timeout=60).examples
    assert [each["input"]["messages"] for each in examples] == list(
        map(raw_messages, rig.stock.delivered[:-1])
    )
    assert [each["output"]["messages"][0]["content"] for each in examples] == [answer for _, answer in TURNS]
    assert "freshspan_omitted" not in json.dumps(examples)
