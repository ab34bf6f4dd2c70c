"""When a held span counts as lost, driven by a clock."""

import random

import pytest

from freshspan.proxy.readback.asking import CannotRead, NoAnswer
from support.proxy_ends import conversation
from support.simulated_backend import Simulation, id_of


@pytest.fixture
def world():
    world = Simulation()
    world.run(1)
    return world


def lose(world, send):
    world.backend.loses = lambda span: True
    sent = send()
    world.backend.loses = lambda span: False
    return sent


def test_a_span_that_appears_is_let_go_and_never_asked_for_again(world):
    world.send_plain(500)
    world.run(7)
    assert (world.held, world.checker.holding.size) == (0, 0)
    asked = world.backend.asked
    world.backend.stored.clear()
    world.run(200)
    assert (world.backend.asked, world.backend.resent) == (asked, 0)


def test_a_lost_span_is_sent_again_after_thirty_quiet_seconds(world):
    lose(world, world.send_plain)
    world.run(29)
    assert world.backend.resent == 0
    world.run(2)
    assert (world.backend.resent, world.held) == (1, 0)


def test_only_the_absent_spans_of_a_request_are_sent_again(world):
    world.backend.loses = lambda span: len(world.backend.queue) < 20 and span.span_id[0] % 2
    ids = world.send_plain(200)
    lost = set(ids) - {span.span_id for span in world.backend.queue}
    world.backend.loses = lambda span: False
    world.run(70)
    assert {each for each, count in world.backend.arrivals.items() if count > 1} == lost
    assert world.backend.stored.keys() == set(ids)


def test_one_request_is_tried_first_and_the_rest_follow_once_it_shows(world):
    lose(world, lambda: [world.send_plain() for _ in range(30)])
    world.backend.rate = 0
    world.run(55)
    assert world.backend.resent == 1
    world.backend.rate = 80
    world.run(8)
    assert (world.backend.resent, world.held) == (30, 0)


def test_a_loss_is_mended_under_steady_traffic(world):
    (lost,) = lose(world, world.send_plain)
    world.run(29, world.send_plain)
    assert world.backend.resent == 0
    world.run(5, world.send_plain)
    assert (lost in world.backend.stored, world.backend.resent) == (True, 1)


@pytest.mark.parametrize("a_request", [1, 40, 512])
def test_lag_causes_no_resending_and_little_asking(world, a_request):
    def load():
        while len(world.backend.arrivals) < 160 * world.now:
            world.send_plain(a_request)

    world.run(120, load)
    assert len(world.backend.queue) > 110 * world.backend.rate
    world.run(170)
    assert (world.held, world.backend.resent) == (0, 0)
    assert world.backend.asked < 2.5 * len(world.backend.stored)


def test_a_large_request_may_be_overtaken_for_as_long_as_it_advances(world):
    world.send_plain(100)
    world.backend.rate = 2

    def overtake():
        world.send_plain()
        world.backend.queue.rotate()

    world.run(110, overtake)
    assert (world.held, world.backend.resent) == (0, 0)


def test_a_span_that_was_stored_before_does_not_make_lag_look_like_loss(world):
    world.backend.rate = 1
    for _ in range(100):
        world.send_plain()
    world.run(40)
    (replayed,) = world.send_plain()
    world.backend.stored[replayed] = world.backend.queue.pop()
    world.run(70)
    assert (world.held, world.backend.resent) == (0, 0)


def test_a_backend_that_is_busy_with_other_spans_gets_one_trial_and_no_more(world):
    world.backend.queue.extend([None] * 55 * world.backend.rate)
    for _ in range(400):
        world.send_plain()
    world.run(90)
    assert (world.held, world.backend.resent) == (0, 1)


def test_a_crash_under_load_loses_nothing_and_sends_nothing_else_twice(world):
    def load():
        for _ in range(160):
            world.send_plain()

    world.run(40, load)
    lost = len(world.backend.queue)
    world.backend.queue.clear()
    world.backend.failure = NoAnswer
    world.run(45)
    assert (world.backend.resent, world.is_working) == (0, True)
    world.backend.failure = None
    world.run(200, lambda: world.send_plain(20))
    assert (world.held, world.backend.resent) == (0, lost)
    assert world.backend.stored.keys() == world.backend.arrivals.keys()


def test_a_second_crash_during_the_mending_loses_nothing(world):
    def crash():
        world.backend.queue.clear()
        world.backend.failure = NoAnswer
        world.run(10)
        world.backend.failure = None

    for _ in range(2000):
        world.send_plain()
    crash()
    world.run(36)
    assert len(world.backend.queue) > 1000
    crash()
    world.run(100)
    assert (len(world.backend.stored), world.is_working) == (2000, True)


def test_silence_is_not_counted_as_quiet(world):
    lose(world, world.send_plain)
    world.backend.failure = NoAnswer
    world.run(100)
    assert not world.is_working
    world.backend.failure = None
    world.run(29)
    assert (world.backend.resent, world.is_working) == (0, True)
    world.run(8)
    assert (world.backend.resent, world.held) == (1, 0)


@pytest.mark.parametrize("seed", range(5))
def test_random_losses_are_all_mended(world, seed):
    dice = random.Random(seed)
    world.backend.loses = lambda span: dice.random() < 0.1
    world.run(30, lambda: [world.send_plain() for _ in range(20)])
    world.run(160)
    assert world.backend.stored.keys() == world.backend.arrivals.keys()
    assert (world.held, world.is_working) == (0, True)


def test_a_span_is_given_up_after_five_tries_and_the_next_call_mends_what_it_spoiled(world):
    *calls, last = conversation(6)
    world.backend.loses = lambda span: span.span_id == id_of(calls[1])
    for call in calls:
        world.send(call)
    world.run(160)
    assert (world.backend.arrivals[id_of(calls[1])], world.given_up("never_stored")) == (5, 1)
    assert world.backend.incomplete() == set(map(id_of, calls[2:]))
    world.send(last)
    world.run(1)
    assert (world.backend.incomplete(), world.is_working) == (set(), True)


def test_a_span_that_can_never_be_stored_does_not_hold_up_the_others(world):
    others = lose(world, lambda: world.send_plain() + world.send_plain())
    world.backend.loses = lambda span: span.span_id not in others
    world.send_plain()
    world.run(65)
    assert world.backend.stored.keys() == set(others)


def test_a_full_backend_uses_up_no_tries(world):
    (lost,) = lose(world, world.send_plain)
    world.backend.status = 503
    world.run(400)
    world.backend.status = 200
    world.run(35)
    assert lost in world.backend.stored


@pytest.mark.parametrize("kept", [0, 0.1, 0.5])
def test_a_backend_that_shows_little_is_left_to_catch_ups(world, kept, caplog):
    def traffic():
        if world.is_working:
            world.send_plain(10)

    world.backend.loses = lambda span: span.span_id[0] >= 256 * kept
    world.run(400, traffic)
    assert (world.is_working, world.held) == (False, 0)
    assert caplog.text.count("shows little") == 1
    assert world.backend.resent < len(world.backend.arrivals)


def test_a_caller_that_may_not_read_is_asked_for_again_only_after_a_while(caplog):
    world = Simulation()
    world.backend.failure = CannotRead
    world.send_plain()
    world.run(1)
    world.backend.failure = None
    world.run(250)
    assert (world.is_working, world.held, world.backend.asked) == (False, 0, 0)
    assert caplog.text.count("catch-ups are on") == 1
    world.run(60)
    assert world.is_working


def test_a_gateway_that_refuses_during_a_restart_costs_no_held_span(world):
    lose(world, world.send_plain)
    world.backend.failure = CannotRead
    world.run(20)
    world.backend.failure = None
    world.run(40)
    assert len(world.backend.stored) == 1


def test_nothing_is_held_for_a_backend_that_stays_silent(world):
    lose(world, world.send_plain)
    world.backend.failure = NoAnswer
    world.run(610)
    assert (world.held, world.given_up("unreadable")) == (0, 1)


@pytest.mark.swallows_a_fault
def test_a_fault_in_asking_turns_catch_ups_on(world):
    world.send_plain()
    world.backend.failure = KeyError
    world.run(70)
    assert not world.is_working
