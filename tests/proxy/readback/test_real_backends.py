"""Reading back from the real Phoenix and Jaeger.

A loss takes half a minute to prove, so the chosen scenarios run side by side, each with its own proxy.
"""

import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import pytest
import requests

from freshspan.sources import Phoenix
from support import servers
from support.backends import RealJaeger, RealPhoenix, hex_id
from support.chat import dialogue, llm_attributes
from support.link import link_to
from support.phoenix_api import graphql
from support.proxy import running_proxy
from support.proxy_ends import Recorder, post, scripted_backend

pytestmark = pytest.mark.servers

FLAGS = ("--window", "delta", "--grpc-listen", "off")


def wait_until(condition, what):
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(1)


class Application:
    """Conversations in whole traces: a web request around an agent, which calls a model and a tool."""

    def __init__(self, backend):
        self.backend, self._turns = backend, {}
        self._recorder = Recorder(dict(backend.resource.attributes))

    def turn(self, session="s", **more):
        number = self._turns[session] = self._turns.get(session, 0) + 1
        session = f"{self.backend.name}-{session}"
        history = dialogue(number, f"{session} ", 300)
        common = {"session.id": session, "input.value": history[-1]["content"]}
        span = self._recorder.tracer.start_as_current_span
        with span("POST /chat"), span("agent", attributes={"openinference.span.kind": "AGENT", **common}):
            with span("call", attributes=llm_attributes(history, session=session) | more):
                pass
            with span("tool", attributes={"openinference.span.kind": "TOOL", **common}):
                pass
        return self._recorder.spans[-4:]

    def turns(self, count, session="s"):
        return [span for _ in range(count) for span in self.turn(session)]


@contextmanager
def linked_proxy(backend, *flags):
    with link_to(backend.url, backend.otlp_url) as link, running_proxy(link.url, *FLAGS, *flags) as proxy:
        yield link, proxy


def send(proxy, spans, a_request=1, headers=None):
    for start in range(0, len(spans), a_request):
        assert post(proxy, spans[start : start + a_request], headers).status_code == 200


def settle(proxy):
    wait_until(lambda: not proxy.metric("proxy_spans_held"), "the proxy to hold nothing")


def greet(proxy, backend):
    """From here on, the proxy knows that it can read."""
    send(proxy, [Recorder({"service.name": f"{backend.name}-first"}).web_request()])
    settle(proxy)


def assert_stored(backend, spans):
    """The backend has just these spans, and each restores to what it was."""
    stored = {hex_id(span): span.attributes for span in backend.source.fetch()}
    assert stored.keys() == set(map(hex_id, spans))
    for span in spans:
        assert stored[hex_id(span)].get("input.value") == span.attributes.get("input.value")


def own_project(server):
    backend = RealPhoenix()
    backend.url = backend.otlp_url = server.url
    backend.source = Phoenix(server.url, backend.name)
    return backend


def a_tenth_of_requests_is_lost(kind):
    backend, dice = kind(), random.Random(1)
    application = Application(backend)
    spans = [span for _ in range(10) for session in "abc" for span in application.turn(session)]
    with linked_proxy(backend) as (link, proxy):
        link.loses = lambda _: dice.random() < 0.1
        send(proxy, spans)
        settle(proxy)
        assert proxy.metric("proxy_spans_confirmed_total") == len(spans)
        assert proxy.metric("proxy_spans_resent_total") == len(link.exports) - len(spans) > 0
    assert_stored(backend, spans)


def thirty_requests_in_a_row_are_lost(kind):
    backend = kind()
    spans = Application(backend).turns(12)
    with linked_proxy(backend) as (link, proxy):
        link.loses = lambda number: 3 <= number < 33
        send(proxy, spans)
        settle(proxy)
    assert len(link.sent_twice()) == 30
    assert_stored(backend, spans)


def a_loss_is_mended_on_sigterm(kind):
    backend = kind()
    spans = Application(backend).turns(3)
    with linked_proxy(backend, "--timeout", 90) as (link, proxy):
        link.loses = lambda number: number == 1
        send(proxy, spans)
        proxy.process.send_signal(signal.SIGTERM)
        assert proxy.process.wait(120) == 0
    assert_stored(backend, spans)


def phoenix_lags_by_a_minute_and_then_is_killed():
    with servers.phoenix() as server:
        backend = own_project(server)
        application = Application(backend)

        def load(name, count):
            return [span for at in range(count // 40 + 1) for span in application.turns(10, f"{name}{at}")]

        with linked_proxy(backend) as (link, proxy):
            greet(proxy, backend)
            link.exports.clear()
            # As much as takes this Phoenix more than a minute to store, whatever the machine.
            batches, lag, count = [], 0, 400
            while lag < 60:
                batches.append(load(f"lag{len(batches)}-", count))
                send(proxy, batches[-1], a_request=200)
                sent_at = time.monotonic()
                settle(proxy)
                lag = time.monotonic() - sent_at
                count = int(count * 80 / lag) if lag > 10 else 3 * count
            assert not link.sent_twice()
            with scripted_backend() as quiet, running_proxy(quiet.url, *FLAGS, "--no-resend") as plain:
                for batch in batches:
                    send(plain, batch, a_request=200)
            assert link.exported_bytes <= 1.001 * sum(len(request.data) for request in quiet.requests)

            backend = own_project(server)
            application = Application(backend)
            spans = load("kill", 600)
            send(proxy, spans, a_request=20)
            server.kill()
            server.restart()
            assert backend.count() < len(spans)
            later = application.turns(2, "kill0")
            send(proxy, later)
            settle(proxy)
        assert_stored(backend, spans + later)


def postgres_can_never_store_a_span():
    with (
        servers.postgres() as postgres,
        servers.phoenix(database=servers.new_database(postgres.url)) as server,
    ):
        backend = own_project(server)
        application = Application(backend)
        with linked_proxy(backend) as (_, proxy):
            greet(proxy, backend)
            spans = application.turns(2)
            doomed, *others = application.turn(note="a\0b")
            spans += others + application.turns(2)
            send(proxy, [*spans[:8], doomed, *spans[8:]], a_request=4)
            settle(proxy)
            assert proxy.metric('proxy_spans_given_up_total{cause="never_stored"}') == 1
            assert proxy.metric("proxy_spans_resent_total") == 4
            restored = backend.source.fetch(partial=True)
            assert any("freshspan.missing" in span.attributes for span in restored)
            spans += application.turn()
            send(proxy, spans[-4:])
            settle(proxy)
        assert_stored(backend, spans)


def clear_the_project(backend):
    graphql(
        backend, "mutation($id: ID!) {clearProject(input: {id: $id}) {__typename}}", id=backend.project_id
    )


def delete_the_session(backend):
    requests.delete(f"{backend.url}/v1/sessions/{backend.name}-s", timeout=60).raise_for_status()


def deleted_in_phoenix_itself(delete):
    backend = RealPhoenix()
    application = Application(backend)
    with linked_proxy(backend) as (link, proxy):
        send(proxy, application.turns(5))
        settle(proxy)
        delete(backend)
        wait_until(lambda: proxy.metric("proxy_conversations_restarted_total"), "the proxy to notice")
        later = application.turns(3)
        send(proxy, later)
        settle(proxy)
    assert not link.sent_twice()
    assert_stored(backend, later)


def a_deletion_through_the_proxy_spares_other_conversations():
    backend = RealPhoenix()
    application = Application(backend)
    with linked_proxy(backend) as (link, proxy):
        kept = application.turns(3, "kept")
        send(proxy, application.turns(3) + kept)
        settle(proxy)
        requests.delete(f"{proxy.url}/v1/sessions/{backend.name}-s", timeout=60).raise_for_status()
        later = application.turn()
        send(proxy, later)
        # All sources are counted at the start of a round, before any held span is asked for.
        settle(proxy)
        greet(proxy, backend)
        kept += application.turn("kept")
        send(proxy, kept[-4:])
        settle(proxy)
    assert link.spans()[-4].attributes["freshspan.freshness"] == "stale"
    assert_stored(backend, later + kept)


def a_trace_is_filed_under_another_project():
    backend, other = RealPhoenix(), RealPhoenix()
    recorder = Recorder(dict(backend.resource.attributes))
    with Recorder(dict(other.resource.attributes)).tracer.start_as_current_span("gateway") as root:
        spans = [recorder.call(turn, backend.name) for turn in range(1, 13)]
    other.send([root])
    with linked_proxy(backend) as (link, proxy):
        send(proxy, spans)
        settle(proxy)
        assert proxy.metric("proxy_spans_confirmed_total") == len(spans)
    assert not link.sent_twice()
    assert_stored(other, [root, *spans])


def the_project_is_named_in_a_header():
    backend = RealPhoenix()
    spans = Application(RealPhoenix()).turns(3)
    with linked_proxy(backend) as (link, proxy):
        send(proxy, spans, headers={"X-Project-Name": backend.name})
        settle(proxy)
    assert not link.sent_twice()
    assert_stored(backend, spans)


def the_backend_has_the_copy_of_a_proxy_that_was_killed(kind):
    backend = kind()
    application = Application(backend)
    spans = application.turn()
    with linked_proxy(backend) as (_, first):
        send(first, spans)
        settle(first)
    with linked_proxy(backend) as (link, second):
        # The retry opens the conversation, so its age would not have given it away.
        spans += application.turns(2)
        send(second, spans, a_request=4)
        settle(second)
        assert second.metric('proxy_spans_given_up_total{cause="other_copy"}') >= 1
        spans += application.turn()
        send(second, spans[-4:])
        settle(second)
    assert not link.sent_twice()
    assert_stored(backend, spans)


def a_key_may_only_write():
    backend = RealPhoenix()
    spans = Application(backend).turns(9)
    with linked_proxy(backend) as (link, proxy):
        link.refusal = 403
        link.loses = lambda number: number == 2
        send(proxy, spans[:4], a_request=4)
        proxy.wait_for("catch-ups are on")
        asked = len(link.questions)
        send(proxy, spans[4:], a_request=4)
        assert not proxy.metric("proxy_spans_held")
        backend.wait_for(len(spans) - 4)
        assert (len(link.questions), proxy.output.count("catch-ups are on")) == (asked, 1)
    assert_stored(backend, spans[:4] + spans[8:])


def _named(scenario, *variants):
    if not variants:
        return [pytest.param(scenario, id=scenario.__name__)]
    return [
        pytest.param(partial(scenario, each), id=f"{scenario.__name__}-{each.__name__}") for each in variants
    ]


SCENARIOS = [
    *_named(a_tenth_of_requests_is_lost, RealPhoenix, RealJaeger),
    *_named(thirty_requests_in_a_row_are_lost, RealPhoenix, RealJaeger),
    *_named(a_loss_is_mended_on_sigterm, RealPhoenix, RealJaeger),
    *_named(deleted_in_phoenix_itself, clear_the_project, delete_the_session),
    *_named(a_deletion_through_the_proxy_spares_other_conversations),
    *_named(a_trace_is_filed_under_another_project),
    *_named(the_project_is_named_in_a_header),
    *_named(the_backend_has_the_copy_of_a_proxy_that_was_killed, RealPhoenix, RealJaeger),
    *_named(a_key_may_only_write),
    *_named(postgres_can_never_store_a_span),
    *_named(phoenix_lags_by_a_minute_and_then_is_killed),
]


@pytest.fixture(scope="module")
def running(request):
    chosen = [item.callspec.params["scenario"] for item in request.session.items if item.path == request.path]
    with ThreadPoolExecutor(len(chosen)) as threads:
        yield {scenario: threads.submit(scenario) for scenario in chosen}


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_scenario(running, scenario):
    running[scenario].result()
