"""`instrument` and `uninstrument`.

The SDK keeps no list of providers, so none can be looked up. Its classes are wrapped instead, and a
processor is attached to when a span first reaches it, whenever it was made.
"""

import threading
import weakref
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from opentelemetry import trace
from opentelemetry.sdk.trace import (
    ConcurrentMultiSpanProcessor,
    Span,
    SpanProcessor,
    SynchronousMultiSpanProcessor,
    TracerProvider,
)
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from wrapt import FunctionWrapper

from freshspan.engine.options import OptionArguments, Options
from freshspan.engine.problems import Problems
from freshspan.sdk import private
from freshspan.sdk.attachment import Attachment, attach, detach
from freshspan.sdk.exporter import described

if TYPE_CHECKING:
    from typing_extensions import Unpack

# Re-entrant, because attaching may log, and a log handler may start a span.
_lock = threading.RLock()
_switch: "_Switch | None" = None


def instrument(
    tracer_provider: trace.TracerProvider | None = None, **options: "Unpack[OptionArguments]"
) -> None:
    """Bound the SDK's Batch and Simple pipelines, whether they are made before this call or after it.

    Only exporters known to deliver what they are given are bounded: OpenTelemetry's own and Phoenix's.
    Any other is left alone, with one warning. A pipeline that already has freshspan keeps its options.

    Args:
        tracer_provider: The one provider to bound. By default, every provider of the process.
        options: Those of `FreshnessSpanProcessor`. A later call overrides only the ones it names.
    """
    global _switch
    if isinstance(tracer_provider, trace.ProxyTracerProvider):
        # It stands for a global provider that is yet to be made.
        tracer_provider = None
    if not isinstance(tracer_provider, trace.TracerProvider | None):
        raise TypeError(f"pass a TracerProvider or nothing, not {described(tracer_provider)}")
    Options.resolve(options)
    with _lock:
        _switch = _switch or _Switch()
        _switch.cover(tracer_provider, options)


def uninstrument() -> None:
    """Undo `instrument`, and nothing that anyone else has wrapped. Queued spans are still exported."""
    global _switch
    with _lock:
        if _switch:
            _switch.turn_off()
        _switch = None


def named_provider() -> trace.TracerProvider | None:
    """The provider that was last passed to `instrument`."""
    switch = _switch
    return switch.named() if switch and switch.named else None


class _Switch:
    """All that lasts from `instrument` to `uninstrument`."""

    def __init__(self) -> None:
        self.named: weakref.ref[TracerProvider] | None = None
        self._problems = Problems()
        #: The options for every provider, and those for single ones, by their root processor.
        self._for_all: Mapping[str, Any] | None = None
        self._for_one = weakref.WeakKeyDictionary[SpanProcessor, Mapping[str, Any]]()
        self._attachments = weakref.WeakKeyDictionary[private.StockProcessor, Attachment]()
        self._wrappers: list[tuple[type, str, Any]] = []
        # Traceloop replaces `on_start` on its processor, so a provider's own are reached from the span.
        self._wrap(Span, "start", self._after_span_start)
        for root in (SynchronousMultiSpanProcessor, ConcurrentMultiSpanProcessor):
            self._wrap(root, "on_end", self._before_root_on_end)
        for stock in (BatchSpanProcessor, SimpleSpanProcessor):
            self._wrap(stock, "on_start", self._before_on_start)
            self._wrap(stock, "on_end", self._before_on_end)

    def cover(self, provider: trace.TracerProvider | None, options: Mapping[str, Any]) -> None:
        if provider is None:
            self._for_all = {**(self._for_all or {}), **options}
            provider = trace.get_tracer_provider()
        elif isinstance(provider, TracerProvider):
            root, self.named = private.root_processor(provider), weakref.ref(provider)
            self._for_one[root] = {**self._for_one.get(root, {}), **options}
        elif not isinstance(provider, trace.NoOpTracerProvider):
            self._problems.warn(
                f"{type(provider).__name__} is not the SDK's TracerProvider, so it is not bounded. "
                "Call instrument() with no provider, to reach any SDK pipeline inside it"
            )
        if isinstance(provider, TracerProvider):
            # Not needed before the first span, but a warning is of most use now.
            root = private.root_processor(provider)
            for processor in private.stock_processors_in(root):
                self._guarded(self._attachment, processor, root, True)

    def turn_off(self) -> None:
        self._for_all = None
        self._for_one.clear()
        while self._attachments:
            detach(*self._attachments.popitem())
        for owner, name, wrapper in self._wrappers:
            # Under someone else's wrapper ours has to stay. With nothing covered, it does nothing.
            if vars(owner)[name] is wrapper:
                setattr(owner, name, wrapper.__wrapped__)

    def _wrap(self, owner: type, name: str, hook: Callable[..., Any]) -> None:
        wrapper = FunctionWrapper(vars(owner)[name], hook)
        setattr(owner, name, wrapper)
        self._wrappers.append((owner, name, wrapper))

    def _after_span_start(self, start: Any, span: Any, args: Any, kwargs: Any) -> None:
        start(*args, **kwargs)
        for processor in private.stock_processors_in(private.root_processor_of(span)):
            self._guarded(self._note_start, processor, span, True)

    def _before_on_start(self, on_start: Any, processor: Any, args: Any, kwargs: Any) -> Any:
        span = args[0] if args else kwargs.get("span")
        if processor not in private.stock_processors_in(private.root_processor_of(span)):
            self._guarded(self._note_start, processor, span, False)
        return on_start(*args, **kwargs)

    def _before_on_end(self, on_end: Any, processor: Any, args: Any, kwargs: Any) -> Any:
        self._guarded(self._note_end, processor, args[0] if args else kwargs.get("span"))
        return on_end(*args, **kwargs)

    def _before_root_on_end(self, on_end: Any, root: Any, args: Any, kwargs: Any) -> Any:
        for processor in private.stock_processors_in(root):
            # Such a replacement may call the class's method as it was before we wrapped it.
            if "on_end" in vars(processor):
                self._guarded(self._note_end, processor, args[0] if args else kwargs.get("span"))
        return on_end(*args, **kwargs)

    def _guarded(self, step: Callable[..., object], *arguments: object) -> None:
        try:
            step(*arguments)
        except Exception as error:
            self._problems.unexpected("a pipeline was left alone", error)

    def _note_start(self, processor: private.StockProcessor, span: Span, outermost: bool) -> None:
        attachment = self._attachment(processor, private.root_processor_of(span), outermost)
        if attachment and attachment.pipeline:
            attachment.pipeline.on_start(span)

    def _note_end(self, processor: private.StockProcessor, span: Span) -> None:
        attachment = self._attachments.get(processor)
        if attachment and attachment.pipeline:
            attachment.pipeline.on_end(span)

    def _options(self, root: SpanProcessor | None) -> Mapping[str, Any] | None:
        own = self._for_one.get(root) if root else None
        return self._for_all if own is None else {**(self._for_all or {}), **own}

    def _attachment(
        self, processor: private.StockProcessor, root: SpanProcessor | None, outermost: bool
    ) -> Attachment | None:
        """The processor's attachment, made now if its provider is covered and it has none that fits."""
        options, attachment = self._options(root), self._attachments.get(processor)
        if options is None or (attachment and attachment.options == options):
            return attachment
        with _lock:
            if _switch is self and self._attachments.get(processor) is attachment:
                if attachment:
                    detach(processor, attachment)
                # If attaching fails, this keeps it from being tried again on every span.
                self._attachments[processor] = Attachment(options)
                self._attachments[processor] = attach(processor, options, self._problems, outermost=outermost)
            return self._attachments.get(processor)
