"""Who gets memory, and who gives way."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from freshspan.proxy.memory import MemoryBudget, NoRoomEver, NoRoomNow


def test_readers_leave_half_for_spans():
    memory = MemoryBudget(100)
    memory.for_reading().add(50)
    with pytest.raises(NoRoomNow):
        memory.for_reading().add(1)
    memory.for_sending().add(50)
    with pytest.raises(NoRoomNow):
        memory.for_sending().add(1)


def test_a_request_over_half_is_served_if_there_is_room_but_never_told_to_wait_for_it():
    memory = MemoryBudget(100)
    with memory.for_sending() as reservation:
        reservation.add(100)
    memory.for_reading().add(10)
    with pytest.raises(NoRoomEver):
        memory.for_sending().add(95)
    with pytest.raises(NoRoomEver):
        memory.for_reading().add(51)


def test_one_request_at_a_time_may_go_over_the_cap():
    memory = MemoryBudget(100)
    with memory.for_sending() as first:
        first.add_or_overdraw(120)
        first.add_or_overdraw(30)
        with pytest.raises(NoRoomNow):
            memory.for_sending().add_or_overdraw(120)
    memory.for_sending().add_or_overdraw(120)
    assert memory.used["sending"] == 120


def test_a_reader_can_wait_for_another():
    memory = MemoryBudget(100)
    with ThreadPoolExecutor() as threads:
        with memory.for_reading() as first:
            first.add(40)
            second = threads.submit(memory.for_reading().add, 30, wait=60)
        second.result()
    assert memory.used["reading"] == 30


def test_the_cache_gives_way_first_and_then_the_held_spans():
    async def run():
        memory = MemoryBudget(100)
        cache = memory.for_cache(lambda size: cache.release(size))
        held = memory.for_held_spans(lambda size: held.release(size))
        assert cache.try_add(50) and held.try_add(50)
        request = memory.for_sending()
        request.add(30)
        await asyncio.sleep(0)
        assert (held.size, cache.size) == (50, 20)
        assert not cache.try_add(1)
        await asyncio.to_thread(request.add, 60)
        await asyncio.sleep(0)
        assert (held.size, cache.size) == (10, 0)

    asyncio.run(run())
