"""`bound --in-place` and `restore --in-place` on what a real Phoenix has stored in either database."""

import json
import random
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest
import requests
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan, TracerProvider
from opentelemetry.trace import NonRecordingSpan, set_span_in_context

from freshspan.restoring import is_history_span
from freshspan.sources import Phoenix
from freshspan.sources.files.reading import read_file
from freshspan.sources.sdk_spans import readable, stored
from support import servers, twin_answers, twin_traffic
from support.backends import wait_until
from support.chat import dialogue
from support.phoenix_api import graphql, new_dataset
from support.phoenix_tables import DAY, Tables, as_sent_bounded, hex_of
from support.proxy import running_proxy
from support.rig import Rig
from support.stored import saved

pytestmark = pytest.mark.servers

PROJECT = "stored"
RESOURCE = Resource({"openinference.project.name": PROJECT})
#: The command, killed a moment after its n-th write has begun.
KILLED = """
import itertools, os, signal, sys, threading
from sqlalchemy import Engine, event
from freshspan.cli import main

last_write, seconds, writes = int(sys.argv[1]), float(sys.argv[2]), itertools.count()

@event.listens_for(Engine, "before_cursor_execute")
def count_writes(connection, cursor, statement, *_):
    if statement.startswith("UPDATE") and next(writes) == last_write:
        threading.Timer(seconds, os.kill, [os.getpid(), signal.SIGKILL]).start()

main(sys.argv[3:])
"""


class Stored(NamedTuple):
    phoenix: object
    tables: Tables
    spans: list
    #: The rows' contents and Phoenix's answers, while all spans were whole.
    contents: dict
    answers: dict


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def filled(request):
    """Every capture, with annotations, a dataset and costs."""
    captures = twin_traffic.recorded(PROJECT, twin_traffic.capture_files())
    large = Rig(window="full")
    for turns in (7, 8):
        large.call(dialogue(turns, padding=4000), session="large")
    groups = [*captures.values(), twin_traffic.awkward(PROJECT), large.stock.delivered]
    spans = [a_day_earlier(span) for group in groups for span in group]
    with servers.phoenix(database=servers.new_database() if request.param == "postgres" else None) as phoenix:
        store(phoenix, spans)
        tables = Tables(phoenix.database_url)
        annotate_and_collect(phoenix)
        wait_until(lambda: tables.execute("SELECT id FROM span_costs LIMIT 1"), "costs")
        yield Stored(phoenix, tables, spans, tables.contents(), answers(phoenix.url))


@pytest.fixture
def database(filled):
    """With all spans whole, and Phoenix stopped."""
    filled.phoenix.stop()
    filled.tables.run("restore")
    return filled


def a_day_earlier(span):
    """So that none counts as active."""
    return ReadableSpan(
        span.name,
        span.context,
        span.parent,
        span.resource.merge(RESOURCE),
        span.attributes,
        [Event(event.name, event.attributes, event.timestamp - DAY) for event in span.events],
        status=span.status,
        start_time=span.start_time - DAY,
        end_time=span.end_time - DAY,
    )


def store(phoenix, spans):
    twin_traffic.send(phoenix.url, spans)
    twin_traffic.wait_until_stored(phoenix.url, PROJECT, len(spans))


def annotate_and_collect(phoenix):
    calls = twin_answers.spans_of(phoenix.url, PROJECT, "id spanId", "span_kind == 'LLM'")[::10]
    notes = [
        {"span_id": call["spanId"], "name": "review", "annotator_kind": "LLM", "result": {"score": 1}}
        for call in calls
    ]
    requests.post(f"{phoenix.url}/v1/span_annotations?sync=true", json={"data": notes}).raise_for_status()
    dataset = new_dataset(phoenix)
    mutation = """mutation ($dataset: ID!, $spans: [ID!]!) {
      addSpansToDataset(input: {datasetId: $dataset, spanIds: $spans}) {dataset {id}}
    }"""
    graphql(phoenix, mutation, dataset=dataset, spans=[call["id"] for call in calls])


def answers(url):
    return twin_answers.answers(url, PROJECT, pages=2)


def assert_same(whole, other):
    differences = twin_answers.compare(whole, other)
    assert not differences, "\n".join(differences[:20])


def test_bounded_spans_read_as_before_through_the_proxy_and_restore_to_the_same_rows(database):
    phoenix, tables = database.phoenix, database.tables
    others = tables.all_but_contents()
    assert all(others[name] for name in ("span_annotations", "dataset_examples", "span_costs"))

    for window in ("turn", "delta"):
        tables.run("restore")
        assert tables.contents() == database.contents
        assert "exactly" not in tables.run("bound", "--window", window)
        assert len(str(tables.contents())) < 0.75 * len(str(database.contents))
    assert tables.all_but_contents() == others

    phoenix.restart()
    with running_proxy(phoenix.url) as proxy:
        assert_same(database.answers, answers(proxy.url))
    assert twin_answers.spans_of(phoenix.url, PROJECT, "id", "attributes['freshspan'] is not None")
    if tables.is_sqlite:
        assert "stop Phoenix" in tables.run("restore", status=1)

    phoenix.stop()
    others = tables.all_but_contents()
    tables.run("restore")
    assert tables.contents() == database.contents
    assert tables.all_but_contents() == others


def test_after_a_kill_nothing_is_lost_and_a_second_run_finishes(database):
    tables, moments = database.tables, random.Random(26)
    for command in (["bound", "--window", "delta"], ["restore"]):
        at_first = tables.contents()
        for _ in range(3):
            moment = [str(moments.randint(2, 4)), str(moments.uniform(0, 0.004))]
            arguments = [sys.executable, "-c", KILLED, *moment, *command, "--in-place", tables.url]
            assert subprocess.run(arguments, capture_output=True).returncode == -signal.SIGKILL
            assert "Skipped" not in tables.run("restore", "--dry-run")
        midway = tables.contents()
        tables.run(*command)
        assert at_first != midway != tables.contents()
    assert tables.contents() == database.contents


def test_spans_that_were_sent_bounded_restore_to_the_rows_of_their_whole_twins(database, tmp_path):
    phoenix, tables = database.phoenix, database.tables
    whole = read_file(saved(database.spans, tmp_path / "whole.jsonl"))
    sent = as_sent_bounded(whole, share_within="service", max_request_bytes=30_000)
    assert any(map(is_history_span, sent))
    phoenix.restart()
    requests.delete(f"{phoenix.url}/v1/projects/{PROJECT}").raise_for_status()
    store(phoenix, list(map(readable, sent)))
    if tables.is_sqlite:
        phoenix.stop()
    assert "Skipped" not in tables.run("restore")
    assert_same(parsed(database.contents), parsed(tables.contents()))
    assert tables.contents() == database.contents


def parsed(contents):
    return {span_id: json.loads(text) for span_id, text in contents.items()}


def test_beside_live_traffic_no_span_is_lost(database):
    phoenix, tables = database.phoenix, database.tables
    if tables.is_sqlite:
        pytest.skip("on SQLite, Phoenix must be stopped")
    phoenix.restart()
    rig, is_done = Rig(provider=TracerProvider(resource=RESOURCE), window="delta"), threading.Event()
    # Phoenix adds a late child's tokens to the rows of its ancestors, which are among those being changed.
    old_spans = random.Random(26).sample(database.spans, 4)

    def send_until_done():
        turn = 0
        while not is_done.wait(0.05):
            turn += 1
            before = len(rig.spans)
            rig.call(dialogue(turn % 10 + 1, padding=300), session=f"live {turn // 10}")
            if old_spans and turn % 10 == 0:
                send_late_child(rig, old_spans.pop())
            twin_traffic.send(phoenix.url, rig.spans[before:])

    with ThreadPoolExecutor(1) as sender:
        sending = sender.submit(send_until_done)
        try:
            wait_until(
                lambda: tables.execute("SELECT count(*) FROM spans")[0][0] > len(database.spans), "live spans"
            )
            assert tables.run("bound", "--window", "delta").startswith("Bounded ")
            assert len(str(tables.contents())) < 0.75 * len(str(database.contents))
            assert "active in the last hour" in tables.run("restore")
        finally:
            is_done.set()
        sending.result()

    twin_traffic.wait_until_stored(phoenix.url, PROJECT, len(database.spans) + len(rig.spans))
    tables.run("restore")
    assert database.contents.items() <= tables.contents().items()
    fetched = {span.context.span_id: span for span in Phoenix(phoenix.url, PROJECT).fetch()}
    for span in rig.stock.delivered:
        assert fetched[span.context.span_id].attributes.get("input.value") == span.attributes.get(
            "input.value"
        )


def send_late_child(rig, parent):
    """It is as old as its parent, so their conversation does not count as active."""
    attributes = {"openinference.span.kind": "LLM", "llm.token_count.prompt": 5}
    context = set_span_in_context(NonRecordingSpan(parent.context))
    child = rig.tracer.start_span("late", context, attributes=attributes, start_time=parent.start_time)
    child.end(parent.end_time)


def test_the_benchmark_writes_rows_as_phoenix_does(filled, tmp_path):
    spans = [
        span for span in filled.spans if span.resource.attributes["service.name"] == "captures/openai-chat"
    ]
    written = Tables(f"sqlite:///{tmp_path}/phoenix.db").create()
    written.add(map(stored, spans))
    assert len(spans) > 5
    assert parsed(written.contents()) == {
        hex_of(stored(s)): json.loads(filled.contents[hex_of(stored(s))]) for s in spans
    }
