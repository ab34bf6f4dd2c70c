"""The matcher behind `show --diff`."""

import random

import pytest

from freshspan.prompts.writing.matching import AnchoredMatcher


@pytest.mark.parametrize("distinct", [3, 30, 3000])
def test_the_steps_turn_one_sequence_into_the_other(distinct):
    chance = random.Random(distinct)
    for _ in range(200):
        old = [chance.randrange(distinct) for _ in range(chance.randrange(30))]
        new = [each for each in old if chance.random() < 0.8]
        for _ in range(chance.randrange(4)):
            new.insert(chance.randint(0, len(new)), chance.randrange(distinct))
        rebuilt = []
        for tag, old_start, old_end, new_start, new_end in AnchoredMatcher(old, new).get_opcodes():
            rebuilt += old[old_start:old_end] if tag == "equal" else new[new_start:new_end]
        assert rebuilt == new


def test_thousands_of_edits_are_each_found():
    old = list(range(6000))
    new = [-each if each % 3 == 1 else each for each in old]
    changed = [step for step in AnchoredMatcher(old, new).get_opcodes() if step[0] != "equal"]
    assert changed == [("replace", at, at + 1, at, at + 1) for at in range(1, 6000, 3)]


def test_a_moved_item_is_the_only_change():
    steps = AnchoredMatcher("abcdef", "bcdefa").get_opcodes()
    assert [step[0] for step in steps] == ["delete", "equal", "insert"]
