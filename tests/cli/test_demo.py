import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from click.testing import CliRunner
from langgraph.graph import START, MessagesState, StateGraph
from openinference.instrumentation.langchain import LangChainInstrumentor
from openinference.instrumentation.openai import OpenAIInstrumentor
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

import freshspan
from freshspan.cli import main
from freshspan.demo import comparison, recording, story
from freshspan.prompts import is_model_call, read_prompt
from freshspan.sources import read_spans
from support import chat
from support.providers import Provider
from support.proxy_ends import scripted_backend
from support.receivers import http_receiver
from support.rig import Sink, contents, edited, wire_bytes


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    for name in ("work", "temporary"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    monkeypatch.setenv("TMPDIR", tempfile.tempdir)


@pytest.fixture(scope="module")
def played():
    return comparison.compare()


def demo(*arguments, **runner):
    return CliRunner(**runner).invoke(main, ["demo", *arguments], catch_exceptions=False)


def test_its_figures_are_those_of_the_spans_it_saves():
    result = demo("-o", "spans.jsonl")

    bounded = list(read_spans("spans.jsonl"))
    whole = freshspan.restore(bounded)
    assert result.exit_code == 0
    assert "scripted" in result.stdout
    saving = float(re.search(r"all \d+ calls +[\d.]+ MB +([\d.]+)x fewer", result.stdout)[1])
    assert saving == pytest.approx(wire_bytes(whole) / wire_bytes(bounded), abs=0.15)
    assert f"{len(whole)} of {len(whole)} spans are identical" in result.stdout
    span_id = re.search(r" show (\w+) spans.jsonl\n$", result.stdout)[1]
    (call,) = (span for span in whole if span.context.span_id == int(span_id, 16))
    messages = read_prompt(call).messages
    assert f"One call sent {len(messages)} messages" in result.stdout
    number, question = re.findall(r"^ +(\d+)  user +(.*)", result.stdout, re.MULTILINE)[-1]
    assert messages[int(number) - 1].text == question


@pytest.mark.parametrize("charset", ["utf-8", "ascii", "cp1252"])
def test_piped_output_is_plain_and_fits_80_columns(charset):
    *lines, _command = demo(charset=charset).stdout.splitlines()

    text = "\n".join(lines)
    assert max(map(len, lines)) < 80
    assert "\x1b" not in text
    assert text.isascii() == (charset != "utf-8")
    assert ("████" if charset == "utf-8" else "####") in text


@pytest.mark.parametrize(
    ("program", "arguments"),
    [
        ([str(Path(sys.executable).with_name("freshspan"))], []),
        ([sys.executable, "-m", "freshspan"], ["--output=-my 'spans'.jsonl.gz"]),
    ],
)
def test_the_closing_command_works_without_the_environment_on_the_path(program, arguments):
    options = {"env": os.environ | {"PATH": os.defpath}, "capture_output": True, "text": True, "check": True}
    output = subprocess.run([*program, "demo", *arguments], **options).stdout

    shown = subprocess.run(output.splitlines()[-1], shell=True, **options).stdout

    assert re.search(r"One call sent (\d+ messages)", output)[1] in shown
    assert "We are moving 12 services" in shown


def test_without_an_output_it_replaces_no_file():
    first, second = (shlex.split(demo().stdout.splitlines()[-1])[-1] for _ in range(2))

    assert first != second
    assert sorted(map(str, Path(tempfile.tempdir).iterdir())) == sorted([first, second])
    assert not os.listdir()


def test_spans_on_standard_output_are_not_mixed_with_the_story():
    result = demo("-o", "-")

    Path("piped.jsonl").write_text(result.stdout)
    assert f"of {len(list(read_spans('piped.jsonl')))} spans" in result.stderr
    assert Path(shlex.split(result.stderr.splitlines()[-1])[-1]).read_text() == result.stdout


def test_an_output_that_cannot_be_written_is_a_plain_error():
    result = demo("-o", "absent/spans.jsonl")

    assert result.exit_code == 1
    assert "cannot write absent/spans.jsonl" in result.stderr


def test_the_endpoint_gets_the_bounded_spans():
    with http_receiver() as receiver:
        result = demo("-o", "spans.jsonl", "--endpoint", receiver.endpoint.removesuffix("/v1/traces"))

    assert f"Sent {len(receiver.spans)} spans to {receiver.endpoint}" in result.stdout
    assert list(map(contents, receiver.spans)) == list(map(contents, read_spans("spans.jsonl")))


def test_langfuse_gets_the_whole_spans():
    with scripted_backend() as backend:
        result = demo("--endpoint", f"{backend.url}/api/public/otel/v1/traces")

    assert "Langfuse" in result.stderr
    assert backend.stored()
    assert not any("freshspan.layout" in span.attributes for span in backend.stored())


def test_a_failed_endpoint_is_said_and_exits_1():
    with http_receiver() as receiver:
        pass

    result = demo("--endpoint", receiver.endpoint)

    assert result.exit_code == 1
    assert f"{receiver.endpoint}: the connection failed" in result.stderr
    assert "Sent" not in result.stdout


def test_settings_for_the_users_own_application_change_nothing():
    settings = {
        "FRESHSPAN_WINDOW": "lossy",
        "OTEL_TRACES_SAMPLER": "always_off",
        "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT": "20",
        "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT": "5",
    }

    assert demo(env=settings).stdout.splitlines()[:-1] == demo().stdout.splitlines()[:-1]


def test_a_disabled_sdk_is_named():
    result = demo(env={"OTEL_SDK_DISABLED": "true"})

    assert result.exit_code == 1
    assert "OTEL_SDK_DISABLED" in result.stderr


def test_a_span_that_restores_wrongly_fails_the_demo(played, monkeypatch):
    *others, last = played.stock
    wrong = played._replace(stock=[*others, edited(last, lambda attributes: attributes.pop("input.value"))])
    monkeypatch.setattr("freshspan.cli.demo.compare", lambda: wrong)

    result = demo()

    assert result.exit_code == 1
    assert f"{len(others)} of {len(others) + 1} spans" in result.stdout


def test_the_charts_marks_are_the_start_the_sub_agent_and_the_compaction(played):
    calls = filter(is_model_call, played.bounded)
    fresh = [span for span in calls if span.attributes["freshspan.freshness"] == "fresh"]
    parents = {span.context.span_id: span for span in played.bounded}

    agents = [parents[span.parent.span_id] for span in fresh]
    agents = [parents[span.parent.span_id] if span.name == "model" else span for span in agents]
    assert [(agent.name, [event.name for event in agent.events]) for agent in agents] == [
        ("release-agent", []),
        ("log-agent", []),
        ("release-agent", ["compaction"]),
    ]


def test_spans_lie_in_the_past_and_within_their_parents(played):
    by_id = {span.context.span_id: span for span in played.stock}

    for span in played.stock:
        parent = by_id[span.parent.span_id] if span.parent else span
        assert parent.start_time <= span.start_time < span.end_time <= parent.end_time
    assert played.stock[-1].end_time / 1e9 < os.stat(".").st_mtime


def test_columns_are_to_scale():
    assert story.columns([1, 10, 15, 20], 10, " .#") == ["  .#", ".###"]


def test_calls_are_recorded_as_the_real_instrumentor_records_them():
    history = [chat.system(), chat.user("Où?"), chat.calls("a", "b"), chat.result("a"), chat.result("b")]
    tools, sink, provider = [chat.tool("lookup")], Sink(), comparison.complete_provider("test")
    provider.add_span_processor(SimpleSpanProcessor(sink))
    OpenAIInstrumentor().instrument(tracer_provider=provider)
    try:
        Provider().openai().chat.completions.create(model="test", messages=history, tools=tools)
    finally:
        OpenAIInstrumentor().uninstrument()

    real = dict(sink.delivered[0].attributes)
    ours = recording.call_attributes("test", history, tools, chat.assistant("Answer 1."))
    same = ("llm.input_messages", "llm.output_messages", "llm.tools")
    assert ours.keys() <= real.keys()
    assert {k: v for k, v in ours.items() if k.startswith(same)} == {
        k: v for k, v in real.items() if k.startswith(same)
    }
    assert sorted(ours["input.value"]) == sorted(real["input.value"])


def test_state_is_recorded_as_the_real_instrumentor_records_it():
    history = [chat.user("Why?"), chat.calls("a"), chat.result("a"), chat.assistant("Because.")]
    sink, provider = Sink(), comparison.complete_provider("test")
    provider.add_span_processor(SimpleSpanProcessor(sink))
    graph = StateGraph(MessagesState).add_node("model", lambda state: {}).add_edge(START, "model").compile()
    LangChainInstrumentor().instrument(tracer_provider=provider)
    try:
        graph.invoke({"messages": [{"content": "", **message} for message in history]})
    finally:
        LangChainInstrumentor().uninstrument()

    (node,) = (span for span in sink.delivered if span.name == "model")
    real = json.loads(node.attributes["input.value"])["messages"]
    assert real == [recording.state_message(m, r["data"]["id"]) for m, r in zip(history, real, strict=True)]
