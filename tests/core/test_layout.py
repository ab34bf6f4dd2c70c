"""The layout string, read as docs/format.md describes it."""

import base64
import json
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from freshspan import layout
from freshspan.layout import Layout, LayoutError, ListLayout, runs
from freshspan.layout.dictionaries import DICTIONARIES


def written(content, ledger="ledger"):
    body, deflater = json.dumps(content).encode(), zlib.compressobj(wbits=-15)
    packed = (
        zlib.crc32(ledger.encode() + body).to_bytes(4, "big") + deflater.compress(body) + deflater.flush()
    )
    return "1:" + base64.urlsafe_b64encode(packed).decode().rstrip("=")


def test_the_dictionaries_never_change():
    assert {version: zlib.crc32(text) for version, text in DICTIONARIES.items()} == {
        "1": 3061363014,
        "2": 2520693960,
        "3": 3090997507,
    }


@given(st.lists(st.integers(0, 40)))
def test_numbers_come_back(numbers):
    assert runs.unpack_numbers(runs.pack_numbers(numbers)) == numbers


@given(st.lists(st.booleans()))
def test_presence_comes_back(flags):
    positions = [position for position, flag in enumerate(flags) if flag]
    entry = ListLayout("flat", "a", (), [], runs.pack_presence(runs.runs_of(positions), len(flags)))
    assert (entry.present(), entry.length) == (positions, len(flags))


def entry(numbers=(0, 0, 3), presence=(1, 2), *more):
    return ["json", "input.value", ["messages"], numbers, presence, *more]


def test_another_writer_can_make_a_layout():
    assert layout.decode(written([0, False, [entry()]]), "ledger").lists[0].present() == [0]


@pytest.mark.parametrize(
    "lists",
    [
        pytest.param([entry([0, 0, 10**12], [0, 10**12])], id="an absurd length"),
        pytest.param([entry([0, 0, 2], [1, 2])], id="too few numbers"),
        pytest.param([entry([0, 0, 2, 0, -1, 1])], id="a number twice"),
        pytest.param([entry([0, -1, 3])], id="a negative number"),
        pytest.param([entry([3, 0, 3])], id="a run that is not there"),
        pytest.param([entry(), entry()], id="a list twice"),
        pytest.param([entry([0, 0, 3], [1, 2], [["", 1], [',"x",', 2], ["", 1]])], id="content as spacing"),
        pytest.param(
            [entry([0, 0, 9000], [9000], [["", 1], ["," + " " * 9000, 8999], ["", 1]])], id="much spacing"
        ),
    ],
)
def test_a_layout_that_makes_no_sense_is_refused(lists):
    with pytest.raises(LayoutError, match="damaged or claims an absurd size"):
        layout.decode(written([0, False, lists]), "ledger")


def test_a_layout_belongs_to_its_ledger():
    with pytest.raises(LayoutError):
        layout.decode(written([0, False, [entry()]]), "another")


def test_a_layout_belongs_to_its_pool():
    text = layout.encode(Layout(0, False, []), "ledger", "pool")
    assert layout.decode(text, "ledger", "pool") == layout.decode(text, "ledger")
    with pytest.raises(LayoutError):
        layout.decode(text, "ledger", "another")


@pytest.mark.parametrize(
    ("shape", "pieces"),
    [
        *(
            (shape, [0, 0, 1])
            for shape in ("", ".", "==", "2=", "+=", "a=", "=)", "x", "a" * 99 + "=" + ")" * 99)
        ),
        ("a,99999999-.)", [0, 0, 99999999]),
        ("a1000a1000=))", [0, 0, 100_000] * 10),
    ],
)
def test_a_shape_that_makes_no_sense_is_refused(shape, pieces):
    with pytest.raises(LayoutError, match="damaged or claims an absurd size"):
        layout.decode(written([0, False, [], -1, [["input.value", shape]], pieces]), "ledger")


def test_an_unknown_version_is_refused():
    with pytest.raises(LayoutError, match="unknown version"):
        layout.decode("4" + written([0, False, []])[1:], "ledger")


def test_no_layout_is_written_that_could_not_be_read():
    spacing = [("", 1), ("," + " " * 9000, 8999), ("", 1)]
    with pytest.raises(LayoutError):
        layout.encode(
            Layout(0, False, [ListLayout("json", "a", (), [0, 0, 9000], [1, 8999], spacing)]), "ledger"
        )
