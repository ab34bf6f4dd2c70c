"""Random texts on random spans: they restore exactly, and damage never gives a wrong text."""

import json
import re
from random import Random

import pytest

import freshspan
from freshspan.layout import layout_of
from support.chat import assistant, llm_attributes, user
from support.rig import Rig, assert_same, contents, edited
from support.texts import Values

KEYS = ("input.value", "output.value", "acme.state", "llm.invocation_parameters", "acme.0.content")


def play(seed):
    random = Random(seed)
    rig = Rig(window=random.choice(["turn", "delta"]), batched=True)
    values, history = Values(random, "ann@example.com"), []
    for _ in range(random.randint(4, 14)):
        attributes = {key: values.attribute() for key in random.sample(KEYS, random.randint(1, 3))}
        attributes["openinference.span.kind"] = random.choice(["CHAIN", "CHAIN", "AGENT", "TOOL", "LLM"])
        if random.random() < 0.4:
            history = [*history, assistant(values.attribute()), user(values.attribute())]
            attributes |= llm_attributes(history)
        events = [("step", {"detail": values.attribute()})] * (random.random() < 0.2)
        with rig.span("turn", {"session.id": "s"}):
            rig.emit(attributes, events)
        if random.random() < 0.7:
            rig.provider.force_flush()
    rig.provider.shutdown()
    return random, rig


def parsed(text):
    try:
        return json.loads(text)
    except ValueError:
        return None


def test_any_mix_restores_exactly_in_any_order():
    signs = set()
    for seed in range(150):
        random, rig = play(seed)
        spans = rig.sink.delivered
        assert_same(freshspan.restore(random.sample(spans, len(spans))), rig.stock.delivered)
        for bounded, original in zip(spans, rig.stock.delivered, strict=True):
            for key in ("input.value", "output.value", "acme.state"):
                if isinstance(value := parsed(original.attributes.get(key, "")), dict):
                    assert isinstance(parsed(bounded.attributes[key]), dict), (seed, value)
            if "freshspan.layout" in bounded.attributes:
                signs.update(*(text.shape for text in layout_of(bounded.attributes).texts))
    assert signs >= set("+.=~-marslgjJGHpvV")


def test_a_lost_source_gives_the_original_or_a_gap():
    gaps = 0
    for seed in range(100):
        random, rig = play(seed)
        restored = freshspan.restore(
            [span for span in rig.sink.delivered if random.random() < 0.8], partial=True
        )
        whole = [span for span in restored if "freshspan.missing" not in span.attributes]
        assert_same(whole, rig.stock.delivered)
        gaps += len(restored) - len(whole)
    assert gaps > 50


def redact(attributes):
    attributes.update(
        {k: v.replace("ann@example.com", "someone") for k, v in attributes.items() if isinstance(v, str)}
    )


def test_redaction_restores_redacted():
    for seed in range(60):
        _, rig = play(seed)
        restored = freshspan.restore([edited(span, redact) for span in rig.sink.delivered], partial=True)
        for span, original in zip(restored, rig.stock.delivered, strict=True):
            # Events are not redacted here, and their text may be copied into an attribute.
            assert dict(edited(span, redact).attributes) == dict(edited(original, redact).attributes), seed


@pytest.mark.parametrize(
    "damage", [lambda text: text[: len(text) // 2], lambda text: "***", lambda text: None]
)
def test_a_cut_or_masked_source_gives_stored_text_or_a_gap(damage):
    """A span that passes for whole has no word that its original lacked, and none of its holes is left."""
    gaps = 0
    for seed in range(60):
        random, rig = play(seed)
        spans = list(rig.sink.delivered)
        at = random.choice([at for at, span in enumerate(spans) if span.name == "call"])
        key = random.choice([key for key in KEYS if key in spans[at].attributes])
        spans[at] = edited(spans[at], lambda found, key=key: found.update({key: damage(found[key])}))
        for span, original in zip(freshspan.restore(spans, partial=True), rig.stock.delivered, strict=True):
            if "freshspan.missing" in span.attributes:
                gaps += 1
                continue
            words, notes = (
                re.compile(pattern).findall for pattern in (r"(?<= )[0-9a-f]{6}(?= )", "freshspan: ")
            )
            assert set(words(str(contents(span)))) <= set(words(str(contents(original)))), seed
            assert len(notes(str(contents(span)))) <= len(notes(str(contents(original)))), seed
    assert gaps > 20
