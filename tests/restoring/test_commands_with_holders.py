"""The commands bring holders along, whichever spans are selected, and name them if the input lacks them."""

from pathlib import Path

import pytest

from freshspan.restoring import holders_of
from freshspan.sdk.spans import view
from freshspan.sources.files.reading import read_spans
from support.restoring import id_of, in_file, run

SHARED = Path(__file__).parents[1] / "golden" / "3" / "shared.bounded.jsonl"
SESSION = "flat 4"


def own_spans():
    return [span for span in read_spans(SHARED) if span.attributes["session.id"] == SESSION]


@pytest.mark.parametrize("form", ["otlp", "messages", "atif"])
def test_a_selection_is_restored_from_holders_outside_it(form):
    for selection in (["--session", SESSION], ["--span", id_of(own_spans()[1])]):
        result = run("restore", SHARED, *selection, "--format", form, "-o", "-")
        assert result.exit_code == 0, result.output
        assert "Does the work of cancel." in result.stdout and "missing]" not in result.stdout


def test_an_input_without_holders_is_told_where_they_are(tmp_path):
    spans = own_spans()
    result = run("restore", in_file(tmp_path / "one.jsonl", spans), "-o", "-")
    assert result.exit_code == 1
    holders = holders_of(view(spans[0]))
    assert len(holders) == 3
    for trace_id, span_id in holders:
        assert f"span {span_id:016x} of trace {trace_id:032x}" in result.stderr
    assert "add the traces named to the input" in result.stderr
