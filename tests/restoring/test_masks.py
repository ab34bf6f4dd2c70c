"""Of copies that differ, restoring takes the one that a mask would have reached."""

import json
from itertools import permutations

import pytest

import freshspan
from freshspan import layout
from freshspan.layout import Layout, TextLayout
from freshspan.restoring import Archive
from freshspan.sdk.spans import view
from freshspan.spans import Span
from support.chat import dialogue, user
from support.downstream import rewritten
from support.rig import Rig
from support.texts import prose

CARD = "4111-1111-1111-1111"


def masked(span):
    return rewritten(span, lambda key, text: text.replace(CARD, "****"))


def with_piece(key, text, shape, ended):
    """A span whose one text gives or takes piece 0."""
    described = layout.encode(Layout(0, False, [], texts=[TextLayout(key, shape)], pieces=[0, 0, 1]), "", "p")
    return Span(
        "span", 1, ended, 0, 0, ended, {key: text, "freshspan.pool": "p", "freshspan.layout": described}
    )


@pytest.mark.parametrize(
    ("taker", "givers", "chosen"),
    [
        ("input.value", ["input.value", "output.value", "acme.text"], 0),
        ("input.value", ["output.value", "acme.text"], 0),
        ("output.value", ["input.value", "acme.text"], 0),
        ("acme.text", ["input.value", "output.value", "acme.other"], 2),
        ("input.value", ["input.value", "input.value", "output.value"], 1),
        ("acme.3.text", ["acme.1.text", "input.value"], 0),
    ],
)
def test_the_closest_attribute_wins_and_then_the_newest(taker, givers, chosen):
    spans = [with_piece(key, f"copy {at}", "+g1.)", ended=at + 1) for at, key in enumerate(givers)]
    taking = with_piece(taker, "[freshspan: 6 B omitted]", "=", ended=2)
    for order in permutations(spans):
        assert Archive(order).restore(taking).span.attributes == {taker: f"copy {chosen}"}


def test_a_newer_copy_that_no_longer_fits_its_shape_is_passed_over():
    givers = [with_piece("a", "two\nlines", "+g2.)", ended=1), with_piece("a", "cut", "+g2.)", ended=2)]
    taking = with_piece("a", "[freshspan: 9 B omitted]", "=", ended=3)
    assert Archive(givers).restore(taking).span.attributes == {"a": "two\nlines"}


def test_a_mask_on_raw_values_holds_for_text_that_a_model_call_gave():
    rig, said = Rig(), f"Your card is {CARD}. {prose(1)}"
    reply = {"llm.output_messages.0.message.content": said, "output.value": json.dumps({"text": said})}
    rig.emit({"openinference.span.kind": "LLM", "session.id": "s"} | reply)
    with rig.span("turn", {"session.id": "s"}):
        stored = rig.emit({"openinference.span.kind": "CHAIN", "input.value": json.dumps({"answer": said})})
    assert CARD not in stored.attributes["input.value"]

    def mask(key, text):
        return text.replace(CARD, "****") if key in ("input.value", "output.value") else text

    restored = freshspan.restore([rewritten(span, mask) for span in rig.spans])
    assert json.loads(restored[1].attributes["input.value"]) == {"answer": said.replace(CARD, "****")}


@pytest.mark.parametrize("window", ["turn", "delta"])
@pytest.mark.parametrize("size", [0, 600], ids=["a short message", "a message that is a piece"])
def test_a_new_mask_wins_once_a_catch_up_has_passed_it(window, size):
    rig = Rig(window=window)
    for turn in range(1, 12):
        system, _, *rest = dialogue(turn)
        rig.call([system, user(f"My card is {CARD}. {prose(1, size)}"), *rest], session="s")
    stored = [*rig.spans[:2], *map(masked, rig.spans[2:])]
    for spans in (stored, stored[::-1]):
        restored = {span.context.span_id: span for span in freshspan.restore(spans)}
        for original in rig.stock.delivered[2:]:
            assert restored[original.context.span_id].attributes == masked(original).attributes

    # The same holds if the masked copy arrives after the clear one has been used.
    archive, third = Archive(map(view, stored[:3])), view(stored[2])
    assert CARD in str(archive.restore(third).span.attributes)
    for span in stored[3:]:
        archive.add(view(span))
    assert CARD not in str(archive.restore(third).span.attributes)
