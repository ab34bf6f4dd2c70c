"""Damage after export gives a reported gap: never a wrong prompt, and never a crash."""

import json
import random
import tracemalloc

import pytest

import freshspan
from freshspan import layout
from freshspan.layout import Layout, ListLayout
from freshspan.restoring import Archive
from freshspan.sdk.spans import view
from support.chat import dialogue, flat_messages, raw_messages
from support.rig import Rig, assert_same, contents, edited


@pytest.fixture(scope="module")
def rig():
    rig = Rig()
    for turn in range(1, 7):
        rig.call(dialogue(turn, "ann@example.com "), session="s")
    return rig


def missing(spans, rig):
    """How many messages each span lacks. Those that lack none must be exact."""
    restored = freshspan.restore(spans, partial=True)
    assert_same(
        [span for span in restored if "freshspan.missing" not in span.attributes], rig.stock.delivered
    )
    return [span.attributes.get("freshspan.missing", 0) for span in restored]


def with_change(spans, index, change):
    return [edited(span, change) if at == index else span for at, span in enumerate(spans)]


def redact(attributes):
    for key, value in attributes.items():
        if isinstance(value, str):
            attributes[key] = value.replace("ann@example.com", "<a longer placeholder>")


def test_redaction_restores_redacted(rig):
    restored = freshspan.restore(edited(span, redact) for span in rig.spans)
    assert_same(restored, [edited(span, redact) for span in rig.stock.delivered])
    assert "ann@" not in str([contents(span) for span in restored])


def test_a_spans_own_copy_wins(rig):
    def reword(attributes):
        attributes["llm.input_messages.0.message.content"] = "Reworded."

    restored = freshspan.restore(with_change(rig.spans, 2, reword))
    assert [flat_messages(span)[0]["message.content"] == "Reworded." for span in restored[1:4]] == [0, 1, 0]


def test_a_lost_span_is_named_and_leaves_a_gap_in_later_prompts(rig):
    spans = rig.spans[:2] + rig.spans[3:]
    assert missing(spans, rig) == [0, 0, 2, 2, 2]
    with pytest.raises(freshspan.MissingSpansError, match="missing or damaged calls: 3") as raised:
        freshspan.restore(spans)
    assert raised.value.span_ids == [f"{span.context.span_id:016x}" for span in spans[2:]]
    assert list(raised.value.missing_calls.values()) == [[range(3, 4)]]
    whole = raw_messages(rig.stock.delivered[-1])
    noted = whole[6] | {"content": f"[freshspan: 2 messages missing]\n{whole[6]['content']}"}
    assert raw_messages(freshspan.restore(spans, partial=True)[-1]) == [*whole[:4], noted, *whole[7:]]
    (state, *_) = Archive(map(view, spans)).restore(view(spans[-1])).lists.values()
    assert (list(state.gaps), state.carried) == ([4, 5], [0, 10, 11])


def test_an_expired_start(rig):
    assert missing(rig.spans[3:], rig) == [5, 5, 5]
    with pytest.raises(freshspan.MissingSpansError, match="calls: 1-3"):
        freshspan.restore(rig.spans[3:])


def test_duplicated_spans_in_any_order(rig):
    spans = random.Random(0).sample(rig.spans * 2, 12)
    assert missing(spans, rig) == [0] * 12


def cut_json(attributes):
    attributes["input.value"] = attributes["input.value"][:-20]


def delete_raw_message(attributes):
    request = json.loads(attributes["input.value"])
    del request["messages"][1]
    attributes["input.value"] = json.dumps(request)


def delete_flat_message(attributes):
    for key in [key for key in attributes if key.startswith("llm.input_messages.1.")]:
        del attributes[key]


def setting(key, value):
    return pytest.param(lambda attributes: attributes.update({key: value}), id=f"{key}={value}")


def deleting(*keys):
    return pytest.param(lambda attributes: [attributes.pop(key) for key in keys], id=f"no {' '.join(keys)}")


BOOKKEEPING = [f"freshspan.{name}" for name in ("layout", "pool", "ledger", "call", "omitted", "freshness")]


@pytest.mark.parametrize(
    "damage",
    [
        *(cut_json, delete_raw_message, delete_flat_message),
        *(setting("input.value", value) for value in ("__REDACTED__", "[]", '{"messages": 1}', 7)),
        *(setting("freshspan.layout", value) for value in ("", "1:", "1:****", "2:AAAA", "3:AAAA", 1)),
        setting("freshspan.pool", "****"),
        setting("freshspan.ledger", "****"),
        *(deleting(*BOOKKEEPING[:count]) for count in range(1, 7)),
        *(deleting("input.value"), deleting("freshspan.ledger")),
    ],
)
def test_a_damaged_span_is_incomplete_and_gives_nothing_to_others(rig, damage):
    counts = missing(with_change(rig.spans, 2, damage), rig)
    assert counts[:2] == [0, 0]
    assert counts[2] > 0
    assert counts[3:] == [2, 2, 2]


def test_a_sound_duplicate_makes_up_for_a_damaged_span(rig):
    assert missing([edited(rig.spans[2], cut_json), *rig.spans], rig)[1:] == [0] * 6


def test_a_partial_result_does_not_pass_for_complete_the_second_time(rig):
    once = freshspan.restore(rig.spans[3:], partial=True)
    assert missing(once, rig) == [5, 5, 5]
    with pytest.raises(freshspan.MissingSpansError):
        freshspan.restore(once)


def test_a_lossy_span_whose_count_was_masked_is_incomplete():
    rig = Rig(window="lossy")
    for turn in (1, 2):
        span = rig.call(dialogue(turn), session="s")
    assert missing([edited(span, lambda attributes: attributes.update({"freshspan.omitted": "*"}))], rig) == [
        1
    ]


def test_random_damage_never_passes_for_a_whole_history(rig):
    chance, values = random.Random(0), [None, "", "[", "{}", "[[]]", -1, 1e300, float("nan"), True, ("a",)]

    def damage(attributes):
        key = chance.choice(list(attributes))
        attributes[key] = chance.choice([*values, str(attributes[key])[: chance.randrange(200)]])
        if attributes[key] is None:
            del attributes[key]

    for _ in range(300):
        spans = with_change(with_change(rig.spans, chance.randrange(6), damage), chance.randrange(6), damage)
        for span, original in zip(freshspan.restore(spans, partial=True), rig.stock.delivered, strict=True):
            if "freshspan.missing" not in span.attributes:
                assert span.attributes["input.value"] == original.attributes["input.value"]
                assert len(flat_messages(span)) == len(flat_messages(original))


def claiming(span, length):
    entry = ListLayout("flat", "llm.input_messages", (), [0, 0, length], [3, length - 3])
    text = layout.encode(
        Layout(0, False, [entry]), span.attributes["freshspan.ledger"], span.attributes["freshspan.pool"]
    )
    return edited(span, lambda attributes: attributes.update({"freshspan.layout": text}))


def test_spans_that_each_claim_the_largest_history_cost_no_more_than_they_hold(rig):
    spans = [claiming(rig.spans[-1], layout.MAX_ITEMS)] * 200
    tracemalloc.start()
    try:
        with pytest.raises(freshspan.MissingSpansError) as raised:
            freshspan.restore(spans)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert {each.missing for each in raised.value.incomplete} == {layout.MAX_ITEMS - 3}
    assert peak < 2_000_000


def test_a_layout_that_claims_more_is_refused(rig):
    with pytest.raises(freshspan.MissingSpansError, match="absurd"):
        freshspan.restore([claiming(rig.spans[-1], 10**12)])
