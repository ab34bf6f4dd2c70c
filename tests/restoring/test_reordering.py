"""A step downstream may write an object's members, or a span's events, in another order."""

import json

import pytest

import freshspan
from freshspan import layout
from freshspan.layout import Layout, TextLayout
from freshspan.layout.pieces.notes import note
from freshspan.layout.runs import pack_numbers
from freshspan.restoring import Archive
from freshspan.sdk.spans import view
from freshspan.spans import Span
from support.chat import dialogue, llm_attributes, tool
from support.downstream import meaning, with_content, with_sorted_members
from support.forms import FORMS
from support.rig import Rig, assert_same, edited
from support.texts import prose

QUESTION, CONTEXT = "Why is that so? " * 20, "The manual says this. " * 20
SORTINGS = {
    "Go": {"separators": (",", ":")},
    "Postgres": {"by": lambda name: (len(name), name)},
    "backwards and indented": {"by": lambda name: [-ord(letter) for letter in name], "indent": 2},
}


@pytest.mark.parametrize("window", ["turn", "delta"])
@pytest.mark.parametrize("sorting", SORTINGS)
def test_reordered_members_restore(window, sorting):
    rig, metadata = Rig(window=window), {"metadata": '{"team": "a", "zone": 1}'}
    for turn in range(1, 5):
        with rig.agent(session="s"):
            rig.emit(llm_attributes(dialogue(turn, padding=300), [tool("a"), tool("b")]) | metadata)
            state = {"question": prose(turn), "context": prose(turn - 1), "answer": prose(0)}
            rig.emit({"openinference.span.kind": "CHAIN", "input.value": json.dumps(state)})
    restored = freshspan.restore([with_sorted_members(span, **SORTINGS[sorting]) for span in rig.spans])
    assert list(map(meaning, restored)) == list(map(meaning, rig.stock.delivered))


@pytest.mark.parametrize("sorting", SORTINGS)
def test_the_hint_gives_a_stripped_span_away_wherever_it_stands(sorting):
    rig = Rig()
    for turn in (1, 2, 3):
        span = rig.emit(llm_attributes(dialogue(turn), session="s") | {"metadata": '{"a": 1, "zone": 2}'})

    def strip(attributes):
        for key in [key for key in attributes if key.startswith("freshspan.")]:
            del attributes[key]

    [restored] = freshspan.restore(
        [edited(with_sorted_members(span, **SORTINGS[sorting]), strip)], partial=True
    )
    assert restored.attributes["freshspan.missing"] == 3
    assert json.loads(restored.attributes["metadata"]) == {"a": 1, "zone": 2}


def of_layout_2(value, shape, numbers):
    """Its shape counts members as they stood, with the opener `o`."""
    texts = [TextLayout("input.value", shape)]
    described = layout.encode(Layout(0, False, [], texts=texts, pieces=pack_numbers(numbers)), "", "p")
    attributes = {"input.value": json.dumps(value), "freshspan.pool": "p", "freshspan.layout": described}
    return Span("span", 1, 1, 0, 0, 0, attributes)


def noted(text):
    return note(len(text)).decode()


GIVES_TWO, TAKES_FIRST = "o2j+g1.)))", "oj=).)"


@pytest.mark.parametrize(
    ("giver", "taker"),
    [
        pytest.param(
            of_layout_2({"context": CONTEXT, "question": QUESTION}, GIVES_TWO, [0, 1]),
            of_layout_2({"a": noted(QUESTION), "b": 1}, TAKES_FIRST, [0]),
            id="two texts have changed places",
        ),
        pytest.param(
            of_layout_2({"content": QUESTION, "role": "user"}, "o.j+g1.)))", [0]),
            of_layout_2({"a": noted(QUESTION), "b": 1}, TAKES_FIRST, [0]),
            id="a short text has taken the place",
        ),
        pytest.param(
            of_layout_2({"question": QUESTION, "context": CONTEXT}, GIVES_TWO, [0, 1]),
            of_layout_2({"context": noted(CONTEXT), "question": noted(QUESTION)}, "o2j=))", [0, 1]),
            id="two notes have changed places",
        ),
    ],
)
def test_members_that_were_swapped_under_layout_2_leave_a_gap_and_no_wrong_text(giver, taker):
    restored = Archive([giver]).restore(taker)
    texts = [value for value in json.loads(restored.span.attributes["input.value"]).values() if value != 1]
    assert restored.missing == len(texts)
    assert all(text.endswith(" B missing]") for text in texts)


def test_a_mask_under_layout_2_is_not_taken_for_a_swap():
    giver = of_layout_2({"a": "****", "b": CONTEXT}, GIVES_TWO, [0, 1])
    restored = Archive([giver]).restore(of_layout_2({"a": noted(QUESTION), "b": 1}, TAKES_FIRST, [0]))
    assert restored.span.attributes == {"input.value": '{"a": "****", "b": 1}'}


def with_message_events(window):
    rig = Rig(window=window)
    for turn in range(1, 5):
        attributes, events = FORMS["one event per message"].write(dialogue(turn, padding=300))
        rig.emit(attributes | {"session.id": "s"}, [(*event, 1000) for event in events])
    return rig


@pytest.mark.parametrize("window", ["turn", "delta"])
def test_events_that_were_sorted_by_name_come_back_in_their_order(window):
    rig = with_message_events(window)
    stored = [
        with_content(span, span.attributes, sorted(span.events, key=lambda event: event.name))
        for span in rig.spans
    ]
    assert_same(freshspan.restore(stored), rig.stock.delivered)


def test_events_whose_order_is_beyond_recovery_give_nothing():
    spans = with_message_events("turn").spans
    spans[1] = edited(spans[1], lambda attributes: attributes.update({"freshspan.unordered": True}))
    restored = list(Archive(map(view, spans)).restore_all(map(view, spans)))
    assert [bool(each.missing) for each in restored] == [False, True, True, True]
    assert restored[1].reason == "Jaeger lost the order of its events"
    assert "freshspan.unordered" not in restored[1].span.attributes
