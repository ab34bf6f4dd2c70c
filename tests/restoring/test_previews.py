"""A preview is the true beginning of a text, whichever spans are at hand."""

import json
from random import Random

import pytest

from freshspan.restoring import Archive, is_bounded
from freshspan.sdk.spans import view
from support.chat import dialogue, llm_attributes
from support.replay import replay
from support.rig import Rig

TEXTS = ("input.value", "output.value")


def preview(archive, span, length=20):
    return archive.preview(span, lambda name: name in (*TEXTS, "metadata"), TEXTS, length)


@pytest.mark.parametrize("window", ["turn", "delta"])
@pytest.mark.parametrize("stack", ["openai-chat", "anthropic", "langchain", "openai-agents", "agents/dspy"])
def test_a_preview_never_differs_from_the_original(stack, window):
    rig, random, cut = Rig(window=window), Random(1), 0
    replay(rig.tracer, stack)
    originals = {span.context.span_id: span.attributes for span in rig.stock.delivered}
    spans = list(filter(is_bounded, map(view, rig.spans)))
    for share in (0, 0.2, 0.5, 0.8, 1):
        archive = Archive(span for span in spans if random.random() < share)
        for span in spans:
            shown, original = preview(archive, span), originals[span.span_id]
            assert shown or share < 1
            if shown:
                assert shown.attributes.get("metadata") == original.get("metadata")
                for name in original.keys() & TEXTS:
                    text = shown.attributes[name]
                    assert text == original[name] or (len(text) >= 20 and original[name].startswith(text))
                    cut += text != original[name]
    assert cut


def test_the_first_call_is_enough_and_the_spacing_is_the_originals():
    rig = Rig(window="delta", resend=False)
    for turn in range(1, 6):
        history = dialogue(turn, padding=100)
        indented = json.dumps({"messages": history}, indent=2)
        rig.emit(llm_attributes(history, session="s") | {"input.value": indented})
    first, *_, last = map(view, rig.spans)
    assert preview(Archive([last]), last, 200) is None
    assert preview(Archive([first]), last, 200).attributes["input.value"][:200] == indented[:200]
