"""Threads, tasks, forks and shutdown."""

import asyncio
import contextvars
import os
import signal
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry import trace
from opentelemetry.context import Context

import freshspan
from freshspan.engine.history.ledger import Numbering
from freshspan.layout.outline import Outline
from support.chat import dialogue, llm_attributes
from support.rig import Rig, Sink, assert_same
from support.stage import Stage


@pytest.fixture
def eager_threads():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def in_threads(work, count=8):
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(work, range(count)))


@pytest.mark.usefixtures("eager_threads")
@pytest.mark.parametrize("batched", [False, True])
def test_threads_that_export_flush_mark_and_evict_at_once(batched):
    rig = Rig(Sink(lambda number, _: "ok" if number % 7 else "fail"), batched=batched, max_state_bytes=60_000)

    def work(thread):
        with rig.agent():
            for turn in range(1, 21):
                rig.call(dialogue(turn, f"topic{thread % 3}"), session="s" if thread % 4 else None)
                if turn % 3 == 0:
                    rig.provider.force_flush()
                if turn == 10 + thread:
                    freshspan.mark_compaction()

    in_threads(work)
    rig.assert_restores()
    assert "s" in rig.freshness
    assert len({span.context.span_id for request in rig.sink.requests for span in request}) == 8 * 21


@pytest.mark.usefixtures("eager_threads")
def test_of_concurrent_calls_with_one_history_one_is_fresh_and_none_relies_on_a_request_in_flight():
    together = threading.Barrier(8, timeout=60)

    def all_in_flight(_, spans):
        together.wait()
        return "fail" if spans[0].attributes["freshspan.call"] == 1 else "ok"

    rig = Rig(Sink(all_in_flight))
    in_threads(lambda _: rig.call(dialogue(20), session="s"))
    assert rig.freshness == "s" * 7
    rig.assert_restores()


def test_a_call_that_interrupts_the_numbering_of_another_gets_numbers_of_its_own():
    """As when a finalizer or a signal handler ends a span under a Simple processor."""
    numbering, entered = Numbering(Outline()), []

    class Interrupting(set):
        def add(self, number):
            numbering.owed = set()
            entered.append(numbering.enter(Outline([10, 11, 12])))

    numbering.owed = Interrupting()
    outer, later = numbering.enter(Outline([10, 11])), numbering.enter(Outline([13]))
    meanings = {*zip(entered[0] + outer + later, [10, 11, 12, 10, 11, 13], strict=True)}
    assert len(meanings) == len(dict(meanings))


@pytest.mark.parametrize("with_context", [True, False])
def test_threads_with_and_without_the_agents_context(with_context):
    rig = Rig()

    def work(thread):
        for turn in (1, 2, 3):
            rig.call(dialogue(turn, f"topic{thread}"))

    with rig.agent():
        contexts = [contextvars.copy_context() if with_context else contextvars.Context() for _ in range(8)]
        in_threads(lambda thread: contexts[thread].run(work, thread))
    assert sorted(rig.freshness) == sorted("Fss" * 8)
    assert len(rig.pipeline.engine.store) == (0 if with_context else 8)
    rig.assert_restores()


@pytest.mark.parametrize("context", [None, Context()])
def test_interleaved_tasks_with_and_without_context(context):
    rig = Rig()

    async def converse(name):
        with rig.agent():
            for turn in (1, 2, 3):
                with rig.span("call", llm_attributes(dialogue(turn, name)), context=context):
                    await asyncio.sleep(0)

    async def main():
        await asyncio.gather(*map(converse, "abcd"))

    asyncio.run(main())
    assert rig.freshness == "FFFF" + "s" * 8
    rig.assert_restores()


def test_a_remote_parent_is_no_agent():
    stage = Stage()
    for turn in (1, 2, 3):
        remote = trace.SpanContext(turn, turn, True, trace.TraceFlags(trace.TraceFlags.SAMPLED))
        context = trace.set_span_in_context(trace.NonRecordingSpan(remote))
        assert stage.call(dialogue(turn), context, session="s") == ("fresh" if turn == 1 else "stale")
    stage.assert_restores()


def test_shutdown_delivers_the_queue_and_lets_open_spans_end():
    rig = Rig(batched=True)
    with rig.agent():
        for turn in range(1, 20):
            rig.call(dialogue(turn))
        with rig.span("call", llm_attributes(dialogue(20))):
            rig.processor.shutdown()
            freshspan.mark_compaction()
    assert rig.freshness == "F" + "s" * 18
    assert len(rig.pipeline.engine.store) == 0
    rig.assert_restores()


def test_shutdown_in_the_middle_of_a_batch():
    def shut_down(number, _):
        if number == 2:
            stage.pipeline.forget()
        return "ok"

    stage = Stage(Sink(shut_down), max_request_bytes=8000)
    for turn in range(20, 30):
        stage.enqueue(dialogue(turn, padding=100), session="s")
    stage.flush()
    assert len(freshspan.restore(stage.sink.delivered)) == 10
    stage.assert_restores()


def in_child(check):
    pid = os.fork()
    if pid == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            check()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitpid(pid, 0)[1] == 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("busy", ["idle", "exporting", "holding the lock"])
def test_a_forked_child_starts_empty(batched, busy):
    parent, reached, released = os.getpid(), threading.Event(), threading.Event()

    def pause():
        reached.set()
        released.wait(60)

    def outcome(number, _):
        if busy == "exporting" and number == 2 and os.getpid() == parent:
            pause()
        return "ok"

    def other_thread():
        rig.call(dialogue(2), session="s")
        rig.provider.force_flush()
        if busy == "holding the lock":
            with rig.pipeline.engine.store.lock:
                pause()
        reached.set()

    def child():
        assert len(rig.pipeline.engine.store) == 0
        inherited = {span.attributes["freshspan.ledger"] for span in rig.sink.delivered}
        rig.sink.delivered.clear()
        for turn in (3, 4):
            rig.call(dialogue(turn), session="s")
        assert rig.freshness == "Fs"
        assert rig.spans[0].attributes["freshspan.ledger"] not in inherited
        assert_same(freshspan.restore(rig.spans), rig.stock.delivered)

    rig = Rig(Sink(outcome), batched=batched)
    rig.call(dialogue(1), session="s")
    rig.provider.force_flush()
    thread = threading.Thread(target=other_thread)
    thread.start()
    try:
        assert reached.wait(60)
        in_child(child)
    finally:
        released.set()
        thread.join()
    rig.call(dialogue(3), session="s")
    assert rig.freshness == "Fss"
    rig.assert_restores()


def test_a_fork_that_runs_no_hooks_is_noticed_by_the_process_id(monkeypatch):
    stage = Stage()
    stage.call(dialogue(1), session="s")
    monkeypatch.setattr(os, "getpid", lambda: -1)
    assert [stage.call(dialogue(turn), session="s") for turn in (2, 3)] == ["fresh", "stale"]
