import json
import re

import pytest
from click.testing import CliRunner

from freshspan.cli import main
from support.chat import assistant, dialogue, system, user
from support.replay import CAPTURES
from support.stored import bounded, conversation, saved, span

CHAT = [dialogue(turns, padding=300) for turns in range(1, 13)]


@pytest.fixture
def report(tmp_path):
    def run(spans, *arguments):
        path = saved(spans, tmp_path / "spans.jsonl")
        result = CliRunner().invoke(main, ["report", path, *arguments], catch_exceptions=False, color=True)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run


def test_stock_traces_show_each_window_and_name_the_unit(report):
    output = report(conversation(CHAT))
    assert "\nSize (OTLP protobuf bytes, uncompressed)\n  now " in output
    rows = ["turn", "delta", "lossy", "turn", "delta"]  # The last two have catch-ups.
    assert re.findall(r"^  (\w+) +[\d.]+ kB +[\d.]+x smaller", output, re.M) == rows
    assert "input.value on model calls" in output


def test_it_opens_with_the_best_set_up_and_its_command(report):
    counts, _, verdict, command, *_ = report(conversation(CHAT)).splitlines()
    best = json.loads(report(conversation(CHAT), "--json"))
    assert counts == "12 spans, 12 model calls"
    assert verdict.startswith(f"Best set-up tried: {best['bytes'] / best['best']['bytes']:.1f}x smaller")
    assert command == "  Run: freshspan proxy http://localhost:6006 --window delta"


@pytest.mark.parametrize("scope", ["trace", "service"])
def test_the_best_set_up_keeps_a_scope_that_was_asked_for(report, scope):
    assert f"--window delta --share-within {scope}\n" in report(conversation(CHAT), "--share-within", scope)


@pytest.mark.parametrize(
    "command",
    [
        ["bound", "-", "-o", "-"],
        ["bound", "--in-place", "sqlite:///absent.db"],
        ["proxy", "http://127.0.0.1:9"],
    ],
)
def test_other_commands_say_that_sharing_needs_delta(command):
    result = CliRunner().invoke(main, [*command, "--share-within", "service"])
    assert (result.exit_code, "--share-within service needs --window delta" in result.stderr) == (2, True)


def test_it_says_when_the_prompts_are_in_log_records(tmp_path):
    path = saved([span({"gen_ai.operation.name": "chat"}, 1)], tmp_path / "spans.jsonl")
    logs = {"resourceLogs": [{"scopeLogs": [{"logRecords": [{"eventName": "gen_ai.user.message"}] * 3}]}]}
    (tmp_path / "logs.jsonl").write_text(json.dumps(logs))
    # A selection makes the command read its input twice.
    output = CliRunner().invoke(main, ["report", path, str(tmp_path / "logs.jsonl"), "--trace", "1"]).stdout
    assert "The prompts are in log records (3 of them here)" in output


def test_bounded_traces_show_the_saving_only_if_it_is_known(report):
    spans = bounded(conversation(CHAT))
    assert re.search(
        r"now .*x smaller\n  12 bounded spans: 12 can be restored \(1 fresh call\)", report(spans)
    )
    assert "saving is unknown\n  11 bounded spans: 0 can be restored (0 fresh calls)" in report(spans[1:])


def test_a_cache_break_shows_the_first_message_that_changed(report):
    output = report(conversation([[system(f"It is {n}."), *dialogue(n)[1:]] for n in (1, 2)]))
    assert re.search(
        r'system message changed, in 1 call\n +message 1, .*\n +- "It is 1."\n +\+ "It is 2."', output
    )
    assert "prompt token" not in output


def test_json_holds_the_same_figures(report):
    found = json.loads(report(conversation(CHAT, session=None), "--json"))
    assert found["unit"].startswith("OTLP protobuf bytes")
    assert found["bytes"] > 3 * found["stock"]["windows"]["turn"]
    assert (found["bounded"], found["waste"]["prompt_tokens"]) == (None, None)
    assert found["stock"]["calls_without_session"] == 12


def test_flags_change_the_forecast(report):
    sizes = [json.loads(report(conversation(CHAT), "--json", "--turns", n))["stock"]["windows"] for n in "14"]
    assert sizes[0]["turn"] < sizes[1]["turn"]


def test_a_selected_span_is_restored_from_its_ledger_and_counted_alone(report):
    spans = bounded(conversation(CHAT))
    found = json.loads(report(spans, "--json", "--span", f"{spans[-1].context.span_id:016x}"))
    assert (found["spans"], found["bounded"]["spans"], found["bounded"]["restorable"]) == (1, 1, 1)


def test_no_escape_or_markup_in_a_message_or_a_name_takes_effect(report):
    note = user("\x1b[2J[bold]Update the list.[/bold]\u202e")
    spans = conversation([[user("q1"), note, assistant("a1"), user("q2"), note]])
    spans.append(span({"\x1b[31m\nname": "x" * 9000}, 1))
    output = report(spans)
    assert r"\x1b[2J[bold]Update the list.[/bold]\u202e" in output
    assert r"\x1b[31m\nname on other spans" in output
    assert "\x1b" not in output + report(spans, "--json")


def test_an_empty_file_has_no_spans(report):
    assert report([]) == "0 spans, 0 model calls\n"


@pytest.mark.parametrize("stack", ["anthropic", "langchain", "openai-responses-previous-id", "pydantic-ai"])
def test_calls_are_counted_as_restore_counts_them(stack):
    path, run = str(CAPTURES / f"{stack}.otlp.jsonl.gz"), CliRunner().invoke
    lines = run(main, ["restore", path, "--format", "messages", "-o", "-"]).stdout.splitlines()
    assert json.loads(run(main, ["report", path, "--json"]).stdout)["model_calls"] == len(lines) > 10
