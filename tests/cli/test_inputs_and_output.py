import gzip
import json
import os
import stat
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from freshspan.cli import main
from freshspan.cli.arguments import reads_spans
from freshspan.cli.output import open_output, safe
from freshspan.otlp.json_spans import encode_span
from freshspan.sources import read_spans
from freshspan.sources.sdk_spans import stored as stored_span
from support.chat import dialogue, llm_attributes
from support.otlp import request
from support.rig import Rig
from support.stored import bounded, contents, conversation, saved

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files and terminals")


@click.command()
@reads_spans()
def names(inputs):
    assert [span.name for span in inputs] == [span.name for span in inputs]
    print(" ".join(span.name.upper() if inputs.is_selected(span) else span.name for span in inputs))


@pytest.fixture
def stored(tmp_path):
    """Two sessions of two turns, with the session on the agent spans only. In capitals if selected."""
    rig = Rig()
    for turn in (1, 2):
        for session in "xy":
            with rig.agent("agent", session=session):
                rig.emit(llm_attributes(dialogue(turn, session)), name=f"{session}{turn}")
    return saved(rig.spans, tmp_path / "spans.jsonl"), {span.name: span.context for span in rig.spans}


def run(*arguments, **more):
    return CliRunner().invoke(names, arguments, catch_exceptions=False, **more)


def test_a_selection_brings_its_ancestors_and_the_rest_of_its_ledgers(stored):
    path, ids = stored
    span, trace = f"{ids['x2'].span_id:X}", f"0x{ids['y2'].trace_id:032x}"
    assert run(path).stdout == "X1 AGENT Y1 AGENT X2 AGENT Y2 AGENT\n"
    assert run(path, "--span", span).stdout == "x1 X2 agent\n"
    assert run(path, "--trace", trace).stdout == "y1 Y2 AGENT\n"
    assert run(path, "--session", "x").stdout == "X1 AGENT X2 AGENT\n"
    assert run(path, "--session", "x", "--session", "y").stdout == run(path).stdout
    assert run(path, "--session", "y", "--trace", trace).stdout == "y1 Y2 AGENT\n"
    assert run("-", "--span", span, input=gzip.compress(Path(path).read_bytes())).stdout == "x1 X2 agent\n"


def test_a_time_range_selects_by_start_and_still_restores(tmp_path):
    originals = conversation([dialogue(turn) for turn in range(1, 6)], start=1_772_323_200)
    path, out = saved(bounded(originals), tmp_path / "in.jsonl"), tmp_path / "out.jsonl"
    times = ["--since", "2026-03-01T00:00:02Z", "--until", "2026-03-01T01:00:04+01:00"]
    assert CliRunner().invoke(main, ["restore", path, *times, "-o", out]).exit_code == 0
    assert contents(read_spans(out)) == contents(originals[2:4])


def test_bound_and_restore_keep_fields_that_the_sdk_cannot_hold(tmp_path):
    odd = {"status": {"message": "fine", "code": 1}, "traceState": "good=1,NOT GOOD"}
    originals = [encode_span(stored_span(each)) | odd for each in conversation([dialogue(3), dialogue(4)])]
    for each in originals:
        del each["kind"]
    (path := tmp_path / "in.json").write_text(json.dumps(request(*originals)))
    small = CliRunner().invoke(main, ["bound", str(path), "-o", "-"]).stdout
    whole = CliRunner().invoke(main, ["restore", "-", "-o", "-"], input=small).stdout
    assert "freshspan.omitted" in small
    assert without_order(json.loads(whole)) == without_order(request(*originals))


def without_order(document):
    for span in document["resourceSpans"][0]["scopeSpans"][0]["spans"]:
        span["attributes"].sort(key=lambda pair: pair["key"])
    return document


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["FILE", "--session", "\x1b[2Jz"], 1, r"found no session \x1b[2Jz in"),
        (["FILE", "--span", "xyz"], 2, "not 16 hex digits"),
        (["FILE", "--since", "last week"], 2, "is not a date"),
        (["FILE", "--session", "x", "--until", "2001-01-01"], 1, "in that time"),
        (["FILE", "--project", "p"], 2, "one of FILE"),
        (["FILE", "--service", "s"], 2, "go with --jaeger"),
        (["absent.jsonl"], 1, "absent.jsonl: No such file"),
        ([], 2, "give a FILE"),
    ],
)
def test_mistakes_get_plain_messages(stored, arguments, status, message):
    result = run(*(stored[0] if each == "FILE" else each for each in arguments))
    assert (result.exit_code, message in result.stderr) == (status, True), result.stderr


@posix_only
def test_progress_is_drawn_only_on_a_terminal(stored):
    command = [sys.executable, "-m", "freshspan", "restore", stored[0], "-o", "-"]
    screen, terminal = os.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "300"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=environment) as process:
        output = process.stdout.read()
    drawn = os.read(screen, 100_000)
    os.close(screen)
    os.close(terminal)
    piped = subprocess.run(command, capture_output=True)
    assert b"Reading" in drawn
    assert b"Reading" not in piped.stderr
    assert output == piped.stdout != b""


def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path):
    (path := tmp_path / "out").write_text("old")
    with pytest.raises(KeyboardInterrupt), open_output(path) as stream:
        stream.write("new" * 100_000)
        assert path.read_text() == "old"
        raise KeyboardInterrupt
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_gzip_and_lone_surrogates(tmp_path):
    with open_output(tmp_path / "out.json.gz") as stream:
        json.dump("é\ud800", stream, ensure_ascii=False)
    assert json.loads(gzip.decompress((tmp_path / "out.json.gz").read_bytes()).decode()) == "é\ud800"


@posix_only
def test_permissions_and_links_are_kept(tmp_path):
    (private := tmp_path / "private").touch(0o600)
    (link := tmp_path / "link").symlink_to(private)
    with open_output(link) as stream:
        stream.write("new")
        assert {stat.S_IMODE(each.stat().st_mode) for each in tmp_path.iterdir()} == {0o600}
    assert (link.is_symlink(), private.read_text(), stat.S_IMODE(private.stat().st_mode)) == (
        True,
        "new",
        0o600,
    )


@posix_only
def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    reader = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    with open_output(path) as stream:
        stream.write("text")
    assert (os.read(reader, 10), path.is_fifo()) == (b"text", True)
    os.close(reader)


@posix_only
def test_an_input_is_refused_under_any_name(tmp_path):
    (path := tmp_path / "in").write_text("spans")
    (tmp_path / "soft").symlink_to(path)
    (tmp_path / "hard").hardlink_to(path)
    for name in ("in", "./in", "soft", "hard"):
        with (
            pytest.raises(click.UsageError, match="also an input"),
            open_output(f"{tmp_path}/{name}", [str(path)]),
        ):
            pass
    assert path.read_text() == "spans"


def test_places_that_cannot_be_written(tmp_path):
    for path in (tmp_path, tmp_path / "absent" / "out"):
        with pytest.raises(click.ClickException, match="cannot write"), open_output(path):
            pass


def test_safe_text():
    assert safe("a\x1b[31m\r\x9b\u202e\ud800\n\té😀") == "a\\x1b[31m\\r\\x9b\\u202e\\ud800\n\té😀"
    assert safe("a\nb\t", one_line=True) == "a\\nb\\t"


def test_a_command_on_files_loads_no_http_client_and_no_progress_bar(stored):
    program = (
        "import sys; from freshspan.cli import main; main(standalone_mode=False);"
        "print([name for name in ('requests', 'rich') if name in sys.modules])"
    )
    command = [sys.executable, "-c", program, "restore", stored[0], "-o", "-"]
    assert subprocess.run(command, capture_output=True, text=True).stdout.endswith("}\n[]\n")
