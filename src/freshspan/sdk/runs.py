"""One run of an agent: its span, and the ways to keep that current only while the agent's code runs."""

import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterator
from contextlib import contextmanager
from typing import Any

from opentelemetry import context, trace
from opentelemetry.context import Context


class Run:
    """As a context manager, it ends the span."""

    def __init__(self, span: trace.Span, inside: Context) -> None:
        self.span, self._inside = span, inside

    @contextmanager
    def resumed(self) -> Iterator[None]:
        """Swap in the agent's context, with whatever spans its code had open when it last paused."""
        token = context.attach(self._inside)
        try:
            yield
        finally:
            self._inside = context.get_current()
            context.detach(token)

    def end(self, error: BaseException | None = None) -> None:
        # As in the SDK, being cancelled or closed early is no error.
        if isinstance(error, Exception):
            self.span.record_exception(error)
            self.span.set_status(trace.Status(trace.StatusCode.ERROR, f"{type(error).__name__}: {error}"))
        self.span.end()

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.end(error)


async def awaited(start: Callable[[], Run], call: Callable[[], Awaitable[Any]]) -> Any:
    with start() as run, run.resumed():
        return await call()


def iterated(start: Callable[[], Run], generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    """`yield from generator`, in a span that is current only between a resumption and the next yield."""
    resume: Callable[[Any], Any] = generator.send
    value = None
    with start() as run:
        while True:
            with run.resumed():
                try:
                    item = resume(value)
                except StopIteration as stop:
                    return stop.value
            try:
                resume, value = generator.send, (yield item)
            except BaseException as thrown:
                resume, value = generator.throw, thrown


async def iterated_async(
    start: Callable[[], Run], generator: AsyncGenerator[Any, Any]
) -> AsyncGenerator[Any, Any]:
    """As `iterated`."""
    with start() as run:
        step = _first_step(generator)
        while True:
            with run.resumed():
                try:
                    item = await step
                except StopAsyncIteration:
                    return
            try:
                step = generator.asend((yield item))
            except BaseException as thrown:
                step = generator.athrow(thrown)


def _first_step(generator: AsyncGenerator[Any, Any]) -> Awaitable[Any]:
    """Hide the generator from the event loop, which would close it while its wrapper does the same."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return generator.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)
