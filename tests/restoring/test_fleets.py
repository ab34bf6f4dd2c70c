from random import Random

from support import fleets


def test_random_sessions_survive_sharing_reordering_and_deletion():
    fleets.seen.clear()
    for seed in range(20):
        fleets.check(Random(seed))
    for case in ("borrowing", "incomplete", "without holders"):
        assert fleets.seen[case] >= 5, fleets.seen
