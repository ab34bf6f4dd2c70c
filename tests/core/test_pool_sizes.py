"""A pool closes by size, so that opening one span never takes a whole day's."""

from collections import Counter

from freshspan.engine.repeats import extent
from support.chat import dialogue, system
from support.rig import Rig
from support.texts import prose


def pool_sizes(rig):
    return Counter(span.attributes["freshspan.pool"] for span in rig.spans)


def test_one_session_id_for_all_traffic_makes_many_small_pools():
    rig = Rig(window="delta")
    for topic in range(300):
        for turn in (1, 2):
            rig.call([system(prose("rules")), *dialogue(turn, topic)[1:]], session="default")
    assert len(pool_sizes(rig)) == 3
    assert rig.freshness == "Fs" * 300
    rig.assert_restores()


def test_a_conversation_goes_on_in_its_crowded_pool():
    rig = Rig(window="delta")
    for turn in range(1, 31):
        last = rig.call(dialogue(turn, "long", 300), session="default")
        for topic in range(10):
            rig.call(dialogue(1, f"{turn} {topic}", 300), session="default")
    assert len(pool_sizes(rig)) == 2
    assert last.attributes["freshspan.call"] == 30


def test_a_full_pool_closes_with_its_ledgers(monkeypatch):
    monkeypatch.setattr(extent, "_FULL_SPANS", 10)
    rig = Rig(window="delta", resend=False)
    for turn in range(1, 16):
        rig.call(dialogue(turn + 3)[-7:], session="s")
    assert rig.freshness == "F" + "s" * 9 + "F" + "s" * 4
    rig.assert_restores()


def test_a_history_larger_than_a_full_pool_is_not_sent_on_every_call(monkeypatch):
    monkeypatch.setattr(extent, "_FULL_BYTES", 10_000)
    rig = Rig(window="delta", resend=False)
    for turn in range(20, 30):
        rig.call(dialogue(turn, padding=500), session="s")
    assert rig.freshness == "F" + "s" * 9
