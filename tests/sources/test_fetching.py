"""Failures of servers, and Jaeger's API v3. The real servers are in tests/servers."""

import io
import json
import socket
import threading
import time
import traceback
from datetime import timedelta

import pytest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import set_span_in_context

from freshspan import restore
from freshspan.layout import event_order
from freshspan.sources import Jaeger, Phoenix, SourceError, write_spans
from freshspan.sources.files.formats import read_stream
from freshspan.sources.sdk_spans import readable
from support import otlp
from support.chat import dialogue, llm_attributes
from support.fake_servers import jaeger_v3, serving
from support.forms import FORMS, sdk_keeps_structured_values
from support.rig import Rig, assert_same

KEY = "sk-" + "very-secret"
EMPTY = {"data": [], "next_cursor": None}


def failure(server):
    """The message, once it is clear that a whole traceback would not show the key."""
    with pytest.raises(SourceError) as raised:
        server.fetch()
    assert KEY not in "".join(traceback.format_exception(raised.value))
    return str(raised.value)


@pytest.fixture(params=[Phoenix, Jaeger])
def keyed(request):
    def make(url, **more):
        url = url.replace("://", f"://user:{KEY}@") + f"?token={KEY}"
        return request.param(url, headers={"x-key": KEY}, **more)

    return make


@pytest.mark.parametrize(
    ("status", "cause"),
    [
        (401, "refused access (HTTP 401)"),
        (403, "refused access"),
        (404, "(HTTP 404)"),
        (500, "HTTP 500"),
        (200, "JSON"),
    ],
)
def test_refusals_are_plain_and_hold_no_key(keyed, status, cause):
    with serving(lambda request: (status, f"<html>{request.headers}".encode())) as server:
        assert cause in failure(keyed(server.url))


def test_a_timeout(keyed):
    done = threading.Event()
    with serving(lambda request: (done.wait(), (200, EMPTY))[1]) as server:
        try:
            assert "no answer within 0.05 s" in failure(keyed(server.url, timeout=0.05))
        finally:
            done.set()


def test_a_closed_port(keyed):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        assert "connection failed" in failure(keyed(f"http://127.0.0.1:{unheard.getsockname()[1]}"))


def test_a_redirect_is_not_followed(keyed):
    with (
        serving(lambda r: (200, EMPTY)) as other,
        serving(lambda r: (302, b"", {"Location": other.url})) as first,
    ):
        assert "redirects" in failure(keyed(first.url))
    assert other.requests == []


def test_a_reply_that_breaks_off(keyed):
    with serving(lambda request: (200, b'{"data": []}', {"Content-Length": 99})) as server:
        assert "broke off" in failure(keyed(server.url))


def test_a_key_or_an_address_that_cannot_be_used():
    with serving(lambda request: (200, EMPTY)) as server:
        for key in (f"{KEY}\nx", f"{KEY}…"):
            assert "character" in failure(Phoenix(server.url, api_key=key))
    with pytest.raises(SourceError, match=r"^the address of Phoenix is not an http"):
        Phoenix(f"http://127.0.0.1:{KEY}")


def test_a_busy_server_is_asked_again():
    statuses = iter([503, 200])
    with serving(lambda request: (next(statuses), EMPTY)) as server:
        assert Phoenix(server.url).fetch() == []


def test_phoenixs_variables(monkeypatch):
    with serving(lambda request: (200, EMPTY)) as server:
        monkeypatch.setenv("PHOENIX_COLLECTOR_ENDPOINT", f"{server.url}/s/team/v1/traces")
        monkeypatch.setenv("PHOENIX_PROJECT_NAME", "my agent")
        monkeypatch.setenv("PHOENIX_API_KEY", f" {KEY}\n")
        monkeypatch.setenv("PHOENIX_CLIENT_HEADERS", "X-Team=a%20b")
        Phoenix().fetch()
        monkeypatch.setenv("PHOENIX_ENDPOINT", server.url)
        monkeypatch.setenv("PHOENIX_CLIENT_HEADERS", "Authorization=Basic abc=")
        Phoenix(project="other").fetch()
    first, second = server.requests
    assert first.path == "/s/team/v1/projects/my%20agent/spans"
    assert (first.headers["authorization"], first.headers["x-team"]) == (f"Bearer {KEY}", "a b")
    assert (second.path, second.headers["authorization"]) == ("/v1/projects/other/spans", "Basic abc=")


def test_replies_that_may_lack_spans_are_not_taken_as_complete():
    for source, reply, cause in [
        (Phoenix, {"data": [], "next_cursor": "same"}, "same page again"),
        (Phoenix, {"data": []}, "'next_cursor' is missing"),
        (Jaeger, {"data": [], "errors": [{"msg": "a shard failed"}]}, "may lack spans"),
    ]:
        with serving(lambda request, reply=reply: (200, reply)) as server:
            assert cause in failure(source(server.url, "name"))


def conversation(calls, apart, attributes=lambda history: llm_attributes(history, session="s")):
    """Calls `apart` nanoseconds from each other, each in a trace of its own."""
    rig = shop()
    start = time.time_ns() - calls * apart
    for call in range(calls):
        history = [*dialogue(3), *dialogue(1, f"{call} ")[1:]]
        rig.tracer.start_span("call", attributes=attributes(history), start_time=start + call * apart).end()
    assert rig.freshness == "F" + "s" * (calls - 1)
    return rig


@pytest.mark.parametrize("apart", [10**9, 0])
def test_v3_gives_a_ledger_of_more_traces_than_one_search(apart):
    rig = conversation(130, apart)
    with serving(jaeger_v3(rig.spans + rig.spans[:3])) as server:
        fetched = Jaeger(server.url).fetch(session="s")
        (last,) = (
            Jaeger(server.url).fetch(trace=f"{rig.spans[-1].context.trace_id:x}") if apart else fetched[-1:]
        )
    assert len(fetched) == 130
    assert_same([*fetched, last], rig.stock.delivered)


def test_a_search_that_stays_cut_is_an_error():
    with serving(jaeger_v3(conversation(101, 0).spans, most=100)) as server:
        assert "cuts a search short" in failure(Jaeger(server.url))


def test_v3_finds_a_span_by_its_id_and_a_ledger_that_began_before_the_lookback():
    rig = conversation(4, 8 * 3600 * 10**9)
    with serving(jaeger_v3(rig.spans)) as server:
        jaeger = Jaeger(server.url, lookback_days=0.5)
        (last,) = jaeger.fetch(span=f"{rig.spans[-1].context.span_id:x}")
        with pytest.raises(SourceError, match=r"found no span .* the last 0\.5 days"):
            jaeger.fetch(span=f"{rig.spans[0].context.span_id:x}")
    assert_same([last], rig.stock.delivered)


@pytest.mark.skipif(not sdk_keeps_structured_values(), reason="this SDK drops structured values")
@pytest.mark.parametrize("name", [name for name, form in FORMS.items() if form.is_structured])
def test_structured_values_that_jaeger_holds_as_json_text_restore(name):
    def tags(attributes):
        return [
            {"key": key, "type": "string", "value": value if isinstance(value, str) else json.dumps(value)}
            for key, value in attributes.items()
        ]

    form, rig = FORMS[name], Rig()
    for turn in (1, 2, 3):
        rig.emit(*form.write(dialogue(turn)))
    assert rig.freshness == "Fss"
    spans = [
        {
            "traceID": "1",
            "spanID": f"{span.context.span_id:x}",
            "operationName": span.name,
            "startTime": 1,
            "duration": 1,
            "processID": "p1",
            "tags": tags(span.attributes),
            "logs": [
                {"timestamp": 1, "fields": tags({"event": e.name, **e.attributes})} for e in span.events
            ],
        }
        for span in rig.spans
    ]
    download = {"data": [{"traceID": "1", "spans": spans, "processes": {"p1": {"serviceName": "shop"}}}]}
    restored = restore(map(readable, read_stream(io.BytesIO(json.dumps(download).encode()), "download")))
    assert list(map(form.read, restored)) == list(map(form.read, rig.stock.delivered))


def test_a_server_that_ignores_the_time_range_is_not_asked_for_ever():
    answer, always = (
        jaeger_v3(conversation(100, 10**9).spans),
        {"query.startTimeMin": "2001-01-01T00:00:00.0Z"},
    )
    always["query.startTimeMax"] = "2200-01-01T00:00:00.0Z"
    with serving(lambda request: answer(request._replace(query=request.query | always))) as server:
        assert "cuts a search short" in failure(Jaeger(server.url))


def shop():
    return Rig(provider=TracerProvider(resource=Resource({"service.name": "shop"}), shutdown_on_exit=False))


@pytest.mark.parametrize("store", ["memory", "cassandra"])
@pytest.mark.parametrize(("traces", "size"), [(90, 10), (3, 300), (250, 4)])
def test_no_cut_reply_is_taken_as_complete(store, traces, size):
    rig, start = shop(), time.time_ns() - 10**12
    for trace in range(traces):
        root = rig.tracer.start_span("root", attributes={"session.id": "s"}, start_time=start + trace * 10**9)
        for child in range(1, size):
            times = {"start_time": root.start_time + child * 10**5}
            rig.tracer.start_span(
                "child", set_span_in_context(root), attributes=root.attributes, **times
            ).end()
        root.end()
    with serving(jaeger_v3(rig.stock.delivered, store=store)) as server:
        assert len(Jaeger(server.url).fetch(session="s" if traces % 2 else ())) == traces * size
    assert len(server.requests) < 40


@pytest.mark.parametrize("store", ["memory", "elasticsearch"])
@pytest.mark.parametrize("session", ["auth0|123", "a+b@example.com", "open(", "back\\slash"])
def test_a_session_that_looks_like_a_pattern(store, session):
    rig = shop()
    for each in ("auth0", session, "123"):
        rig.call(dialogue(1), session=each)
    with serving(jaeger_v3(rig.spans, store=store)) as server:
        assert_same(Jaeger(server.url).fetch(session=session), rig.stock.delivered[1:2])


def test_jaeger_is_always_asked_for_raw_traces():
    with serving(lambda request: (200, {"data": []})) as server:
        assert Jaeger(server.url, "shop").fetch() == []
        with pytest.raises(SourceError, match="found no trace"):
            Jaeger(server.url, "shop").fetch(trace="a")
    asked = [request for request in server.requests if "operation" not in request.query]
    assert [request.query.get("raw") for request in asked] == ["true", "true"]


def test_a_time_range_reaches_beyond_the_lookback_and_still_restores():
    rig = conversation(6, 6 * 3600 * 10**9)
    with serving(jaeger_v3(rig.spans)) as server:
        jaeger = Jaeger(server.url, lookback_days=0.1)
        for selector in ({}, {"session": "s"}):
            fetched = jaeger.fetch(since="27h", until=timedelta(hours=15), **selector)
            assert len(fetched) == 2
            assert_same(fetched, rig.stock.delivered[2:4])
        assert_same(jaeger.fetch(until="23h")[-1:], rig.stock.delivered[2:3])
        assert jaeger.fetch(since="2999-01-01") == []


def test_a_group_is_searched_for_only_if_a_selected_span_needs_it():
    rig = conversation(4, 3600 * 10**9)
    for since, is_needed in (("5h", False), ("90m", True)):
        with serving(jaeger_v3(rig.spans)) as server:
            Jaeger(server.url).fetch(since=since)
        assert (
            any("freshspan." in each.query.get("query.attributes", "") for each in server.requests)
            == is_needed
        )


@pytest.mark.parametrize(
    ("version", "warnings"), [("14.9.0", 1), ("19.5.1", 1), ("19.6.0", 0), ("20.1.0", 0)]
)
def test_an_old_phoenix_is_named_once(version, warnings, caplog):
    with serving(lambda request: (200, EMPTY, {"X-Phoenix-Server-Version": version})) as server:
        phoenix = Phoenix(server.url)
        assert phoenix.fetch() == phoenix.fetch() == []
    assert caplog.text.count("before 19.6") == warnings


def test_events_that_jaeger_sorted_by_name_get_their_order_back():
    def read(*events):
        logs = [{"name": name, "timeUnixNano": time} for name, time in events]
        document = json.dumps({"result": otlp.request(otlp.IDS | {"events": logs})})
        (span,) = read_stream(io.BytesIO(document.encode()), "download")
        return [event.timestamp for event in span.events]

    assert read(("assistant", 2), ("user", 1), ("user", 3)) == [1, 2, 3]
    assert read(("user", 3), ("assistant", 2)) == [3, 2]


@pytest.mark.parametrize("is_sorted", [True, False])
@pytest.mark.parametrize("has_order", [True, False])
def test_events_that_share_a_timestamp_come_back_in_order_or_marked(monkeypatch, is_sorted, has_order):
    """Before layout 3, nothing recorded their order. Jaeger sorts attributes whenever it sorts events."""
    if not has_order:
        monkeypatch.setattr(event_order, "record", lambda layout, events: None)
    form, rig = FORMS["one event per message"], Rig(window="delta", resend=False)
    for turn in (2, 3):
        attributes, events = form.write(dialogue(turn, padding=100))
        rig.emit(attributes | {"session.id": "s"}, [(name, values, 10**18) for name, values, *_ in events])
    write_spans(rig.spans, text := io.StringIO())
    resources = [json.loads(line)["resourceSpans"][0] for line in text.getvalue().splitlines()]
    for span in (span for each in resources for span in each["scopeSpans"][0]["spans"] if is_sorted):
        span["events"].sort(key=lambda event: event["name"])
        span["attributes"].sort(key=lambda pair: pair["key"])
    download = json.dumps({"result": {"resourceSpans": resources}}).encode()

    restored = restore(map(readable, read_stream(io.BytesIO(download), "download")), partial=True)
    if has_order or not is_sorted:
        assert_same(restored, rig.stock.delivered)
    else:
        assert all(span.attributes["freshspan.missing"] for span in restored)
        assert "q1" not in str([dict(event.attributes) for event in restored[-1].events])
