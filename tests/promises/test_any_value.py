"""Whatever the SDK accepts as a name, key or value arrives, as it does through the stock processor."""

import enum

import pytest

from support.chat import dialogue, llm_attributes
from support.rig import Rig


class Status(str, enum.Enum):
    PAID = "paid"


class Text(str):
    pass


@pytest.mark.parametrize("window", ["turn", "delta", "full"])
def test_a_subclass_of_str_costs_no_span(window):
    rig = Rig(batched=True, window=window)
    rig.emit({}, name="before")
    rig.emit({"status": Status.PAID}, name=Status.PAID)
    rig.emit(
        {
            key: Text(value) if isinstance(value, str) else value
            for key, value in llm_attributes(dialogue(3)).items()
        }
    )
    rig.emit({}, name="after")
    assert len(rig.spans) == 4
    rig.assert_restores()
