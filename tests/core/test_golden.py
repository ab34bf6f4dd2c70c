"""What users stored with any layout version restores in every release."""

from pathlib import Path

import pytest

import freshspan
from freshspan import layout
from freshspan.layout.pieces import notes
from freshspan.sources.files.reading import read_spans
from support.rig import contents

BOUNDED = sorted((Path(__file__).parents[1] / "golden").glob("*/*.bounded.jsonl"))


def original_of(path):
    return path.with_name(path.name.replace("bounded", "original"))


@pytest.mark.parametrize("path", BOUNDED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_stored_spans_restore(path):
    stored = list(read_spans(path))
    originals = list(read_spans(original_of(path)))
    assert list(map(contents, stored)) != list(map(contents, originals))
    assert list(map(contents, freshspan.restore(stored))) == list(map(contents, originals))


@pytest.mark.parametrize("path", BOUNDED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_stored_span_without_its_sources_shows_its_gaps(path):
    alone = [span for each in read_spans(path) for span in freshspan.restore([each], partial=True)]
    incomplete = [span for span in alone if "freshspan.missing" in span.attributes]
    assert incomplete
    for span in incomplete:
        assert notes.has_gap_note(str(contents(span)))


def stored_with(version):
    return [span for path in BOUNDED if path.parent.name == version for span in read_spans(path)]


def test_all_versions_restore_from_one_heap():
    originals = [span for path in BOUNDED for span in read_spans(original_of(path))]
    restored = freshspan.restore([*stored_with("1"), *stored_with("2"), *stored_with("3")][::-1])
    assert list(map(contents, restored))[::-1] == list(map(contents, originals))


def layouts_of(version):
    spans = [span for span in stored_with(version) if "freshspan.layout" in span.attributes]
    assert all(span.attributes["freshspan.layout"].startswith(f"{version}:") for span in spans)
    return [layout.layout_of(span.attributes) for span in spans]


def test_the_files_use_all_that_is_new_in_version_3():
    layouts = layouts_of("3")
    signs = set("".join(text.shape for each in layouts for text in each.texts))
    assert "m" in signs and "o" not in signs
    assert {each.hint for each in layouts} == {0, 1, 2, 3}
    assert any(each.event_order for each in layouts) and any(each.ahead for each in layouts)
    entries = [entry for each in layouts for entry in each.lists if len(entry.presence) > 1]
    assert {entry.codec for entry in entries} >= {"python", "event-python", "value"}
    assert any(entry.codec == "event-json" and len(entry.path) > 1 for entry in entries)
    assert any(holder.pieces for each in layouts for holder in each.holders)
    borrowed = {
        each.lists[items.list_index].codec
        for each in layouts
        for holder in each.holders
        for items in holder.lists
    }
    assert borrowed == {"flat", "json"}


def test_the_files_use_every_part_of_version_2():
    layouts = layouts_of("2")
    texts = [text for each in layouts for text in each.texts]
    assert set("".join(text.shape for text in texts)) >= set("+.=~-oarslgjJGKHNpPvV)")
    assert any(text.event >= 0 for text in texts)
    assert any(each.label >= 0 for each in layouts) and any(each.ahead for each in layouts)


def test_the_files_use_every_part_of_version_1():
    stored = [span.attributes for span in stored_with("1")]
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
