"""How eagerly a window leaves out repeats."""

from collections.abc import Callable
from dataclasses import dataclass

from freshspan.engine.repeats import delta_rules, turn_rules
from freshspan.engine.repeats.rules import Rule
from freshspan.engine.repeats.settings import AttributeFacts, Setting

#: Under every window, a shorter value stays unless its key says that it is content. People filter and
#: group by short values.
MIN_BYTES = 256


@dataclass(frozen=True, eq=False)
class RepeatPolicy:
    rule_for: Callable[[AttributeFacts, Setting], Rule | None]
    #: Less than this in a row is never left out.
    min_bytes: int
    #: Whether free text may lose runs of lines. A cut through a secret hides it from a redactor downstream.
    cuts_lines: bool


TURN_REPEATS = RepeatPolicy(turn_rules.rule_for, MIN_BYTES, cuts_lines=False)
DELTA_REPEATS = RepeatPolicy(delta_rules.rule_for, 64, cuts_lines=True)
