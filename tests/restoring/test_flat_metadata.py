"""Beside `metadata.KEY` attributes, the hint is one of them."""

import json

import pytest

import freshspan
from freshspan.layout import hint
from support.chat import dialogue, llm_attributes
from support.rig import Rig, edited

TENANT = {"metadata.tenant": "acme"}


def third_call(window="turn"):
    rig = Rig(window=window)
    for turn in (1, 2, 3):
        span = rig.emit(llm_attributes(dialogue(turn), session="s") | TENANT)
    return rig, span


def metadata_of(span):
    return {key: value for key, value in span.attributes.items() if key.startswith("metadata")}


def test_no_json_is_put_beside_flat_metadata():
    rig, span = third_call()
    assert metadata_of(span) == TENANT | {"metadata.freshspan_omitted": 3}
    rig.assert_restores()


def test_the_flat_hint_gives_a_stripped_span_away():
    _, span = third_call()
    stripped = edited(
        span, lambda held: [held.pop(key) for key in list(held) if key.startswith("freshspan.")]
    )
    [restored] = freshspan.restore([stripped], partial=True)
    assert (restored.attributes["freshspan.missing"], metadata_of(restored)) == (3, TENANT)


def test_a_lossy_span_loses_the_flat_hint_too():
    [restored] = freshspan.restore([third_call("lossy")[1]], partial=True)
    assert metadata_of(restored) == TENANT


@pytest.mark.parametrize(
    ("how", "stored", "restored"),
    [
        (hint.CREATED, TENANT | {"metadata": '{"freshspan_omitted": 3}'}, TENANT),
        (hint.CREATED, TENANT | {"metadata.freshspan_omitted": 3}, TENANT),
        (hint.CREATED, {"metadata": json.dumps({"freshspan_omitted": 3.0}, indent=2)}, {}),
        (hint.FLAT, {"metadata": '{"freshspan_omitted": 3, "tenant": 1}'}, {"metadata": '{"tenant": 1}'}),
    ],
)
def test_the_hint_is_removed_from_whichever_form_a_backend_gives(how, stored, restored):
    hint.remove(stored, how)
    assert stored == restored
