from hypothesis import settings
from hypothesis.stateful import run_state_machine_as_test

from support import machine


def test_promises_hold_after_every_step():
    machine.seen.clear()
    run_state_machine_as_test(
        machine.Conversations, settings=settings(max_examples=120, stateful_step_count=25)
    )
    for case in (
        "fresh",
        "stale",
        "omitting",
        "ahead",
        "failed",
        "pool only",
        "with holes",
        "incomplete",
        "mended",
    ):
        assert machine.seen[case] >= 20, machine.seen
