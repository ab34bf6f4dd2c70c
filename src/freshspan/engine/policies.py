"""What each window does. The rest of freshspan asks these objects, and never compares a window's name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from freshspan.conventions.lists import ListKind
from freshspan.engine.history import window
from freshspan.engine.repeats.policy import DELTA_REPEATS, TURN_REPEATS, RepeatPolicy
from freshspan.layout.outline import Outline

#: Given the forms of a history, the positions that each keeps even if all of it has been delivered.
HistoryWindows = Callable[[Sequence[Outline], window.TurnLimits], list[set[int]]]


@dataclass(frozen=True, eq=False)
class Policy:
    name: str
    history_windows: HistoryWindows
    #: None if no repeats are removed. Nothing is numbered then, so what the window cuts is lost for good.
    repeats: RepeatPolicy | None
    #: The kinds of list that may lose items. The others are not even read.
    shortened_lists: frozenset[ListKind] = frozenset({ListKind.HISTORY})
    #: False if every span goes as it came.
    bounds: bool = True
    #: Whether a ledger ends with its agent's span, even in a session.
    ledgers_end_with_agent: bool = False

    @property
    def is_restorable(self) -> bool:
        return self.repeats is not None or not self.bounds

    @property
    def omits_instructions_and_tools(self) -> bool:
        """Whether a call may leave them out, which sharing across sessions needs."""
        return ListKind.SHOWN in self.shortened_lists


TURN = Policy("turn", window.turn_windows, TURN_REPEATS)
DELTA = Policy("delta", window.delta_windows, DELTA_REPEATS, shortened_lists=frozenset(ListKind))
LOSSY = Policy("lossy", window.lossy_windows, repeats=None, ledgers_end_with_agent=True)
FULL = Policy("full", window.full_windows, repeats=None, shortened_lists=frozenset(), bounds=False)

POLICIES = {policy.name: policy for policy in (TURN, DELTA, LOSSY, FULL)}
