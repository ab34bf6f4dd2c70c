"""What a deletion does to held spans and to the next calls, driven by a clock."""

import pytest

from support.chat import dialogue, llm_attributes, system
from support.proxy_ends import Recorder, conversation
from support.simulated_backend import Simulation, id_of


@pytest.fixture
def world():
    return Simulation()


def converse(world, turns, session="s"):
    """All but the last call are sent and seen."""
    calls = conversation(turns + 1, session)
    for call in calls[:-1]:
        world.send(call)
    world.run(2)
    return calls[:-1], calls[-1]


def is_whole(attributes):
    return attributes["freshspan.freshness"] == "fresh"


@pytest.mark.parametrize("deleted", [slice(None), slice(1), slice(-1, None)], ids=["all", "first", "latest"])
def test_a_deletion_in_the_backend_makes_that_conversations_next_call_whole(world, deleted):
    sent, following = converse(world, 5)
    _, other = converse(world, 5, "other")
    world.backend.delete(sent[deleted])
    world.run(5)
    assert is_whole(world.send(following))
    assert not is_whole(world.send(other))
    world.run(200)
    assert id_of(following) not in world.backend.incomplete()
    assert world.backend.resent == 0


def test_an_idle_conversation_is_still_watched_but_seldom(world):
    sent, following = converse(world, 3)
    world.run(700)
    asked = world.backend.asked
    world.backend.delete(sent)
    world.run(65)
    assert world.backend.asked - asked == 2
    assert is_whole(world.send(following))


def test_a_cleared_project_restarts_even_conversations_whose_turn_has_not_come(world):
    world.backend.max_conversations = 2
    following = [converse(world, 2, f"s{number}")[1] for number in range(10)]
    world.backend.stored.clear()
    world.run(4)
    assert all(is_whole(world.send(call)) for call in following)


def test_lag_is_not_taken_for_a_deletion(world):
    _, following = converse(world, 3)
    world.backend.rate = 0
    world.send(following)
    world.run(20)
    assert not is_whole(world.send(conversation(5)[-1]))


def test_spans_that_were_cleared_before_they_were_seen_do_not_come_back(world):
    _, following = converse(world, 3)
    world.send(following)
    world.send(*conversation(1, "new"))
    world.send_plain()
    world.backend.work_for_a_second()
    world.backend.stored.clear()
    world.run(200)
    assert (world.backend.stored, world.held, world.given_up("deleted")) == ({}, 0, 3)


def test_one_deleted_session_does_not_stop_the_mending_of_others(world):
    sent, _ = converse(world, 3)
    _, lost = converse(world, 3, "other")
    world.send(lost)
    world.backend.queue.clear()
    world.backend.delete(sent)
    world.run(40)
    assert id_of(lost) in world.backend.stored


def test_a_deletion_through_the_proxy_drops_what_is_held_and_counts_at_once(world):
    _, following = converse(world, 3)
    world.send_plain()
    world.backend.queue.clear()
    world.delete_through_the_proxy([])
    assert is_whole(world.send(following))
    world.run(200)
    assert world.backend.resent == 0


def test_a_span_that_is_lost_just_after_a_deletion_through_the_proxy_is_sent_again(world):
    sent, _ = converse(world, 3)
    world.delete_through_the_proxy(sent)
    (lost,) = world.send_plain()
    world.backend.queue.clear()
    world.run(40)
    assert lost in world.backend.stored


def test_a_count_of_all_sources_spares_the_conversations_that_were_not_touched(world):
    sent, following = converse(world, 5)
    _, other = converse(world, 5, "other")
    world.delete_through_the_proxy(sent[2:3])
    world.run(1)
    assert is_whole(world.send(following))
    assert not is_whole(world.send(other))


def test_a_count_that_a_second_deletion_overtakes_spares_nothing(world):
    sent, following = converse(world, 5)
    world.delete_through_the_proxy([])

    def delete_once():
        world.backend.meanwhile = lambda: None
        world.delete_through_the_proxy(sent[2:3])

    world.backend.meanwhile = delete_once
    world.run(3)
    assert is_whole(world.send(following))


def test_a_conversation_with_sources_that_were_not_read_back_is_not_spared(world):
    *sent, following = conversation(5)
    for at, call in enumerate(sent):
        world.send(call, is_read_back=at != 1)
    world.run(2)
    world.delete_through_the_proxy(sent[1:2])
    world.run(3)
    assert is_whole(world.send(following))


def test_ended_conversations_are_no_longer_watched(world):
    recorder = Recorder()
    world.send(recorder.emit(llm_attributes(dialogue(1, padding=300), session="s")))
    world.run(5)
    assert world.checker.watch.size
    world.now += 4000
    world.send(recorder.web_request())
    world.engine.batch([])
    world.run(5)
    assert not world.checker.watch.size


class TestHolders:
    RULES = system("\n".join(f"Rule {number}: be kind to the customer, and brief." for number in range(200)))

    @pytest.fixture
    def world(self):
        return Simulation(share_within="service")

    def call(self, session, turn=1):
        history = [self.RULES, *dialogue(turn, session, 300)[1:]]
        return Recorder().emit(llm_attributes(history, session=session))

    def test_deleted_holders_are_no_longer_relied_on(self, world):
        holders = [self.call(f"holder{number}") for number in range(3)]
        for call in holders:
            world.send(call)
        assert "Rule 100" not in str(world.send(self.call("borrower")))
        world.run(2)
        world.backend.delete(holders)
        world.run(5)
        later = [self.call("borrower", 2), self.call("newcomer")]
        for call in later:
            world.send(call)
        world.run(1)
        assert world.backend.incomplete().isdisjoint(map(id_of, later))

    def test_holders_that_are_never_stored_are_no_longer_relied_on(self, world):
        holders = [self.call(f"holder{number}") for number in range(3)]
        world.backend.loses = lambda span: span.span_id in map(id_of, holders)
        for call in holders:
            world.send(call)
        assert "Rule 100" not in str(world.send(self.call("borrower")))
        world.run(200)
        later = [self.call("borrower", 2), self.call("newcomer")]
        for call in later:
            world.send(call)
        world.run(1)
        assert world.backend.incomplete().isdisjoint(map(id_of, later))
