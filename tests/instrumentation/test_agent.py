"""`freshspan.agent`."""

import asyncio
import copy
import functools
import inspect
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from openinference.instrumentation import TracerProvider as OpenInferenceProvider
from openinference.instrumentation import using_attributes
from opentelemetry import context, trace
from opentelemetry.trace import StatusCode

import freshspan
from support.chat import dialogue
from support.rig import Rig


@pytest.fixture
def rig():
    return Rig()


@pytest.fixture
def agent(rig, caplog):
    yield functools.partial(freshspan.agent, tracer_provider=rig.provider)
    # OpenTelemetry only logs a context that is detached wrongly.
    assert not caplog.get_records("call")


def current():
    return getattr(trace.get_current_span(), "name", None)


def ended(rig):
    return [(span.name, span.status.status_code) for span in rig.spans]


def test_a_block_is_an_agent_with_a_conversation_of_its_own(rig, agent):
    with agent("planner") as span:
        rig.call(dialogue(1))
        with agent():
            rig.call(dialogue(2))
        rig.call(dialogue(2))
        assert trace.get_current_span() is span
    assert current() is None
    assert rig.freshness == "FFs"
    assert dict(rig.spans[-1].attributes) == {"openinference.span.kind": "AGENT", "agent.name": "planner"}
    assert rig.spans[2].name == "agent"


def test_a_session_keeps_the_conversation_stale_from_run_to_run(rig, agent):
    for session, turn in [(7, 1), (7, 2), ("other", 3), (None, 3), (None, 4)]:
        with agent("support", session_id=session):
            assert context.get_value("session.id") == (session and str(session))
            rig.call(dialogue(turn))
    assert rig.freshness == "FsFFF"


def test_the_ambient_session_and_user_are_the_default(rig, agent):
    with using_attributes(session_id="s", user_id="u"), agent("a"):
        pass
    assert (rig.spans[0].attributes["session.id"], rig.spans[0].attributes["user.id"]) == ("s", "u")


@pytest.mark.parametrize("session", [None, "s"])
def test_a_mark_reaches_an_agent_whose_span_is_one_of_openinferences_proxies(session):
    rig = Rig(provider=OpenInferenceProvider(shutdown_on_exit=False))
    with freshspan.agent("a", session_id=session, tracer_provider=rig.provider):
        for turn in (1, 2, 3, 4):
            rig.call(dialogue(turn))
            if turn == 2:
                freshspan.mark_compaction()
    assert rig.freshness == "FsFs"
    rig.assert_restores()


def test_one_object_serves_threads_that_overlap(rig, agent):
    shared, entered, first_left = agent("shared"), threading.Barrier(2), threading.Event()

    def work(is_first):
        if not is_first:
            entered.wait()
        with shared as span:
            entered.wait() if is_first else None
            entered.wait()
            if not is_first:
                first_left.wait()
                assert span.is_recording()
        first_left.set()
        return span.is_recording(), current()

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, [True, False])) == [(False, None)] * 2


def test_functions_and_methods_keep_their_signatures(rig, agent):
    class Bot:
        @agent()
        def method(self, question: str, *, retries: int = 2) -> str:
            """Answer."""
            return f"{current()} {question} {retries}"

        @agent("of the class")
        @classmethod
        def of_class(cls):
            return cls, current()

        @agent
        @staticmethod
        def static():
            return current()

    assert Bot().method("q", retries=3) == "Bot.method q 3"
    assert Bot.of_class() == (Bot, "of the class")
    assert Bot().static() == "Bot.static"
    assert str(inspect.signature(Bot().method)) == "(question: str, *, retries: int = 2) -> str"
    assert (Bot.method.__name__, Bot.method.__doc__) == ("method", "Answer.")
    assert len(rig.spans) == 3


def plain():
    return current()


async def coroutine():
    await asyncio.sleep(0)
    return current()


def generator():
    yield current()


async def async_generator():
    await asyncio.sleep(0)
    yield current()


async def outcome(result):
    if inspect.isasyncgen(result):
        (result,) = [item async for item in result]
    elif inspect.isgenerator(result):
        (result,) = result
    return await result if inspect.iscoroutine(result) else result


KINDS = pytest.mark.parametrize("function", [plain, coroutine, generator, async_generator])


@KINDS
def test_each_kind_of_function_stays_that_kind(rig, agent, function):
    decorated = agent()(function)
    for check in (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction):
        assert check(decorated) == check(function)
    assert asyncio.run(outcome(decorated())) == function.__name__
    assert ended(rig) == [(function.__name__, StatusCode.UNSET)]


@KINDS
def test_each_kind_is_covered_under_another_decorator(rig, agent, function):
    assert asyncio.run(outcome(agent("outer")(lambda: function())())) == "outer"
    assert len(rig.spans) == 1


@KINDS
def test_an_error_is_recorded_and_raised_as_it_is(rig, agent, function, monkeypatch):
    error = KeyError("lost")

    def fail():
        raise error

    monkeypatch.setitem(globals(), "current", fail)
    with pytest.raises(KeyError) as raised:
        asyncio.run(outcome(agent("a")(function)()))
    assert raised.value is error
    assert ended(rig) == [("a", StatusCode.ERROR)]
    assert [event.name for event in rig.spans[0].events] == ["exception"]


def test_a_generator_leaks_no_context_and_keeps_its_own(rig, agent):
    @agent("a", session_id="s")
    def steps():
        with rig.span("step"):
            yield current()
            yield current()
        yield current()

    running = steps()
    for expected in ("step", "step", "a"):
        assert next(running) == expected
        assert not context.get_current()
    assert ended(rig) == [("step", StatusCode.UNSET)]
    assert list(running) == []
    assert len(rig.spans) == 2


def test_an_async_generator_leaks_no_context_and_keeps_its_own(rig, agent):
    @agent("a", session_id="s")
    async def steps():
        with rig.span("step"):
            yield current()
            await asyncio.sleep(0)
            yield current()
        yield current()

    async def consume():
        return [(item, dict(context.get_current())) async for item in steps()]

    assert asyncio.run(consume()) == [("step", {}), ("step", {}), ("a", {})]


def test_send_throw_close_and_return_reach_a_generator(rig, agent):
    closed_in = []

    @agent("a")
    def echo():
        try:
            try:
                yield (yield "ready")
            except KeyError:
                yield "caught"
            return "done"
        finally:
            closed_in.append(current())

    running = echo()
    assert [next(running), running.send("sent"), running.throw(KeyError())] == ["ready", "sent", "caught"]
    with pytest.raises(StopIteration, match="done"):
        next(running)
    running = echo()
    next(running)
    running.close()
    echo().close()
    assert closed_in == ["a", "a"]
    assert ended(rig) == [("a", StatusCode.UNSET)] * 2


def test_asend_athrow_and_the_loops_shutdown_reach_an_async_generator(rig, agent):
    closed_in = []

    @agent("a")
    async def echo():
        try:
            yield (yield "ready")
        except KeyError:
            yield "caught"
        finally:
            await asyncio.sleep(0)
            closed_in.append(current())

    async def abandon(running):
        return [await anext(running), await running.asend("sent"), await running.athrow(KeyError())]

    held = echo()
    assert asyncio.run(abandon(held)) == ["ready", "sent", "caught"]
    assert closed_in == ["a"]
    assert ended(rig) == [("a", StatusCode.UNSET)]


def test_a_stream_belongs_to_the_request_that_made_it_wherever_it_is_consumed(rig, agent):
    with rig.span("request") as request, using_attributes(session_id="s"):
        stream = agent("a")(generator)()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(list, stream).result() == ["a"]
    assert rig.spans[-1].parent == request.context
    assert rig.spans[-1].attributes["session.id"] == "s"


def test_tasks_are_separate_agents_and_cancelling_is_no_error(rig, agent):
    async def work(name):
        async with agent(name):
            await asyncio.sleep(0)
            assert current() == name
            await asyncio.Event().wait()

    async def main():
        tasks = [asyncio.create_task(work(name)) for name in "ab"]
        for _ in range(3):
            await asyncio.sleep(0)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)

    asyncio.run(main())
    assert ended(rig) == [("a", StatusCode.UNSET), ("b", StatusCode.UNSET)]


@freshspan.agent
def at_module_level():
    return 1


def test_a_decorated_function_can_be_pickled_and_copied():
    assert pickle.loads(pickle.dumps(at_module_level)) is copy.deepcopy(at_module_level) is at_module_level


def test_with_no_provider_the_calls_inside_keep_their_parent(rig):
    with rig.span("request") as request, freshspan.agent(tracer_provider=trace.NoOpTracerProvider()):
        assert rig.call(dialogue(1)).parent.span_id == request.context.span_id


def test_with_no_global_provider_it_uses_the_one_given_to_instrument(rig, monkeypatch):
    monkeypatch.setattr(trace, "get_tracer_provider", trace.ProxyTracerProvider)
    freshspan.instrument(rig.provider)
    try:
        assert at_module_level() == 1
    finally:
        freshspan.uninstrument()
    assert ended(rig) == [("at_module_level", StatusCode.UNSET)]


def test_a_name_that_is_no_string_is_refused():
    with pytest.raises(TypeError, match="must be a string"):
        freshspan.agent(7)
