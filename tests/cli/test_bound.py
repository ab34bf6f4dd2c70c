import gzip
import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from opentelemetry.proto.resource.v1.resource_pb2 import Resource

from freshspan import restore
from freshspan.cli import main
from freshspan.layout.attributes import BOOKKEEPING
from freshspan.sources.files.reading import read_spans
from support.chat import dialogue, llm_attributes, tool
from support.replay import CAPTURES
from support.rig import Rig, edited
from support.stored import contents, conversation, saved, span

SPANS = conversation([dialogue(turns, padding=200) for turns in range(1, 7)])


def run(*arguments, **more):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **more)


def omitted(path):
    return [each.attributes.get("freshspan.omitted") for each in read_spans(path)]


@pytest.fixture
def stock(tmp_path):
    return saved(SPANS, tmp_path / "stock.jsonl")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.jsonl"


@pytest.mark.parametrize("stack", ["langchain", "openai-chat-default-limits-sdk139"])
@pytest.mark.parametrize("window", ["turn", "delta"])
def test_restore_gives_the_input_back(stack, window, out, tmp_path):
    capture, back = CAPTURES / f"{stack}.otlp.jsonl.gz", tmp_path / "back.jsonl"
    assert run("bound", capture, "-o", out, "--window", window).exit_code == 0
    assert run("restore", out, "-o", back).exit_code == 0
    assert out.stat().st_size < 0.6 * back.stat().st_size
    assert contents(read_spans(back)) == contents(read_spans(capture))


def test_a_conversation_may_be_spread_over_files_in_any_order(tmp_path, out):
    odd, even = saved(SPANS[1::2], tmp_path / "odd.jsonl"), saved(SPANS[::2], tmp_path / "even.jsonl")
    result = run("bound", odd, even, "-o", out)
    assert omitted(out) == [1, 5, 9, 0, 3, 7]
    assert result.stderr.startswith("Bounded 6 of 6 spans with window turn: ")
    assert "OTLP protobuf" in result.stderr


def test_it_works_in_a_pipe(stock, out):
    out.write_bytes(run("bound", "-", "-o", "-", input=gzip.compress(Path(stock).read_bytes())).stdout_bytes)
    assert omitted(out) == [0, 1, 3, 5, 7, 9]


def test_a_flag_wins_over_the_environment(stock, out, monkeypatch):
    monkeypatch.setenv("FRESHSPAN_TURNS", "3")
    run("bound", stock, "-o", out)
    assert omitted(out)[-1] == 6
    run("bound", stock, "-o", out, "--turns", 2)
    assert omitted(out)[-1] == 8


def test_bounding_twice_changes_nothing(stock, out, tmp_path):
    run("bound", stock, "-o", out)
    assert "0 of 6 spans (6 already were)" in run("bound", out, "-o", tmp_path / "again.jsonl").stderr
    assert (tmp_path / "again.jsonl").read_bytes() == out.read_bytes()


def test_the_lossy_window_comes_with_a_warning(stock, out):
    assert "drops messages for good" in run("bound", stock, "-o", out, "--window", "lossy").stderr


def test_a_list_that_cannot_be_read_is_named_once(tmp_path, out):
    cut = {"openinference.span.kind": "LLM", "input.value": '{"messages": [{"role": "user", "content": "secr'}
    result = run("bound", saved([span(cut, 1), span(cut, 2)], tmp_path / "cut.jsonl"), "-o", out)
    assert result.stderr.count("Warning: input.value is exported as it came") == 1
    assert "secr" not in result.stderr


def test_an_input_is_refused_as_the_output(stock):
    before = Path(stock).read_bytes()
    assert run("bound", stock, "-o", stock).exit_code == 2
    assert Path(stock).read_bytes() == before


def test_a_broken_line_is_named_and_the_old_output_stays(stock, out, tmp_path):
    out.write_text("old")
    Path(stock).write_text(Path(stock).read_text() + "{broken\n")
    result = run("bound", stock, "-o", out)
    assert result.exit_code == 1
    assert "stock.jsonl, line 2" in result.stderr
    assert out.read_text() == "old"
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("damage", ["partly restored", "bookkeeping removed"])
def test_a_prompt_that_lacks_messages_is_still_flagged_afterwards(damage, out, tmp_path):
    rig = Rig()
    for turn in range(1, 6):
        rig.call(dialogue(turn), session="s")
    if damage == "partly restored":
        spans = restore([*rig.spans[:2], *rig.spans[3:]], partial=True)
    else:
        spans = [edited(each, lambda held: [held.pop(key) for key in BOOKKEEPING]) for each in rig.spans]
    assert run("bound", saved(spans, tmp_path / "in.jsonl"), "-o", out).exit_code == 0
    again = restore(read_spans(out), partial=True)
    assert contents(again) == contents(restore(spans, partial=True))
    assert again[-1].attributes["freshspan.missing"] == (2 if damage == "partly restored" else 7)


def test_it_never_resends(tmp_path, out, monkeypatch):
    monkeypatch.setenv("FRESHSPAN_RESEND", "true")
    run("bound", saved(conversation([dialogue(n) for n in range(1, 26)]), tmp_path / "in.jsonl"), "-o", out)
    assert omitted(out) == [0, *range(1, 48, 2)]


def test_fields_that_the_sdk_cannot_hold_survive(stock, out, tmp_path):
    odd = {"traceState": "good=1,BAD KEY=2", "status": {"code": 1, "message": "fine"}, "flags": 769}
    references = [{"type": "service", "idKeys": ["service.name"]}]
    requests = [json.loads(line) for line in Path(stock).read_text().splitlines()]
    for group in (group for request in requests for group in request["resourceSpans"]):
        group["resource"]["entityRefs"] = references
        for each in group["scopeSpans"][0]["spans"]:
            each.update(odd, kind=0)
    Path(stock).write_text("\n".join(map(json.dumps, requests)))
    assert "Bounded 6 of 6" in run("bound", stock, "-o", out).stderr

    (group,) = json.loads(out.read_text())["resourceSpans"]
    # The protobuf package that goes with the oldest SDK does not know this field.
    if "entity_refs" in Resource.DESCRIPTOR.fields_by_name:
        assert group["resource"]["entityRefs"] == references
    for each in group["scopeSpans"][0]["spans"]:
        assert ({name: each[name] for name in odd}, each.get("kind", 0)) == (odd, 0)


def test_sessions_share_their_tools_and_one_session_restores_with_its_holders(tmp_path, out):
    tools = [tool(f"tool_{number}" * 20) for number in range(8)]
    sessions = [
        [
            span(llm_attributes(dialogue(turn, f"s{n}"), tools, f"s{n}"), 10 * n + turn, trace_id=n + 1)
            for turn in (1, 2)
        ]
        for n in range(12)
    ]
    stock = saved([each for calls in sessions for each in calls], tmp_path / "stock.jsonl")
    apart, back = tmp_path / "apart.jsonl", tmp_path / "back.jsonl"
    run("bound", stock, "-o", apart, "--window", "delta")
    assert run("bound", stock, "-o", out, "--window", "delta", "--share-within", "service").exit_code == 0
    assert out.stat().st_size < 0.7 * apart.stat().st_size

    assert run("restore", out, "-o", back).exit_code == 0
    assert contents(read_spans(back)) == contents(read_spans(stock))
    assert run("restore", out, "--session", "s9", "-o", back).exit_code == 0
    assert contents(read_spans(back)) == contents(sessions[9])
