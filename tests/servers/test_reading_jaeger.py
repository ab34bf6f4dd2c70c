"""Jaeger gives the same for bounded spans through the proxy as for whole ones at its own address."""

import json
import re
import time
from functools import partial

import pytest
import requests

import freshspan
from freshspan.sources import read_spans
from support import shop
from support.backends import OldJaeger, RealJaeger, browser_page, wait_until
from support.chat import dialogue, llm_attributes
from support.forms import FORMS, sdk_keeps_structured_values
from support.proxy import running_proxy
from support.servers import setting
from support.twins import Twins

pytestmark = pytest.mark.servers


@pytest.fixture(scope="module")
def twins_in():
    with (
        running_proxy(setting(RealJaeger.url_variable)) as new,
        running_proxy(setting(OldJaeger.url_variable)) as old,
    ):
        urls = {RealJaeger: new.url, OldJaeger: old.url}
        yield lambda kind, *arguments, **options: Twins(kind, urls[kind], *arguments, **options)
        assert not re.search("not restored", new.output + old.output)


def shop_in(stack):
    return partial(shop.converse, stack=shop.STACKS[stack], session="s")


def in_order(traces):
    """Jaeger lists spans and tags in the order in which they came, and names processes as it meets them."""
    spans = [span | {"processID": ""} for trace in traces["data"] for span in trace["spans"]]
    for span in spans:
        for holder, name in [(span, "tags"), *((log, "fields") for log in span["logs"])]:
            holder[name] = {tag["key"]: tag for tag in holder[name]}
    return sorted(spans, key=lambda span: (span["startTime"], span["operationName"]))


def v3_in_order(reply):
    scopes = (scope for resource in reply["result"]["resourceSpans"] for scope in resource["scopeSpans"])
    spans = [span for scope in scopes for span in scope["spans"]]
    for span in spans:
        # This API sorts the events of a whole span by name.
        span.get("events", []).sort(key=lambda event: event["timeUnixNano"])
    return by_key(sorted(spans, key=lambda span: span["startTimeUnixNano"]))


def by_key(value):
    """With each list of keys and values as a dict."""
    if isinstance(value, dict):
        return {name: by_key(inner) for name, inner in value.items()}
    if isinstance(value, list) and all("key" in item for item in value):
        return {item["key"]: by_key(item["value"]) for item in value}
    return list(map(by_key, value)) if isinstance(value, list) else value


def last_trace(twins, backend, path="/api/traces", **query):
    trace_id, _ = twins.ids_of(twins.originals[-1], backend)
    return requests.get(f"{backend.url}{path}/{trace_id}", query).json()


def v3_search(backend):
    times = {"query.start_time_min": "2020-01-01T00:00:00Z", "query.start_time_max": "2100-01-01T00:00:00Z"}
    query = {"query.service_name": backend.name, "query.num_traces": 100, **times}
    return requests.get(f"{backend.url}/api/v3/traces", query).json()


@pytest.mark.parametrize("kind", [RealJaeger, OldJaeger])
@pytest.mark.parametrize("stack", list(shop.STACKS))
def test_both_query_apis(twins_in, kind, stack):
    twins = twins_in(kind, shop_in(stack))
    trace = twins.assert_same(lambda backend: in_order(last_trace(twins, backend)))
    calls = [span for span in trace if span["operationName"] == "chat"]
    assert shop.TURNS[0][0] in json.dumps(calls[-1])
    twins.assert_same(lambda backend: in_order(last_trace(twins, backend, raw="true")))
    twins.assert_same(lambda backend: in_order(backend.search().json()))
    if kind is RealJaeger:
        twins.assert_same(lambda backend: v3_in_order(last_trace(twins, backend, "/api/v3/traces")))
        twins.assert_same(lambda backend: v3_in_order(v3_search(backend)))


@pytest.mark.parametrize("kind", [RealJaeger, OldJaeger])
@pytest.mark.parametrize(
    "name",
    ["one event per message", "JSON in an event", "structured values", "structured values in an event"],
)
def test_other_forms_of_history(twins_in, kind, name):
    if FORMS[name].is_structured and (kind is OldJaeger or not sdk_keeps_structured_values()):
        pytest.skip("structured values are dropped before they reach Jaeger")

    def play(rig):
        for turn in range(1, 5):
            attributes, events = FORMS[name].write(dialogue(turn, padding=100))
            rig.emit(attributes | {"session.id": "s"}, events)

    twins = twins_in(kind, play)
    twins.assert_same(lambda backend: in_order(last_trace(twins, backend)))
    if kind is RealJaeger:
        twins.assert_same(lambda backend: v3_in_order(last_trace(twins, backend, "/api/v3/traces")))


def test_spans_that_carried_a_large_history_ahead_are_not_shown(twins_in):
    twins = twins_in(
        RealJaeger, lambda rig: rig.call(dialogue(12, padding=3000), session="s"), max_request_bytes=50_000
    )
    assert len(twins.assert_same(lambda each: in_order(last_trace(twins, each)))) == 1 < len(twins.rig.spans)


def test_the_json_view_stays_indented(twins_in):
    twins = twins_in(RealJaeger, shop_in(next(iter(shop.STACKS))))
    trace_id, _ = twins.ids_of(twins.originals[-1], twins.bounded)
    address = f"{twins.bounded.url}/api/traces/{trace_id}"
    plain, pretty = requests.get(address), requests.get(address, {"prettyPrint": "true"})
    assert in_order(pretty.json()) == in_order(plain.json())
    assert "\n" not in plain.text.strip()
    lines = [line for line in pretty.text.splitlines() if '"key": ' in line or line.strip() in ("{", "},")]
    expected = json.dumps(pretty.json(), indent=4).splitlines()
    assert lines == [line for line in expected if '"key": ' in line or line.strip() in ("{", "},")]
    assert shop.TURNS[0][0] in json.dumps(pretty.json())


@pytest.mark.parametrize(
    ("kind", "path"),
    [(RealJaeger, "/api/traces"), (RealJaeger, "/api/v3/traces"), (OldJaeger, "/api/traces")],
)
@pytest.mark.parametrize("window", ["delta", "full"])
def test_a_span_that_was_sent_twice_is_shown_once(twins_in, kind, path, window):
    def play(rig):
        with rig.agent(session="s"):
            for turn in (1, 2):
                rig.call(dialogue(turn, padding=100))

    def spans_of(backend):
        reply = last_trace(twins, backend, path, raw="true", raw_traces="true")
        return in_order(reply) if "data" in reply else v3_in_order(reply)

    twins = twins_in(kind, play, window=window)
    stock, _ = twins.both(spans_of)
    twins.bounded.exporter().export(twins.rig.spans)
    with twins.past_the_proxy():
        wait_until(lambda: len(spans_of(twins.bounded)) == 6, "the copies")
    assert len(spans_of(twins.bounded)) == len(stock) == 3
    assert "freshspan." not in json.dumps(spans_of(twins.bounded))


def test_messages_that_share_a_timestamp_keep_their_order(twins_in, tmp_path):
    def play(rig):
        for turn in range(1, 5):
            attributes, events = FORMS["one event per message"].write(dialogue(turn + 1, padding=100))
            now = time.time_ns()
            rig.emit(attributes | {"session.id": "s"}, [(name, values, now) for name, values, *_ in events])

    def messages(span):
        return [(event.name, dict(event.attributes)) for event in span.events]

    twins = twins_in(RealJaeger, play, resend=False)
    expected = list(map(messages, twins.originals))
    with twins.past_the_proxy():
        # Reading through this API sorts the events in Jaeger's own store.
        download = v3_search(twins.bounded)
    first = v3_in_order(json.loads(json.dumps(download)))[0]
    assert first["events"][0]["name"] == "gen_ai.assistant.message"

    (file := tmp_path / "download.json").write_text(json.dumps(download))
    restored = sorted(freshspan.restore(read_spans(file)), key=lambda span: span.start_time)
    assert list(map(messages, restored)) == expected
    assert list(map(messages, twins.bounded.source.fetch())) == expected
    for reply in (twins.bounded.search().json(), v3_search(twins.bounded)):
        file.write_text(json.dumps(reply))
        assert list(map(messages, sorted(read_spans(file), key=lambda span: span.start_time))) == expected


@pytest.fixture(scope="module")
def page():
    with browser_page() as page:
        yield page


def open_last_call(page, twins, backend, name):
    page.goto(f"{backend.url}/trace/{twins.ids_of(twins.originals[-1], backend)[0]}")
    page.locator(".span-name", has_text=name).last.click()


@pytest.mark.parametrize("stack", list(shop.STACKS))
def test_the_trace_page_and_its_download(twins_in, page, stack):
    twins = twins_in(OldJaeger, shop_in(stack))

    def read(backend):
        open_last_call(page, twins, backend, "chat")
        page.get_by_text("Tags").click()
        tags = page.locator(".KeyValueTable").inner_text()
        page.get_by_text("Trace Timeline").hover()
        link = page.get_by_text("Trace JSON", exact=True).get_attribute("href")
        return tags, in_order(page.request.get(backend.url + link).json())

    tags, _ = twins.assert_same(read)
    assert all(question in tags for question, _ in shop.TURNS[:3])
    assert page.evaluate("window.hacked") is None


def test_an_incomplete_prompt_has_a_warning_on_the_page(twins_in, page):
    def play(rig):
        for turn in range(1, 5):
            rig.emit(llm_attributes(dialogue(turn, padding=100), session="s"))

    lost = iter([False, True, False, False])
    twins = twins_in(OldJaeger, play, lambda span: next(lost), resend=False)
    open_last_call(page, twins, twins.bounded, "call")
    page.get_by_text("Warnings").click()
    assert "(numbers 3-4)" in page.get_by_text("freshspan: this span is incomplete").inner_text()
