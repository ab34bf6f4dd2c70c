"""Phoenix's UI in headless Chromium: bounded spans through the proxy, beside whole ones read directly."""

import json
import secrets
from contextlib import contextmanager
from functools import partial
from urllib.parse import quote

import pytest

from support import shop
from support.backends import RealPhoenix, browser_page, wait_until
from support.chat import dialogue, llm_attributes
from support.phoenix_api import examples_of, new_dataset
from support.proxy import running_proxy
from support.servers import setting
from support.twins import Twins

pytestmark = pytest.mark.servers

QUESTIONS = [question for question, _ in shop.TURNS]


@pytest.fixture(scope="module")
def proxy_url():
    with running_proxy(setting("TEST_PHOENIX_URL")) as proxy:
        yield proxy.url


@pytest.fixture(scope="module", params=list(shop.STACKS))
def twins(request, proxy_url):
    return Twins(
        RealPhoenix, proxy_url, partial(shop.converse, stack=shop.STACKS[request.param], session="s")
    )


@pytest.fixture(scope="module")
def page():
    with browser_page() as page:
        # Without a system dialog to choose the file in, Phoenix makes a plain download.
        page.add_init_script("delete window.showSaveFilePicker")
        yield page


@contextmanager
def reply_to(page, query_name):
    """Gives a dict that, after the block, holds the data which the page got for that query."""
    data = {}
    with page.expect_response(lambda reply: f" {query_name}(" in (reply.request.post_data or "")) as waiting:
        yield data
    data.update(waiting.value.json()["data"])


def open_last_call(page, twins, backend, position=-2):
    with reply_to(page, "SpanDetailsQuery") as data:
        page.goto(f"{backend.url}/redirects/spans/{twins.ids_of(twins.originals[position], backend)[1]}")
    page.get_by_role("button", name="Download span").wait_for()
    return data["span"] | {"attributes": json.loads(data["span"]["attributes"])}


def test_the_span_page(page, twins):
    def read(backend):
        data = open_last_call(page, twins, backend)
        details = page.get_by_role("tabpanel", name="Info")
        details.get_by_text(shop.TURNS[-1][1]).first.wait_for()
        # The cards around the input load at their own pace.
        return data, details.inner_text().partition("Input\n")[2].partition("\nOutput\n")[0]

    stock, restored = twins.both(read)
    assert restored[0] == stock[0]
    assert restored[1].splitlines() == stock[1].splitlines()
    assert all(question[:30] in restored[1] for question in QUESTIONS)
    assert "freshspan" not in json.dumps(restored)
    assert page.evaluate("window.hacked") is None


def test_the_playground(page, twins):
    def read(backend):
        open_last_call(page, twins, backend)
        with reply_to(page, "spanPlaygroundPageLoaderQuery") as data:
            page.get_by_role("link", name="Prompt Playground").click()
        page.get_by_role("button", name="Run").wait_for()
        messages = page.locator("li", has=page.get_by_role("button", name="Delete message"))
        messages.first.wait_for()
        # Editors draw only the lines in view, so the start of each message is compared.
        return json.loads(data["span"]["attributes"]), [text[:60] for text in messages.all_text_contents()]

    stock, restored = twins.both(read)
    assert restored == stock
    assert len(restored[1]) == 4 * len(QUESTIONS)
    assert QUESTIONS[0] in restored[1][1]


def examples_once_added(backend, dataset):
    wait_until(lambda: examples_of(backend, dataset), "the examples")
    return examples_of(backend, dataset)


def test_adding_one_span_to_a_dataset(page, twins):
    def add(backend):
        dataset = new_dataset(backend, name := secrets.token_hex(8))
        open_last_call(page, twins, backend)
        page.get_by_role("button", name="Add to Dataset").click()
        page.get_by_role("button", name="Select a dataset").click()
        page.get_by_role("option", name=name).click()
        page.get_by_role("button", name="Add Example").click()
        return examples_once_added(backend, dataset)

    stock, restored = twins.both(add)
    assert restored == stock
    messages = restored[0]["revision"]["input"]["messages"]
    assert [each["content"] for each in messages if each["role"] == "user"] == QUESTIONS


def test_the_table_of_spans_and_adding_them_in_bulk(page, twins):
    def add(backend):
        dataset, condition = new_dataset(backend, name := secrets.token_hex(8)), quote("name != 'search'")
        page.goto(f"{backend.url}/projects/{backend.project_id}/spans?spanFilterCondition={condition}")
        page.get_by_role("link", name="lookup").first.wait_for()
        shown = [text for text in page.get_by_role("cell").all_text_contents() if "{" in text]
        page.get_by_role("checkbox").first.click(force=True)
        page.get_by_role("button", name="Add to Dataset").click()
        page.get_by_role("searchbox", name="Search datasets").fill(name)
        page.get_by_role("menuitemradio", name=name).click()
        return shown, examples_once_added(backend, dataset)

    stock, restored = twins.both(add)
    assert restored == stock
    assert restored[0]
    assert len(restored[1]) == 4 * len(QUESTIONS)


def test_the_sessions_view(page, twins):
    def read(backend):
        with reply_to(page, "ProjectPageQueriesSessionsQuery") as table:
            page.goto(f"{backend.url}/projects/{backend.project_id}/sessions")
        (edge,) = table["project"]["sessions"]["edges"]
        with reply_to(page, "SessionDetailsTraceListQuery") as details:
            page.goto(f"{backend.url}/projects/{backend.project_id}/sessions/{edge['session']['id']}")
        roots = [each["trace"]["rootSpan"] for each in details["session"]["traces"]["edges"]]
        turns = [(root["input"], root["output"], json.loads(root["attributes"])) for root in roots]
        return edge["session"]["firstInput"], edge["session"]["lastOutput"], turns

    twins.assert_same(read)


def test_the_downloads(page, twins, tmp_path):
    def read(backend):
        def downloaded(control):
            with page.expect_download() as download:
                control.click()
            download.value.save_as(tmp_path / "download")
            return (tmp_path / "download").read_text(encoding="utf-8")

        def menu(item):
            page.get_by_role("button", name="Download span").click()
            return page.get_by_role("menuitem", name=item, exact=True)

        open_last_call(page, twins, backend)
        span = json.loads(downloaded(menu("Download span JSON")))
        otlp = downloaded(menu("Download span OTLP JSON"))
        menu("Download trace").click()
        page.get_by_text("JSONL", exact=True).click()
        lines = downloaded(page.get_by_role("button", name="Download", exact=True)).splitlines()
        return span, list(map(json.loads, lines)), QUESTIONS[0] in otlp, "freshspan" in otlp

    stock, restored = twins.both(read)
    assert restored == stock
    assert restored[2:] == [True, False]


def test_a_gap_shows_on_the_span_page_in_the_playground_and_in_the_session(page, proxy_url):
    def play(rig):
        for turn in range(1, 5):
            rig.emit(llm_attributes(dialogue(turn, padding=100), session="s"))

    lost = iter([False, True, False, False])
    twins = Twins(RealPhoenix, proxy_url, play, lambda span: next(lost), resend=False)
    backend, note = twins.bounded, "[freshspan: 2 messages missing]"
    open_last_call(page, twins, backend, -1)
    details = page.get_by_role("tabpanel", name="Info")
    details.get_by_text("freshspan_2_missing_before_this").first.wait_for()
    assert "q1..." in details.inner_text()
    assert "q2..." not in details.inner_text()

    details.get_by_role("radio", name="Raw").first.click()
    details.locator(".cm-content").get_by_text(note).first.wait_for()

    page.get_by_role("link", name="Prompt Playground").click()
    page.get_by_role("button", name="Run").wait_for()
    page.get_by_text(note).first.wait_for()

    (edge,) = backend.ask("sessions(first: 1) {edges {node {id}}}")["sessions"]["edges"]
    page.goto(f"{backend.url}/projects/{backend.project_id}/sessions/{edge['node']['id']}")
    page.get_by_role("dialog").get_by_text(note).first.wait_for()
