"""What users stored with layout version 1 restores in every release."""

from pathlib import Path

import pytest

import freshspan
from freshspan import layout
from freshspan.sources.files import read_spans
from support.rig import contents

BOUNDED = sorted((Path(__file__).parents[1] / "golden").glob("*/*.bounded.jsonl"))


@pytest.mark.parametrize("path", BOUNDED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_stored_spans_restore(path):
    stored = list(read_spans(path))
    originals = read_spans(path.with_name(path.name.replace("bounded", "original")))
    assert any(span.attributes.get("freshspan.omitted") for span in stored)
    assert list(map(contents, freshspan.restore(stored))) == list(map(contents, originals))


def test_the_files_use_every_part_of_the_format():
    stored = [span.attributes for path in BOUNDED for span in read_spans(path)]
    layouts = [
        layout.decode(a["freshspan.layout"], a["freshspan.ledger"]) for a in stored if "freshspan.ledger" in a
    ]
    entries = [entry for each in layouts for entry in each.lists if len(entry.presence) > 1]
    values = {"json", "json-one", "value", "value-one"}
    codecs = {"flat", "events", "repr", *values, *(f"event-{codec}" for codec in values)}
    assert {entry.codec for entry in entries} == codecs
    assert {each.hint for each in layouts} == {0, 1, 2}
    assert {each.ahead for each in layouts} == {False, True}
    assert all(any(getattr(entry, part) for entry in entries) for part in ("spacing", "indices", "times"))
    assert any(any(entry.numbers[::3]) for entry in entries)
