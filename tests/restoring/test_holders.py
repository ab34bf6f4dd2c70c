"""Pieces and tools that a span borrows from another session, in layouts that are written by hand."""

import tracemalloc
from itertools import permutations

import pytest

from freshspan import layout
from freshspan.layout import BorrowedItems, HolderLayout, Layout, LayoutError, ListLayout, TextLayout
from freshspan.layout.runs import MAX_ITEMS, pack_numbers
from freshspan.restoring import Archive, holders_of
from freshspan.spans import Span

SYSTEM, QUESTION = (f"llm.input_messages.{at}.message.content" for at in (0, 1))
TOOL = "llm.tools.{}.tool.json_schema"


def span(number, pool, attributes, described, call=1):
    ours = {"freshspan.pool": pool, "freshspan.ledger": f"of {pool}", "freshspan.call": call}
    ours["freshspan.layout"] = layout.encode(described, f"of {pool}", pool)
    return Span("call", 0xA00 + number, number, 0, number, number, attributes | ours)


def flat_list(prefix, numbers, presence):
    return ListLayout("flat", prefix, (), pack_numbers(numbers), presence)


def holder(number, rules="Be brief."):
    """It gives the instructions as its piece 7, and has three tools."""
    attributes = {SYSTEM: rules} | {TOOL.format(at): f"{name} of {rules}" for at, name in enumerate("abc")}
    described = Layout(0, False, [flat_list("llm.tools", [0, 1, 2], [3])])
    described.texts, described.pieces = [TextLayout(SYSTEM, "+g1.)")], pack_numbers([7])
    return span(number, f"pool {number}", attributes, described)


def named(number):
    tools = BorrowedItems(1, pack_numbers([0, 1]), pack_numbers([2, 0]))
    return HolderLayout(
        f"{0xA00 + number:032x}", f"{number:016x}", f"pool {number}", [0, 0, 1], [0, 7, 1], [tools]
    )


def first_call(holders=(1, 2, 3)):
    lists = [flat_list("llm.input_messages", [0], [1]), flat_list("llm.tools", [0, 1, 2], [0, 2, 1])]
    described = Layout(0, False, lists, texts=[TextLayout(SYSTEM, "=")], pieces=[0, 0, 1])
    described.holders = list(map(named, holders))
    return span(10, "own", {SYSTEM: "[freshspan: 9 B omitted]", TOOL.format(0): "own tool"}, described)


def second_call():
    """It names no holder, and relies on the first call as if that had carried everything."""
    lists = [flat_list("llm.input_messages", [0, 1], [0, 1, 1]), flat_list("llm.tools", [0, 1, 2], [0, 3])]
    return span(11, "own", {SYSTEM: "Why?"}, Layout(0, False, lists), call=2)


def whole_second_call(rules="Be brief."):
    tools = [f"c of {rules}", f"a of {rules}", "own tool"]
    return {SYSTEM: rules, QUESTION: "Why?"} | {TOOL.format(at): tool for at, tool in enumerate(tools)}


def test_only_the_span_that_borrows_names_holders():
    assert holders_of(first_call()) == [(0xA01, 1), (0xA02, 2), (0xA03, 3)]
    assert holders_of(second_call()) == holders_of(holder(1)) == []
    damaged = first_call().with_content({"freshspan.layout": "3:AAAA"}, ())
    assert holders_of(damaged) == holders_of(first_call().with_content({}, ())) == []


@pytest.mark.parametrize("number", [1, 2, 3])
def test_any_one_holder_suffices_in_any_order(number):
    for spans in permutations([holder(number), first_call(), second_call()]):
        archive = Archive()
        for each in spans:
            archive.add(each)
            restored = archive.restore(second_call())
        assert restored.span.attributes == whole_second_call()


def test_the_newest_holder_has_the_mask():
    for holders in permutations([holder(1), holder(2), holder(3, "Be ****.")]):
        restored = Archive([*holders, first_call()]).restore(second_call())
        assert restored.span.attributes == whole_second_call("Be ****.")


@pytest.mark.parametrize("call", [first_call, second_call])
def test_without_its_holders_a_span_says_what_it_lacks_and_where_that_is(call):
    restored = Archive([first_call(), second_call()]).restore(call())
    assert restored.missing == 3 and not restored.missing_calls
    assert restored.missing_holders == holders_of(first_call())
    assert "lacks shared instructions or tools" in restored.reason
    assert f"span {2:016x} of trace {0xA02:032x}" in restored.reason
    assert restored.span.attributes[SYSTEM] == "[freshspan: 9 B missing]"
    assert "[freshspan: 2 tools missing]" in restored.span.attributes[TOOL.format(0)]


def test_holders_are_not_blamed_for_another_gap():
    lists = [flat_list("llm.input_messages", [0, 1, 2], [0, 2, 1])]
    third = span(12, "own", {SYSTEM: "And?"}, Layout(0, False, lists), call=3)
    restored = Archive([holder(1), first_call(), third]).restore(third)
    assert (restored.reason, restored.missing_holders) == ("1 of its messages is on no span given", [])


def test_a_span_of_another_pool_with_the_same_ids_is_no_holder():
    described = Layout(
        0, False, [flat_list("llm.tools", [0], [1])], -1, [TextLayout(SYSTEM, "+g1.)")], [0, 7, 1]
    )
    stranger = span(1, "another", {SYSTEM: "Secret.", TOOL.format(0): "Secret."}, described)
    restored = Archive([stranger, first_call()]).restore(first_call())
    assert restored.missing == 3 and "Secret" not in str(restored.span.attributes)


@pytest.mark.parametrize(
    "entry",
    [
        HolderLayout("xyz", "01", "p"),
        HolderLayout("01", "1" * 17, "p"),
        HolderLayout("01", "01", "p", [0, 0, 2], [0, 0, 1]),
        HolderLayout("01", "01", "p", lists=[BorrowedItems(1, [0, 0, 1], [0, 0, 1])]),
        HolderLayout("01", "01", "p", lists=[BorrowedItems(0, [0, 0, 1], [])]),
    ],
)
def test_a_holder_that_makes_no_sense_is_refused(entry):
    text = layout.encode(Layout(0, False, [flat_list("llm.tools", [0], [0, 1])], holders=[entry]), "")
    with pytest.raises(LayoutError):
        layout.decode(text)


def test_no_layout_is_written_that_borrows_too_much_to_be_read():
    with pytest.raises(LayoutError):
        layout.encode(Layout(0, False, [], holders=[named(1)] * (layout.MAX_HOLDERS + 1)), "")


def test_what_is_only_claimed_to_be_borrowed_takes_no_memory():
    everything = [0, 0, MAX_ITEMS]
    lists = [ListLayout("flat", "llm.tools", (), everything, [0, MAX_ITEMS])]
    holders = [HolderLayout("a01", "1", "pool 1", lists=[BorrowedItems(0, everything, everything)])]
    spans = [span(n, f"own {n}", {}, Layout(0, False, lists, holders=holders)) for n in range(10, 110)]
    tracemalloc.start()
    try:
        archive = Archive([holder(1), *spans])
        assert {archive.restore(each).missing for each in spans} == {MAX_ITEMS - 3}
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()


def test_one_large_tool_cannot_be_borrowed_to_an_absurd_size():
    count = 1000
    borrowed = BorrowedItems(0, [0, 0, count], pack_numbers([0] * count))
    described = Layout(0, False, [ListLayout("flat", "llm.tools", (), [0, 0, count], [0, count])])
    described.holders = [HolderLayout("a01", "1", "pool 1", lists=[borrowed])]
    greedy = span(10, "own", {}, described)
    assert "absurd size" in Archive([holder(1, "x" * 100_000), greedy]).restore(greedy).reason
