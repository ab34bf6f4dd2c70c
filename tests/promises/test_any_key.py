"""Any kind of text may stand under any key that freshspan knows, and still restores exactly."""

import importlib
import json
import pkgutil
import re

import pytest

from freshspan import conventions
from freshspan.conventions.kinds import SESSION_KEYS, USER_KEYS
from freshspan.conventions.lists import CALL_LISTS, DETAILS_EVENT, FLAT_LISTS, FLAT_REPLIES
from freshspan.layout.pieces.notes import note
from support.chat import dialogue, llm_attributes
from support.rig import Rig

PROSE = "You are a careful support agent. Answer briefly, and never invent an order number.\n" * 3
NOTE = note(1200).decode()
#: Each gives the value for a turn. Some stay the same, and some grow as a history does.
TEXTS = {
    "plain text": lambda turn: PROSE,
    "growing text": lambda turn: "".join(f"{n}: {PROSE}" for n in range(turn)),
    "text in brackets": lambda turn: f"[{PROSE}]",
    "a JSON string": lambda turn: json.dumps(PROSE),
    "a JSON object": lambda turn: json.dumps({"text": PROSE, "turn": turn}),
    "JSON messages": lambda turn: json.dumps(dialogue(turn, padding=150)),
    "a repr": lambda turn: repr(dialogue(turn, padding=150)),
    "our note": lambda turn: NOTE,
    "our notes in text": lambda turn: f"{NOTE} {PROSE} [freshspan: 3 items missing]",
    "our notes in JSON": lambda turn: json.dumps([NOTE, PROSE, {}, [], NOTE if turn % 2 else PROSE]),
    "text, then our note": lambda turn: PROSE if turn % 2 else note(len(PROSE)).decode(),
}


def strings_in(table):
    if isinstance(table, str):
        yield table
    elif isinstance(table, dict):
        yield from strings_in([*table, *table.values()])
    elif isinstance(table, tuple | list | set | frozenset):
        for item in table:
            yield from strings_in(item)


def keys_in_the_tables():
    keys = {"metadata", "input.value", "output.value"}
    for module in pkgutil.iter_modules(conventions.__path__, f"{conventions.__name__}."):
        for name, table in vars(importlib.import_module(module.name)).items():
            if name.isupper():
                keys.update(text for text in strings_in(table) if re.fullmatch(r"\w+(\.\w+)+", text))
    for prefix in (*FLAT_LISTS, *FLAT_REPLIES):
        keys.update(f"{prefix}.0.{field}" for field in ("content", "message.content", "tool.json_schema"))
    return sorted(keys)


def test_the_tables_are_found():
    assert {"gen_ai.system_instructions", "mlflow.spanInputs", "session.id"} < set(keys_in_the_tables())


def assert_restores(keys, text, window):
    """The keys stand on a call with a history, on a call without one, on a chain span, and in an event."""
    rig = Rig(window=window)
    with rig.span(attributes={"session.id": "s"}):
        for turn in (1, 2, 3):
            odd = dict.fromkeys(keys, TEXTS[text](turn))
            rig.emit(llm_attributes(dialogue(turn + 1)) | odd)
            rig.emit({"gen_ai.operation.name": "chat"} | odd)
            rig.emit({"openinference.span.kind": "CHAIN"} | odd, [(DETAILS_EVENT, odd)])
    try:
        rig.assert_restores()
    except Exception as error:
        raise AssertionError(f"{text} under {keys}") from error


@pytest.mark.parametrize("window", ["turn", "delta"])
@pytest.mark.parametrize("text", TEXTS)
def test_it_restores(window, text):
    """Keys that may hold a list are tried one by one. The others go in groups, which is far quicker."""
    # Under these, a text that changes puts each span in a conversation of its own, and nothing is left out.
    tenant_keys = [*SESSION_KEYS, *USER_KEYS]
    others = [key for key in keys_in_the_tables() if key not in (*CALL_LISTS, *tenant_keys)]
    groups = [*([key] for key in CALL_LISTS), tenant_keys, *(others[first::5] for first in range(5))]
    for keys in groups:
        assert_restores(keys, text, window)
