"""`agent`: an agent span around a block or a function."""

import inspect
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeVar, cast, overload

from openinference.semconv.trace import OpenInferenceSpanKindValues, SpanAttributes
from opentelemetry import context, trace
from opentelemetry.context import Context
from wrapt import FunctionWrapper

from freshspan.sdk import runs
from freshspan.sdk.exporter import described
from freshspan.sdk.plain import plain_name, plain_value
from freshspan.sdk.runs import Run
from freshspan.sdk.switch import named_provider

F = TypeVar("F", bound=Callable[..., Any])

#: The context's key for the innermost `with agent()` block.
_BLOCK = context.create_key("freshspan-agent")


@overload
def agent(
    name: str | None = None,
    *,
    session_id: object = None,
    tracer_provider: trace.TracerProvider | None = None,
) -> "Agent": ...
@overload
def agent(name: F, /) -> F: ...
def agent(
    name: Any = None, *, session_id: object = None, tracer_provider: trace.TracerProvider | None = None
) -> Any:
    """Open an agent span, so that the model calls inside count as one agent's conversation.

    Use it with `with` or `async with`, which give the span, or as a decorator of a function, method,
    coroutine function, or sync or async generator. A generator's span covers its iteration, and is not
    current in the code that consumes it.

    Args:
        name: Tells agents of one session apart. By default the function's name, or `"agent"`.
        session_id: Keeps the conversation bounded from one run of the agent to the next. It reaches the
            spans inside as with OpenInference's `using_session`, whose session is the default.
        tracer_provider: By default the global one or, if none is set, the one given to `instrument`.
    """
    if callable(name) or isinstance(name, classmethod):
        return Agent(None, session_id, tracer_provider)(name)
    if not isinstance(name, str | None):
        raise TypeError(f"an agent's name must be a string, not {described(name)}")
    return Agent(name, session_id, tracer_provider)


class Agent:
    """What `agent` returns. It may be entered many times, by many threads and tasks at once."""

    def __init__(self, name: str | None, session_id: object, provider: trace.TracerProvider | None) -> None:
        self._name = name
        self._provider = provider
        self._session_id = plain_name(plain_value(session_id))
        self._blocks: list[ExitStack] = []

    def __enter__(self) -> trace.Span:
        block = ExitStack()
        run = self._start(self._name or "agent", context.set_value(_BLOCK, block))
        block.enter_context(run)
        block.enter_context(run.resumed())
        self._blocks.append(block)
        return run.span

    def __exit__(self, *exception: Any) -> None:
        block: Any = context.get_value(_BLOCK)
        if block not in self._blocks:
            # A block in a generator can be left in another context than it was entered in.
            block = self._blocks[-1]
        self._blocks.remove(block)
        block.__exit__(*exception)

    async def __aenter__(self) -> trace.Span:
        return self.__enter__()

    async def __aexit__(self, *exception: Any) -> None:
        self.__exit__(*exception)

    def __call__(self, function: F) -> F:
        qualified = getattr(function, "__qualname__", type(function).__name__)
        start = partial(self._start, self._name or qualified.rpartition("<locals>.")[2])

        def traced(wrapped: Any, instance: object, args: Any, kwargs: Any) -> Any:
            call = partial(wrapped, *args, **kwargs)
            if inspect.iscoroutinefunction(wrapped):
                return runs.awaited(start, call)
            if inspect.isgeneratorfunction(wrapped) or inspect.isasyncgenfunction(wrapped):
                # A web framework consumes a stream after the request's span and session have been left.
                return _continued(call(), partial(start, context.get_current() or None))
            return _called(call, start())

        return cast(F, _Decorated(function, traced))

    def _start(self, name: str, outside: Context | None = None) -> Run:
        inside = outside or context.get_current()
        if self._session_id:
            inside = context.set_value(SpanAttributes.SESSION_ID, self._session_id, inside)
        attributes: dict[str, Any] = {
            SpanAttributes.OPENINFERENCE_SPAN_KIND: OpenInferenceSpanKindValues.AGENT.value,
            SpanAttributes.AGENT_NAME: name,
        }
        for key in (SpanAttributes.SESSION_ID, SpanAttributes.USER_ID):
            if value := context.get_value(key, inside):
                attributes[key] = value
        span = self._tracer().start_span(name, inside, attributes=attributes)
        # With no provider there is no span, and the calls inside must keep the parent that they had.
        if span.get_span_context().is_valid:
            inside = trace.set_span_in_context(span, inside)
        return Run(span, inside)

    def _tracer(self) -> trace.Tracer:
        provider = self._provider or trace.get_tracer_provider()
        if isinstance(provider, trace.ProxyTracerProvider):
            provider = named_provider() or provider
        return provider.get_tracer("freshspan")


def _called(call: Callable[[], Any], run: Run) -> Any:
    try:
        with run.resumed():
            result = call()
    except BaseException as error:
        run.end(error)
        raise
    # Under another decorator, a coroutine function or a generator looks like a plain function.
    continued = _continued(result, lambda: run)
    if continued is result:
        run.end()
    return continued


def _continued(result: Any, start: Callable[[], Run]) -> Any:
    """If the work is still to be done when `result` is awaited or iterated, do it in a run."""
    if inspect.iscoroutine(result):
        return runs.awaited(start, lambda: result)
    if inspect.isgenerator(result):
        return runs.iterated(start, result)
    return runs.iterated_async(start, result) if inspect.isasyncgen(result) else result


class _Decorated(FunctionWrapper):  # type: ignore[type-arg]
    """Is copied and pickled by name, as a function is. Process pools and graph builders do both."""

    def __reduce_ex__(self, protocol: object) -> Any:
        return self.__qualname__

    def __copy__(self) -> "_Decorated":
        return self

    def __deepcopy__(self, memo: object) -> "_Decorated":
        return self
