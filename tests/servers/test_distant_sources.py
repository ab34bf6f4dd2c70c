"""Sources outside a span's own conversation or project: holders, and spans that were filed elsewhere."""

import json

import pytest
import requests
from opentelemetry.sdk.trace import ReadableSpan

from freshspan.proxy.memory import MemoryBudget
from freshspan.sources import lacking, read_spans
from support.backends import RealJaeger, RealPhoenix, command, hex_id
from support.chat import assistant, dialogue, user
from support.fleet import RULES, SHARING, play_sessions
from support.proxy import running_proxy
from support.reading import reader
from support.texts import prose

pytestmark = pytest.mark.servers


@pytest.fixture(params=[RealPhoenix, RealJaeger])
def backend(request):
    return request.param()


def moved(span, backend):
    times = {"start_time": span.start_time, "end_time": span.end_time}
    return ReadableSpan(span.name, span.context, span.parent, backend.resource, span.attributes, **times)


def contents(spans):
    return {hex_id(span): dict(span.attributes) for span in spans}


def restored_by_command(backend, folder, *arguments):
    command("restore", *backend.arguments, *arguments, "-o", folder / "restored.jsonl")
    return read_spans(folder / "restored.jsonl")


def test_one_session_comes_with_its_holders(backend, tmp_path):
    rig = backend.rig(**SHARING)
    backend.send(play_sessions(rig, 5, backend.name))
    session, originals = f"{backend.name}4", rig.stock.delivered[-2:]
    assert contents(backend.source.fetch(session=session)) == contents(originals)
    assert contents(backend.source.fetch(span=hex_id(originals[-1]))) == contents(originals[-1:])
    assert contents(restored_by_command(backend, tmp_path, "--session", session)) == contents(originals)
    assert RULES.splitlines()[1][:40] in command("show", *backend.arguments, hex_id(originals[-1])).stdout


def test_the_last_holder_is_found_in_another_project(backend):
    rig, other = backend.rig(**SHARING), type(backend)()
    spans = play_sessions(rig, 4, backend.name)
    other.send([moved(spans[4], other)])
    backend.send(spans[6:])
    assert contents(backend.source.fetch()) == contents(rig.stock.delivered[6:])


def test_a_conversation_in_two_projects(backend, tmp_path):
    rig, other = backend.rig(window="delta", resend=False), type(backend)()
    for turn in range(1, 6):
        rig.call(dialogue(turn, padding=100), session=backend.name)
    other.send([moved(rig.spans[2], other)])
    backend.send(rig.spans[:2] + rig.spans[3:])
    originals = contents(rig.stock.delivered)
    moved_one = {hex_id(rig.spans[2]): originals.pop(hex_id(rig.spans[2]))}

    assert contents(other.source.fetch(trace=f"{rig.spans[2].context.trace_id:032x}")) == moved_one
    for fetched in (
        backend.source.fetch(),
        backend.source.fetch(session=backend.name),
        restored_by_command(backend, tmp_path),
    ):
        assert contents(fetched) == originals


def test_a_project_that_is_too_large_to_hold_is_still_whole(monkeypatch):
    monkeypatch.setattr(lacking, "MAX_HELD_BYTES", 1)
    backend = RealPhoenix()
    rig = backend.rig(window="delta", resend=False)
    for turn in range(1, 4):
        for session in "ab":
            rig.call(dialogue(turn, session, padding=100), session=backend.name + session)
    backend.send(rig.spans)
    assert contents(backend.source.fetch()) == contents(rig.stock.delivered)


def test_conversations_that_do_not_fit_in_memory_together_are_restored_one_by_one():
    backend = RealPhoenix()
    rig = backend.rig(window="delta", resend=False)
    histories = [[user(prose(number, 60_000)), assistant("yes"), user("and?")] for number in range(12)]
    for length in (1, 3):
        for number, history in enumerate(histories):
            rig.call(history[:length], session=f"{backend.name}{number}")
    backend.send(rig.spans)
    with reader(backend.url, memory=MemoryBudget(4 * 2**20)) as backend.url:
        rows = "spans(first: 12, sort: {col: startTime, dir: desc})"
        edges = backend.ask(rows + "{ edges { node { metadata input { truncatedValue } } } }")["spans"][
            "edges"
        ]
    expected = [span.attributes["input.value"][:97] + "..." for span in reversed(rig.stock.delivered[12:])]
    assert [edge["node"] for edge in edges] == [
        {"metadata": None, "input": {"truncatedValue": text}} for text in expected
    ]


def test_jaeger_through_the_proxy_finds_holders_and_other_services():
    backend, other = RealJaeger(), RealJaeger()
    rig = backend.rig(**SHARING)
    *earlier, first_call, last_call = play_sessions(rig, 4)
    other.send([moved(first_call, other)])
    backend.send([*earlier, last_call])
    with running_proxy(backend.url) as proxy:
        for path in ("/api/traces", "/api/v3/traces"):
            reply = requests.get(f"{proxy.url}{path}/{last_call.context.trace_id:032x}").json()
            assert json.dumps(rig.stock.delivered[-1].attributes["input.value"]) in json.dumps(reply)
            assert "freshspan" not in json.dumps(reply)
