"""Whatever mixture the known attributes hold, nothing is lost and so everything restores."""

import json
from random import Random

import pytest

import freshspan
from freshspan.conventions import lists
from support.chat import assistant, llm_attributes, system, user
from support.downstream import rewritten
from support.forms import CHAT, DETAILS, LLM
from support.rig import Rig
from support.texts import prose

RULES = "You are a careful support agent. Answer briefly, and never invent an order number. " * 4
NOTE = "[freshspan: 332 B omitted]"
VALUES = {
    "plain text": RULES,
    "lines": f"{prose(1)}\n\n{RULES}",
    "text in brackets": f"[INST] {RULES} [/INST]",
    "a JSON string": json.dumps(RULES),
    "a JSON object": json.dumps({"type": "text", "content": RULES}),
    "a JSON array": json.dumps([{"type": "text", "content": RULES}, {"type": "text", "content": prose(1)}]),
    "JSON messages": json.dumps([system(RULES), user(prose(1))]),
    "a repr of a list": repr([system(RULES), user(prose(1))]),
    "a repr of a call": f"Message(role='system', content={RULES!r}, parts=[{prose(1)!r}])",
    "a sequence": (RULES, prose(1)),
    "our note": NOTE,
    "our note before text": f"{NOTE}\n{RULES}",
    "our notes in JSON": json.dumps([system(NOTE), user(f"[freshspan: 2 messages missing]\n{RULES}"), {}]),
}
FLAT_FIELDS = ("message.content", "content", "tool.json_schema")
KEYS = [*lists.CALL_LISTS, *(f"{prefix}.0.{field}" for prefix in lists.FLAT_LISTS for field in FLAT_FIELDS)]


def converse(rig, attributes, events=()):
    """The history holds the same texts, so that the values repeat it even on the first call."""
    history = [system(RULES), user(prose(1))]
    for turn in range(4):
        messages = {"gen_ai.input.messages": json.dumps(history)}
        base = (
            CHAT | messages
            if attributes.keys() & lists.STANDARD_LISTS or events
            else LLM | llm_attributes(history)
        )
        rig.emit(base | attributes | {"session.id": "s"}, events)
        history = [*history, assistant(f"a{turn}"), user(f"q{turn}")]


@pytest.mark.parametrize("window", ["turn", "delta"])
def test_mixtures_restore(window):
    for seed in range(60):
        dice, values = Random(seed), list(VALUES.values())
        attributes = {key: dice.choice(values) for key in dice.sample(KEYS, 5)}
        events = [(DETAILS, {key: dice.choice(values) for key in lists.DETAILS_LISTS})] * (seed % 2)
        converse(rig := Rig(window=window), attributes, events)
        rig.assert_restores()


def test_plain_instructions_stay_plain_when_a_mask_begins_with_a_bracket():
    converse(rig := Rig(window="delta"), {"gen_ai.system_instructions": f"Ann: {prose(2)}"})
    stored = [rewritten(span, lambda key, text: text.replace("Ann", "[NAME]")) for span in rig.spans]
    assert freshspan.restore(stored)[-1].attributes["gen_ai.system_instructions"] == f"[NAME]: {prose(2)}"
