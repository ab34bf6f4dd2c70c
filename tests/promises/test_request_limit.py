"""The search for a backend's size limit, on numbers alone."""

import random

import pytest

from freshspan.engine.requests.request_limit import MIN_BYTES, RequestLimit

MB = 1_000_000


class Link:
    """Sends batches of equal spans to a backend. `takes(size)` says what that accepts."""

    def __init__(self, takes, seconds_to_fail=0.0, may_be_chance=True):
        self.may_be_chance = may_be_chance and not seconds_to_fail
        self.takes, self.seconds_to_fail, self.now = takes, seconds_to_fail, 0.0
        self.limit = RequestLimit(lambda: self.now)
        self.sent, self.failures = [], 0

    def send(self, total, span=10_000):
        """Returns the bytes that were lost."""
        search, lost = self.limit.search(4 * MB), 0
        while total and not search.is_over:
            size = min(total, max(search.next_size() // span, 1) * span)
            self.sent.append(size)
            if self.takes(size):
                search.delivered(size)
                total -= size
                continue
            self.failures += 1
            self.now += self.seconds_to_fail
            if not search.should_retry(size, self.seconds_to_fail, may_be_chance=self.may_be_chance):
                total, lost = total - size, lost + size
        return lost + total


@pytest.mark.parametrize("seconds", [0, 7])
@pytest.mark.parametrize("most", [MIN_BYTES, 50_000, 100_000, 512_000, MB, 2**20, 3 * MB])
def test_any_limit_is_found_without_loss_and_with_few_failures(most, seconds):
    link = Link(lambda size: size <= most, seconds)
    assert sum(link.send(10 * MB) for _ in range(30)) == 0
    assert link.failures < len(link.sent) / 15
    assert len(link.sent) < 5 * 300 * MB / most
    assert link.limit.is_confirmed or seconds


@pytest.mark.parametrize(
    ("failures", "may_be_chance", "sizes"),
    [(1, True, [4, 4, 4, 1]), (2, True, [4, 4, 1, 4, 4]), (1, False, [4, 1, 4, 4])],
)
def test_a_passing_failure_shrinks_at_most_the_request_that_is_tried_again(failures, may_be_chance, sizes):
    link = Link(lambda _: len(link.sent) > failures, may_be_chance=may_be_chance)
    assert link.send(9 * MB) == 0
    assert link.sent == [size * MB for size in sizes]


def test_failures_by_chance_lose_nothing_and_hardly_shrink_requests():
    chance = random.Random(1)
    link = Link(lambda _: chance.random() > 0.05)
    assert sum(link.send(chance.randrange(50, 390) * 10_000) for _ in range(500)) == 0
    assert len(link.sent) < 500 + 3 * link.failures


@pytest.mark.parametrize(("seconds", "first"), [(0, 6), (10, 2)])
def test_an_outage_costs_two_requests_a_batch_and_leaves_no_trace(seconds, first):
    link = Link(lambda _: False, seconds)
    assert link.send(40 * MB) == 40 * MB
    assert len(link.sent) == first
    for _ in range(10):
        link.send(40 * MB)
    assert link.sent[first:] == [4 * MB, 30_000] * 10
    link.takes, link.sent = lambda _: True, []
    assert (link.send(8 * MB), link.sent) == (0, [4 * MB] * 2)


def test_a_backend_that_comes_back_with_a_lower_limit():
    link = Link(lambda _: True)
    link.send(8 * MB)
    link.takes = lambda _: False
    link.send(8 * MB)
    link.takes = lambda size: size <= 200_000
    assert sum(link.send(8 * MB) for _ in range(5)) == 0


def test_a_limit_that_is_lifted_is_forgotten_within_32_requests():
    link = Link(lambda size: size <= MB)
    link.send(200 * MB)
    link.takes, link.sent = lambda _: True, []
    link.send(200 * MB)
    assert set(link.sent[32:-1]) == {4 * MB}
    assert not link.limit.is_confirmed


def test_a_small_request_or_a_span_that_cannot_shrink_is_not_tried_again():
    for size in (MIN_BYTES, 5 * MB):
        link = Link(lambda _: False)
        assert (link.send(size, span=size), link.sent) == (size, [size])
