"""What all the batches of one engine share."""

from freshspan.engine.budget import Budget
from freshspan.engine.deliveries import Deliveries
from freshspan.engine.drafting import Draft
from freshspan.engine.options import Options
from freshspan.engine.owners.places import MARKS_SHARE, Places
from freshspan.engine.problems import Problems
from freshspan.engine.repeats.pool import Pool
from freshspan.engine.store import Clock, Store
from freshspan.engine.triage import Triage
from freshspan.spans.ancestry import Family

#: How many ended spans are remembered as possible ancestors, where the driver knows of none.
_FAMILY_CAPACITY = 4096


class EngineState:
    def __init__(self, options: Options, clock: Clock, *, across_instances: bool, first_hand: bool) -> None:
        self.options, self.first_hand, self._clock = options, first_hand, clock
        self.problems = Problems()
        self.budget = Budget()
        self.triage = Triage()
        self.places = Places(options, across_instances)
        self.forget()

    def forget(self) -> None:
        self.store = Store(int(self.options.max_state_bytes * (1 - MARKS_SHARE)), self._clock)
        self.deliveries = Deliveries(self.store)
        self.family = Family(capacity=_FAMILY_CAPACITY)

    def note_draft(self, pool: Pool, draft: Draft) -> None:
        if draft.carried.pieces and self.options.policy.is_restorable:
            pool.extent.add_span(draft.size, draft.size + draft.saved)
        self.store.account(pool)
        self.budget.note_drafted(draft.saved, draft.size)
        self.triage.note_drafted(draft.saved, draft.size)
